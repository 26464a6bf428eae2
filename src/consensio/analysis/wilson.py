"""The Wilson score interval of a proportion."""

import numpy as np

from consensio.core.arrays import Floats


def compute_wilson_interval(share: Floats, shrinkage: Floats) -> tuple[Floats, Floats]:
    """Return bounds within [0, 1]. `shrinkage` is the squared quantile over the trial count."""
    centre = share + shrinkage / 2
    margin = np.sqrt(shrinkage * (share * (1 - share)) + shrinkage**2 / 4)
    lower = np.maximum(centre - margin, 0) / (1 + shrinkage)
    return lower, np.minimum((centre + margin) / (1 + shrinkage), 1)
