"""Draw synthetic rater assignments and labels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from consensio.core.arrays import Floats, Integers
from consensio.evaluation.design import Design

# Cai et al. print 0.164, 1.64 and 16.4 and say that they average 1. These do, and two of their
# square roots are the printed numbers.
_NOISE_VARIANCES = np.array([1, 10, 100]) / 37
_COPY_FIDELITY = 0.95
_ADJACENT_GRADE_PROBABILITY = 0.75  # that an ordinal error is one grade


class Sample(NamedTuple):
    labels: NDArray[Any]  # (items, per_item)
    truth: NDArray[Any]  # (items,)
    raters: dict[str, Any]  # columns of true rater parameters


def assign_raters(design: Design, random: Generator) -> Integers:
    """Return distinct raters for each item, with shape (items, per_item)."""
    if 4 * design.per_item > design.raters:
        all_raters = np.tile(np.arange(design.raters), (design.items, 1))
        return np.sort(random.permuted(all_raters, axis=1)[:, : design.per_item], axis=1)
    rater = np.sort(random.integers(design.raters, size=(design.items, design.per_item)), axis=1)
    while (duplicates := np.nonzero(rater[:, 1:] == rater[:, :-1]))[0].size:
        rater[duplicates] = random.integers(design.raters, size=duplicates[0].size)
        rater.sort(axis=1)
    return rater


def draw_continuous(design: Design, rater: Integers, random: Generator) -> Sample:
    """Draw as in Cai et al., section V-A: independent and low-rank noise of mean variance 1."""
    truth = design.signal * random.standard_normal(design.items)
    independent_std = np.sqrt(design.alpha * random.choice(_NOISE_VARIANCES, design.raters))
    labels = random.normal(truth[:, None], independent_std[rater])
    for _ in range(design.rank):
        factor, loading = (random.standard_normal(n) for n in (design.items, design.raters))
        labels += np.sqrt((1 - design.alpha) / design.rank) * factor[:, None] * loading[rater]
    return Sample(labels, truth, {"own_std": independent_std})


def draw_categorical(
    design: Design, rater: Integers, is_ordinal: bool, random: Generator
) -> Sample:
    """Draw a class for each entry of the (items, per_item) `rater`, by that rater's role."""
    n_classes, sizes = design.classes, design.count_roles()
    sizes["ordinary"] = design.raters - sum(sizes.values())
    order = random.permutation(design.raters)
    role = np.repeat(list(sizes), list(sizes.values()))[order]
    family = np.where(role == "copy", order // design.family_size, -1)

    def draw_labels(perceived: Integers, accuracy: Floats | float) -> Integers:
        errors = _draw_errors(perceived, n_classes, is_ordinal, random)
        return np.where(random.random(perceived.shape) < accuracy, perceived, errors)

    truth = random.integers(n_classes, size=design.items)
    perceived = np.repeat(truth[:, None], design.per_item, axis=1)
    for index in range(design.families):
        judge_labels = draw_labels(truth, random.uniform(0.55, 0.7))
        perceived = np.where(family[rater] == index, judge_labels[:, None], perceived)
    accuracy = np.select(
        [role == "expert", role == "copy"],
        [random.uniform(0.95, 0.99, design.raters), _COPY_FIDELITY],
        random.uniform(0.6, 0.85, design.raters),
    )
    labels = draw_labels(perceived, accuracy[rater])
    opposite = n_classes - 1 - labels if is_ordinal else (labels + 1) % n_classes
    labels = np.where((role == "adversary")[rater], opposite, labels)
    # Each spammer gives a preferred class with probability `preference`, and otherwise guesses.
    preferred_class = random.integers(n_classes, size=design.raters)
    preference = random.random(design.raters)
    guesses = random.integers(n_classes, size=rater.shape)
    spam = np.where(random.random(rater.shape) < preference[rater], preferred_class[rater], guesses)
    labels = np.where((role == "spammer")[rater], spam, labels)
    families = [None if index < 0 else int(index) for index in family]
    return Sample(labels, truth, {"role": role, "family": families})


def _draw_errors(
    perceived: Integers, n_classes: int, is_ordinal: bool, random: Generator
) -> Integers:
    if not is_ordinal:
        return (perceived + random.integers(1, n_classes, perceived.shape)) % n_classes
    is_upward = (random.random(perceived.shape) < 0.5) & (perceived < n_classes - 1)
    is_upward |= perceived == 0
    steps = random.geometric(_ADJACENT_GRADE_PROBABILITY, perceived.shape)
    return np.asarray(np.clip(perceived + np.where(is_upward, steps, -steps), 0, n_classes - 1))
