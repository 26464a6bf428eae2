"""The array types that cross module boundaries.

Indices are unsigned, because numba then omits the negative-index check in inner loops.
"""

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.uint32]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
