"""The fitted parameters that a saved model holds."""

from dataclasses import dataclass

from consensio.data.codebook import Codebook, Layout
from consensio.engine.method import Method, Model


@dataclass(frozen=True, eq=False, repr=False)
class ModelState:
    """A method with its fitted parameters, and the ids that index them. It holds no items."""

    method: Method
    codebook: Codebook
    layouts: tuple[Layout, ...]  # one for each target group
    models: tuple[Model, ...]  # one for each target group
    splits_votes: bool = True  # If False, a rater's differing repeats collapse to their mode.
