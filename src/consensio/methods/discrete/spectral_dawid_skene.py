"""Zhang, Chen, Zhou and Jordan (2014): Dawid-Skene from a spectral start."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from consensio.core.arrays import Floats
from consensio.core.diagnostics import Diagnostic
from consensio.core.parameters import declare_boolean
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Fit
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common import confusion
from consensio.methods.discrete.common.votes import compute_vote_table
from consensio.methods.discrete.dawid_skene import ConfusionModel, DawidSkene
from consensio.methods.discrete.spectral_moments import estimate_confusion

# Decomposing the third moments costs classes^4, and noise dominates them well below this limit.
MAX_CLASS_COUNT = 32


class EmRun(NamedTuple):
    fit: Fit
    objective: float
    converged: bool


@dataclass(frozen=True, kw_only=True)
class SpectralDawidSkene(DawidSkene):
    """Dawid-Skene started from the labels' moments (Opt-DS, Zhang et al.).

    The raters are split into three groups, whose votes are independent given the class. Their
    second and third moments then give every confusion matrix without initial class estimates, and
    EM refines that. Moments are noisy with many classes or few labels, so EM also runs from the
    vote shares, and that fit is kept if the spectral one is worse or has permuted the classes.
    """

    name = "spectral-dawid-skene"

    compare: bool = declare_boolean(True, "Also fit from the vote shares, and keep the better fit.")

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        if labels.n_classes > MAX_CLASS_COUNT:
            fit, reason = (
                self._create_baseline().fit(labels, loop),
                f"supports at most {MAX_CLASS_COUNT} classes",
            )
        else:
            confusion.require_dense_tables(labels, self.name)
            selected, reason = self._select_run(labels, loop)
            loop.require_convergence(selected.converged)
            fit = selected.fit
        if not reason:
            return fit
        diagnostic = Diagnostic(
            "spectral-start-rejected", f"Initialized from the vote: the spectral start {reason}."
        )
        return replace(fit, diagnostics=(diagnostic,))

    def initialize_model(self, labels: Labels, loop: Loop) -> ConfusionModel:
        table, shares = estimate_confusion(labels, np.random.default_rng(loop.seed))
        if self.prior == "uniform":
            shares = np.full_like(shares, 1 / labels.n_classes)
        return ConfusionModel(np.log(table), np.tile(np.log(shares), (labels.n_targets, 1)))

    def _create_baseline(self) -> DawidSkene:
        return DawidSkene(
            **{name: getattr(self, name) for name in DawidSkene.get_parameter_specs()}
        )

    def _select_run(self, labels: Labels, loop: Loop) -> tuple[EmRun, str]:
        """Return the selected run, and the reason for rejecting the spectral one, if any."""
        baseline = self._create_baseline()
        try:
            spectral = _run_em(self, labels, loop)
        except np.linalg.LinAlgError:
            return _run_em(baseline, labels, loop), "was singular"
        if not self.compare:
            return spectral, ""
        from_vote = _run_em(baseline, labels, loop)
        if spectral.objective < from_vote.objective - self.tol:
            return from_vote, "reached a lower objective"
        if _has_permuted_classes(labels, spectral.fit):
            return from_vote, "permuted the classes"
        return spectral, ""


def _run_em(method: DawidSkene, labels: Labels, loop: Loop) -> EmRun:
    """Run EM, recording its history. Its convergence matters only if the run is selected."""
    run_loop = replace(loop, converged=True)
    fit = method.fit_dense(labels, run_loop)
    return EmRun(fit, run_loop.history[-1].objective, run_loop.converged)


def _has_permuted_classes(labels: Labels, fit: Fit) -> bool:
    """Check whether permuted classes match the vote better; the likelihood is invariant to that."""
    agreement = labels.sum_blocks(_compute_agreement, fit.posteriors)
    best = scipy.optimize.linear_sum_assignment(agreement, maximize=True)
    return bool(agreement[best].sum() > agreement.diagonal().sum())


def _compute_agreement(block: Block, posterior: CategoricalPosterior) -> Floats:
    return np.asarray(np.einsum("ik,il->kl", posterior.to_table(), compute_vote_table(block)))
