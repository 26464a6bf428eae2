"""Cai et al., section III-B: inverse covariance weighting, with a full covariance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.core.errors import InputError
from consensio.core.kinds import CONTINUOUS_KINDS
from consensio.core.messages import Option
from consensio.core.parameters import declare_float, declare_max_iter, declare_tolerance
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Method, Model
from consensio.engine.posterior import ContinuousPosterior
from consensio.methods.continuous.common import dense
from consensio.methods.continuous.common.scaling import Scaling
from consensio.methods.continuous.common.stacking import Stacking
from consensio.numerics.small_matrices import compute_outer_products

MAX_SOURCE_COUNT = 1000  # Each iteration decomposes a square matrix of this size.


@dataclass(frozen=True)
class CovarianceModel(Model):
    """The error covariance, in standard units. `select_raters` changes only `row`."""

    stacking: Stacking
    covariance: Floats  # (fitted sources, fitted sources)
    row: Integers  # (sources,) indices into `covariance`, or -1 for an unseen source

    def predict(self, block: Block) -> ContinuousPosterior:
        return dense.predict_block(
            InverseCovariance.name, block, self.stacking, self.compute_covariances
        )

    def compute_covariances(self, source: Integers) -> Floats:
        """Return (items, labels, labels) covariances, in which unseen sources are independent."""
        row = self.row[source]
        covariances = self.covariance[row[:, :, None], row[:, None, :]]
        is_fitted, variance = row >= 0, self.covariance.diagonal()
        covariances *= is_fitted[:, :, None] & is_fitted[:, None, :]
        # Repeated labels of a source would make the matrix singular, so their variance is inflated.
        repeats = (row[:, :, None] == row[:, None, :]).sum(axis=2)
        diagonal = np.where(is_fitted, variance[row] * repeats, variance.mean())
        np.einsum("nll->nl", covariances)[:] = diagonal
        return covariances

    def select_raters(self, rater_indices: Integers) -> Self:
        source = self.stacking.get_source_indices(rater_indices)
        return replace(self, row=np.where(source < 0, -1, self.row[source]))

    def get_details(self) -> dict[str, Detail]:
        rows = self.covariance[self.row] * (self.row >= 0)[:, None]
        return {"covariance": self.stacking.to_detail("source", rows)}


@dataclass(frozen=True, kw_only=True)
class InverseCovariance(Method):
    """A full covariance of the raters' errors, for small crowds (Cai et al.).

    An item's labels are jointly normal around its truths, with a row of the covariance for each
    rater and target. Each entry is the mean expected product of two errors over the items that
    have both, shrunk toward independence. Pairwise estimates need not be positive definite, so
    the eigenvalues have a floor. The objective is the log likelihood, which can decrease.
    """

    name = "inverse-covariance"
    supported_kinds = CONTINUOUS_KINDS

    shrinkage: float = declare_float(
        30, "Pseudo-count of items with independent errors, per rater pair.", minimum=1e-6
    )
    floor: float = declare_float(
        0.2, "Minimum eigenvalue, relative to the pooled variance.", minimum=1e-6
    )
    max_iter: int = declare_max_iter(30)
    tol: float = declare_tolerance(1e-3)

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        n_sources = labels.n_raters * labels.n_targets
        if n_sources > MAX_SOURCE_COUNT:
            raise InputError(
                f"{self.name} supports at most {MAX_SOURCE_COUNT:,} (rater, target) pairs, but the "
                f"labels have {n_sources:,}. Use ",
                Option("method", "latent-vb"),
                ", which has no such limit.",
            )
        stacking = Stacking(Scaling.fit(labels), labels.n_targets)
        stacked = stacking.stack_labels(labels)
        dense.check_cost(self.name, *stacked.sum_blocks(dense.estimate_cost))
        identity = np.eye(n_sources)

        def step(model: CovarianceModel) -> tuple[CovarianceModel, float]:
            products, counts, likelihood = stacked.sum_blocks(_sum_products, model)
            estimate = (products + self.shrinkage * identity) / (counts + self.shrinkage)
            values, vectors = np.linalg.eigh(estimate)
            covariance = (vectors * np.maximum(values, self.floor)) @ vectors.T
            return replace(model, covariance=covariance), likelihood / labels.n_labels

        start = CovarianceModel(stacking, identity, np.arange(n_sources))
        return Fit.from_model(loop.run("Covariance", step, start, self.max_iter, self.tol), labels)


def _sum_products(block: Block, model: CovarianceModel) -> tuple[Floats, Floats, float]:
    n_sources = block.n_raters
    products, counts = np.zeros((2, n_sources * n_sources))
    likelihood = 0.0
    for batch in dense.solve_batches(block, model.compute_covariances):
        # Without the posterior covariance, the estimates would collapse onto one rater.
        expected = (
            compute_outer_products(batch.errors)
            + batch.design @ batch.truth_covariance @ batch.design.mT
        )
        first, second = batch.source[:, :, None], batch.source[:, None, :]
        is_counted = (first != second) | np.eye(first.shape[1], dtype=bool)
        pairs = (first * n_sources + second)[is_counted]
        np.add.at(products, pairs, expected[is_counted])
        np.add.at(counts, pairs, 1.0)
        likelihood += batch.log_likelihood
    return products.reshape(n_sources, n_sources), counts.reshape(n_sources, n_sources), likelihood
