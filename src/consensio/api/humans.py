"""Turn the labels of the raters in `humans` into gold, and test the other raters against them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from consensio.core.arrays import Mask
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_count, format_list, format_suggestion, format_value
from consensio.core.messages import Count, Option, Part
from consensio.core.options import split_list
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.dataset import Dataset, InputMetadata
from consensio.io.inference.roles import expand_patterns
from consensio.preprocessing.ids import lookup_ids
from consensio.preprocessing.label_subset import list_gold, list_labels, rebuild_group

RaterNames = str | int | Iterable[str | int]
DEFAULT_EPSILON = 0.2


class HumanOptions(NamedTuple):
    """The validated options. `seed` breaks the ties between humans."""

    patterns: Sequence[str]
    epsilon: float
    seed: int

    @classmethod
    def from_keywords(cls, humans: RaterNames | None, epsilon: object, seed: int) -> Self | None:
        if humans is None:
            if epsilon is not None:
                raise InputError(Option("epsilon"), " requires ", Option("humans"), ".")
            return None
        epsilon = DEFAULT_EPSILON if epsilon is None else epsilon
        if not isinstance(epsilon, Real) or not 0 <= float(epsilon) < 1:
            message = f" must be a number >= 0 and < 1, not {format_value(epsilon)}."
            raise InputError(Option("epsilon"), message)
        names = split_list(humans) if isinstance(humans, str) else humans
        if not (patterns := list(map(str, names if isinstance(names, Iterable) else [names]))):
            raise InputError(Option("humans"), " must name at least one rater.")
        return cls(patterns, float(epsilon), seed)


class JudgeDatasets(NamedTuple):
    """The judges' labels with the humans' consensus as gold. Both datasets share a codebook.

    A unit needs a label, so where it has no judge, the humans remain as anonymous raters.
    """

    complete: Dataset  # every unit
    training: Dataset  # the units with a judge, and the targets that have none
    n_judges: int  # The humans' rater codes follow those of the judges.


def separate_humans(dataset: Dataset, options: HumanOptions) -> JudgeDatasets:
    """Replace the humans' labels by gold, and add the judges' test results to the metadata."""
    # Imported here because scipy.special is slow to import.
    from consensio.analysis.humans.alternative_annotator import count_wins, evaluate_judges
    from consensio.analysis.humans.consensus import collapse_repeats, compute_consensus

    raters = dataset.codebook.raters
    is_human = _find_humans(raters, options.patterns)
    # Anonymous raters have the last codes.
    new_codes = np.argsort(np.argsort(is_human, kind="stable")).astype(np.uint32)
    judge_ids = raters.filter(~is_human)
    rater_ids = judge_ids.extend_constant(None, int(is_human.sum()))
    rng, repeat_rng = np.random.default_rng(options.seed).spawn(2)
    complete, training, win_counts, references, unjudged = [], [], [], [], []
    for group in dataset.groups:
        labels = list_labels(group)
        unit, target, rater = (labels[name].to_numpy() for name in ("unit", "target", "rater"))
        labels, is_judge = labels.with_columns(rater=new_codes[rater]), ~is_human[rater]
        humans = labels.filter(~is_judge)
        votes = collapse_repeats(labels, group.label_type.kind, repeat_rng)
        is_judge_vote = pl.col("rater") < len(judge_ids)
        win_counts.append(
            count_wins(group, votes.filter(~is_judge_vote), votes.filter(is_judge_vote))
        )

        explicit_gold = list_gold(group)
        consensus = compute_consensus(humans, group.label_type.kind, rng)
        consensus = consensus.join(explicit_gold, "unit", how="anti")
        gold = pl.concat([explicit_gold, consensus.drop("is_tied")], how="vertical_relaxed")
        gold = gold.sort("unit")
        has_judge = np.bincount(unit, is_judge) > 0
        is_complete = is_judge | ~has_judge[unit]
        is_training = is_judge | (np.bincount(target, is_judge) == 0)[target]
        complete.append(rebuild_group(group, labels, is_complete, gold, rater_ids))
        training.append(
            complete[-1]
            if np.array_equal(is_complete, is_training)
            else rebuild_group(group, labels, is_training, gold, rater_ids)
        )
        withheld = labels.filter(is_complete & ~is_training).unique("unit", maintain_order=True)
        codes = {
            "item": group.items[withheld["unit"].to_numpy()],
            "target": group.targets[withheld["target"].to_numpy()],
        }
        unjudged.append(pl.DataFrame(codes))
        references.append(consensus.select("is_tied", has_judge=has_judge[consensus["unit"]]))

    results = pl.DataFrame({"rater": judge_ids}).with_row_index("judge").drop_nulls()
    results = results.join(
        evaluate_judges(win_counts, options.epsilon), "judge", how="left", maintain_order="left"
    ).drop("judge")
    noun = "item" if dataset.codebook.targets is None else "answer"
    diagnostics = [
        *dataset.metadata.diagnostics,
        *_describe_reference(pl.concat(references), raters.filter(is_human), noun),
        *_describe_results(results, options.epsilon, noun),
    ]
    metadata = replace(
        dataset.metadata,
        diagnostics=diagnostics,
        removed_raters=[*dataset.metadata.removed_raters, *cast_to_text(raters.filter(is_human))],
        rater_metadata=_merge_rater_metadata(results, dataset.metadata),
        gold_sample=_exclude_from_sample(pl.concat(unjudged), dataset.metadata.gold_sample),
    )
    has_humans = any(group.raters[-1] >= len(judge_ids) for group in complete)
    codebook = replace(dataset.codebook, raters=rater_ids if has_humans else judge_ids)
    dataset = replace(dataset, codebook=codebook, metadata=metadata)
    return JudgeDatasets(
        replace(dataset, groups=complete), replace(dataset, groups=training), len(judge_ids)
    )


def _find_humans(raters: pl.Series, patterns: Sequence[str]) -> Mask:
    known_names = cast_to_text(raters).drop_nulls().to_list()
    names = expand_patterns(patterns, known_names)
    codes = lookup_ids(DictionaryColumn(pl.Series(names)), raters)
    if (codes < 0).any():
        name = names[int(codes.argmin())]
        hint = format_suggestion(name, known_names[:10_000]) or (
            f" The raters are {format_list(known_names)}." if known_names else ""
        )
        raise InputError(f"There is no rater {format_value(name)} (", Option("humans"), f").{hint}")
    is_human = np.isin(np.arange(len(raters)), codes)
    if is_human.all():
        raise InputError(Option("humans"), " matches every rater. At least one must be a judge.")
    return is_human


def _exclude_from_sample(units: pl.DataFrame, sample: pl.DataFrame | None) -> pl.DataFrame | None:
    """Give `units` a null probability: without a judge, they do not measure the judges' errors."""
    if units.is_empty():
        return sample
    units = units.with_columns(sample=pl.lit(0, pl.UInt32), probability=pl.lit(None, pl.Float64))
    if sample is None:
        return units
    return pl.concat([units, sample.join(units, ["item", "target"], "anti", maintain_order="left")])


def _merge_rater_metadata(results: pl.DataFrame, metadata: InputMetadata) -> pl.DataFrame:
    if (existing := metadata.rater_metadata) is None:
        return results
    rows = pl.Series(lookup_ids(DictionaryColumn(results["rater"]), existing["rater"]))
    return results.with_columns(
        column.gather(rows.replace(-1, None)) for column in existing.drop("rater")
    )


def _describe_reference(reference: pl.DataFrame, humans: pl.Series, noun: str) -> list[Diagnostic]:
    parts: list[Part] = ["Used ", Count(len(reference), "gold answer")]
    parts += [f" from the consensus of {format_list(humans.to_list())}."]
    parts += [" The counts of labels and raters exclude these humans."]
    diagnostics = [Diagnostic("humans-used", *parts)]
    if n_ties := int(reference["is_tied"].sum()):
        parts = ["Broke ", Count(n_ties, "tie"), " between humans at random."]
        diagnostics.append(Diagnostic("humans-tied", *parts))
    if n_unjudged := int((~reference["has_judge"]).sum()):
        parts = ["Kept the humans' labels on ", Count(n_unjudged, noun), " without a judge."]
        diagnostics.append(Diagnostic("humans-only", *parts))
    return diagnostics


def _describe_results(results: pl.DataFrame, epsilon: float, noun: str) -> list[Diagnostic]:
    from consensio.analysis.humans.alternative_annotator import MIN_UNIT_COUNT

    diagnostics = []
    if len(tested := results.drop_nulls("can_replace")):
        passed = tested.filter("can_replace")["rater"].to_list()
        message = (
            f": {len(passed):,} of {format_count(len(tested), 'judge')} can replace a human"
            + (f" ({format_list(passed)})." if passed else ".")
        )
        parts = "Alternative annotator test with ", Option("epsilon", epsilon), message
        diagnostics.append(Diagnostic("judges-tested", *parts))
    if untested := results.filter(pl.col("can_replace").is_null())["rater"].to_list():
        message = (
            f"Skipped the alternative annotator test for {format_list(untested)}. It requires a "
            f"human who shares {MIN_UNIT_COUNT} {noun}s with the judge and another human."
        )
        diagnostics.append(Diagnostic("judges-untested", message))
    return diagnostics
