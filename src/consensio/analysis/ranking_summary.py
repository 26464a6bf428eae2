"""The diagnostics of a ranking, which are also the lines of its summary."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from consensio.analysis.ranking import FittedRanking, build_control_table
from consensio.analysis.ranking_raters import flag_raters
from consensio.core.diagnostics import Diagnostic
from consensio.core.formatting import format_count, format_list, format_value
from consensio.core.messages import Count, Option
from consensio.methods.pairwise.comparisons import LEFT, RIGHT, TIE
from consensio.methods.pairwise.intervals import MIN_CLUSTER_COUNT

_MAX_ID_COUNT = 5


def describe_ranking(fitted: FittedRanking) -> Iterator[Diagnostic]:
    """Yield the lines of the summary."""
    dataset, data = fitted.dataset, fitted.dataset.comparisons
    rater_count = 0 if dataset.raters is None else dataset.raters.count()
    yield Diagnostic(
        "comparisons-read",
        "Read ",
        Count(len(data.left), "comparison"),
        f" of {format_count(data.n_candidates, 'candidate')}",
        f" by {format_count(rater_count, 'rater')}" if rater_count else "",
        f" from {dataset.name}.",
    )
    yield from dataset.diagnostics
    yield Diagnostic(
        "ranking-method",
        f"Method: {fitted.method}. Scores are on the {fitted.scale} scale, ",
        f"with {100 * fitted.level:g}% intervals.",
    )
    if not fitted.converged:
        yield Diagnostic(
            "not-converged",
            "The fit stopped before it converged, so scores and intervals may be inaccurate.",
            *(
                (" Compare with ", Option("method", "bradley-terry"), ".")
                * (fitted.method == "auto")
            ),
        )
    if not rater_count:
        yield Diagnostic(
            "no-raters",
            "No rater is named, so the intervals ignore differences between raters. ",
            *("If a column identifies them, set ", Option("rater"), "."),
        )
    elif rater_count < MIN_CLUSTER_COUNT:
        yield Diagnostic(
            "few-raters",
            "With only ",
            Count(rater_count, "rater"),
            f", the intervals describe {'those judges' if rater_count > 1 else 'that judge'}, ",
            "not raters in general.",
        )
    if len(sizes := np.bincount(fitted.component)) > 1:
        yield Diagnostic(
            "disconnected-groups",
            "The candidates form ",
            Count(len(sizes), "disconnected group"),
            f", of sizes {format_list(sizes.tolist(), _MAX_ID_COUNT)}. No comparison links them, ",
            "so scores and ranks apply only within a component.",
        )
    yield from _describe_extreme_candidates(fitted)
    yield from _describe_position_bias(fitted)
    for name, slope, lower, upper in build_control_table(fitted).iter_rows():
        yield Diagnostic(
            "control-slope",
            f"Each unit of {format_value(name)} adds {slope:.3g} to a side's score ",
            f"({lower:.3g} to {upper:.3g}). The scores exclude this effect.",
        )
    flags = flag_raters(fitted.model.raters.types)
    for flag in "random", "one-sided":
        if dataset.raters is not None and len(ids := dataset.raters.filter(flags == flag)):
            names = format_list(ids.to_list(), _MAX_ID_COUNT)
            yield Diagnostic(
                f"{flag}-raters", "Flagged ", Count(len(ids), "rater"), f" as {flag}: {names}."
            )


def _describe_extreme_candidates(fitted: FittedRanking) -> Iterator[Diagnostic]:
    data = fitted.dataset.comparisons
    for code, verb, outcome in ("unbeaten", "won", LEFT), ("winless", "lost", RIGHT):
        is_extreme = np.ones(data.n_candidates, np.bool_)
        is_extreme[data.left[data.outcome != outcome]] = False
        is_extreme[data.right[data.outcome != -outcome]] = False
        if ids := fitted.dataset.candidates.filter(is_extreme).to_list():
            yield Diagnostic(
                f"{code}-candidates",
                Count(len(ids), f"{code} candidate"),
                f" {verb} every comparison: {format_list(ids, _MAX_ID_COUNT)}. ",
                "Only the prior keeps such a score finite.",
            )


def _describe_position_bias(fitted: FittedRanking) -> Iterator[Diagnostic]:
    data = fitted.dataset.comparisons
    if (data.outcome == TIE).all():
        yield Diagnostic("only-ties", "Every comparison is a tie, so all scores are equal.")
    elif fitted.model.raters.has_sides:
        bias = fitted.model.coefficients[-1]
        yield Diagnostic(
            "position-bias",
            f"Mean position bias: {bias:+.2f} logits. Between equal candidates, an attentive ",
            f"rater who picks a winner picks the left one {expit(bias):.0%} of the time.",
        )
    elif fitted.method == "auto":
        reason = "the input does not record the order of presentation"
        if data.has_sides:
            position = "first" if data.outcome.mean() > 0 else "last"
            reason = f"the winner is always, or almost always, listed {position}"
        yield Diagnostic("no-position-bias", f"Position bias was not estimated, because {reason}.")
