"""Reading of pairwise comparisons and rankings."""

from consensio.io.comparisons.dataset import read_comparisons
from consensio.io.comparisons.queries import Pairs, read_pairs

__all__ = ["Pairs", "read_comparisons", "read_pairs"]
