"""One statistic for every target and overall."""

from typing import NamedTuple

import numpy as np

from consensio.core.arrays import Floats, Mask

TAIL_MASS = 0.025  # on each side of a 95% interval


class Estimates(NamedTuple):
    """Each array has an entry for every target, and a last one overall. NaN means undefined."""

    value: Floats
    lower: Floats
    upper: Floats
    is_applicable: Mask


def append_overall(is_applicable: Mask) -> Mask:
    return np.append(is_applicable, is_applicable.any())


def compute_pooling_weights(weight: Floats, n_items: Floats, is_defined: Mask) -> Floats:
    """Exclude targets of one item, where agreement and chance coincide, unless all are such."""
    is_informative = is_defined & (n_items > 1)
    return np.where(is_informative if is_informative.any() else is_defined, weight, 0)
