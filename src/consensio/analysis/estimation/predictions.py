"""The units of a target group, with predictions that have not seen their own gold."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Floats, Integers, Mask
from consensio.data.dataset import TargetGroup
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Fit, Method
from consensio.engine.posterior import Posterior

_FOLD_COUNT = 5


def is_model_reused(fit: Fit) -> bool:
    return any(diagnostic.code == "model-reused" for diagnostic in fit.diagnostics)


@dataclass(frozen=True, eq=False)
class Units:
    """Arrays have shape (units,) unless stated otherwise."""

    group: TargetGroup
    fit: Fit
    method: Method
    seed: int

    @cached_property
    def target(self) -> Integers:
        """The group-local target codes."""
        return np.concatenate([block.target for block in self._blocks]).astype(np.int64)

    @cached_property
    def is_gold(self) -> Mask:
        return np.concatenate([block.is_gold for block in self._blocks])

    @cached_property
    def truth(self) -> NDArray[Any]:
        """The gold class codes or numbers, and 0 where there is no gold."""
        truth = np.zeros(len(self.target), np.int64 if self.group.labels.n_classes else float)
        truth[self.is_gold] = np.concatenate([block.gold_values for block in self._blocks])
        return truth

    @cached_property
    def slots(self) -> tuple[Integers, Integers, Floats]:
        """The (slots,) unit, class and probability of the listed classes, without gold."""
        parts = self._gold_free.parts
        counts = np.concatenate([np.diff(part.starts) for part in parts])
        classes = np.concatenate([part.classes for part in parts]).astype(np.int64)
        unit = np.repeat(np.arange(len(counts)), counts)
        return unit, classes, np.concatenate([part.mass for part in parts])

    @cached_property
    def columns(self) -> dict[str, NDArray[Any]]:
        """The item columns without gold: "label", and "confidence" or "std"."""
        return self._build_columns(self._gold_free)

    def compute_held_out_answers(self) -> Integers:
        """Return the delivered classes; on gold units, those without their own gold, or -1."""
        answers: Integers = self._build_columns(self.fit.posteriors)["label"].astype(np.int64)
        gold_free, is_gold = self.columns["label"], self.is_gold
        if self.fit.held_out_classes is not None:
            answers[is_gold] = self.fit.held_out_classes
        elif is_model_reused(self.fit) or np.array_equal(answers[~is_gold], gold_free[~is_gold]):
            answers[is_gold] = gold_free[is_gold]
        else:
            fold = np.full(len(answers), -1)
            rank = np.unique(self.group.items[is_gold], return_inverse=True)[1]
            fold[is_gold] = rank % _FOLD_COUNT
            for index in np.unique(fold[is_gold]):
                posteriors = self._refit_posteriors(fold != index)
                answers[fold == index] = self._build_columns(posteriors)["label"][fold == index]
        return answers

    @property
    def _blocks(self) -> list[Block]:
        return self.group.labels.blocks.parts

    @cached_property
    def _gold_free(self) -> Partitioned[Posterior]:
        labels = self.group.labels
        if not labels.n_gold:
            return self.fit.posteriors
        if is_model_reused(self.fit):
            return labels.map_blocks(lambda block: self.fit.model.predict(block.drop_gold()))
        return self.fit.gold_free_posteriors or self._refit_posteriors(~self.is_gold)

    @cached_property
    def _vote_counts(self) -> Integers:
        return self.group.label_type.count_votes(self.group.labels)

    def _build_columns(self, posteriors: Partitioned[Posterior]) -> dict[str, NDArray[Any]]:
        parts = [
            self.group.label_type.build_item_columns(block.drop_gold(), part, self._vote_counts)
            for block, part in zip(self._blocks, posteriors.parts, strict=True)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _refit_posteriors(self, keeps_gold: Mask) -> Partitioned[Posterior]:
        labels = _select_gold(self.group.labels, keeps_gold)
        return self.method.fit(labels, Loop(self.seed)).posteriors


def _select_gold(labels: Labels, keeps_gold: Mask) -> Labels:
    blocks, start = [], 0
    for block in labels.blocks.parts:
        is_kept = keeps_gold[start : start + block.n_units][block.gold_units]
        units, values = block.gold_units[is_kept], block.gold_values[is_kept]
        blocks.append(replace(block, gold_units=units, gold_values=values))
        start += block.n_units
    gold_count = sum(len(block.gold_units) for block in blocks)
    return replace(labels, blocks=Partitioned(blocks), n_gold=gold_count)
