"""The interfaces of an aggregation method, its fitted model and its result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from numpy.typing import ArrayLike, NDArray

from consensio.core.arrays import Floats, Integers
from consensio.core.diagnostics import Diagnostic
from consensio.core.kinds import Kind, Kinds
from consensio.core.parameters import Parameterized
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.posterior import Posterior


class Detail(NamedTuple):
    """A fitted array that is reported to users, with a name for each axis.

    The axes "rater" and "target" are decoded to ids, and "truth", "label" and "above" to classes;
    any other is numbered from 1. A (raters,) array becomes a column of the rater table.
    """

    axes: tuple[str, ...]
    values: NDArray[Any]


class Model(ABC):
    """Fitted parameters, as a frozen dataclass of plain arrays, numbers and other such records."""

    # The prediction algorithms of a model that has several. Its field `route` selects one.
    routes: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def predict(self, block: Block) -> Posterior:
        """Return the posterior of the units of `block`, given only these parameters."""

    @abstractmethod
    def select_raters(self, rater_indices: Integers, /) -> Self:
        """Return the model with its raters reindexed: new rater j is `rater_indices[j]`.

        An index of -1 denotes an unseen rater, who gets the population prior.
        """

    def get_details(self) -> dict[str, Detail]:
        return {}


def take_rows(array: NDArray[Any], indices: Integers, fill_value: ArrayLike) -> NDArray[Any]:
    """Return `array[indices]`, with `fill_value` where an index is -1."""
    rows = array[indices]
    rows[indices < 0] = fill_value
    return rows


@dataclass(frozen=True)
class Fit:
    """A model with the posteriors of its training labels.

    These can differ from the model's predictions: a sampler averages its draws.
    """

    model: Model
    posteriors: Partitioned[Posterior]
    unit_details: Mapping[str, Partitioned[Floats]] = field(default_factory=dict)
    diagnostics: tuple[Diagnostic, ...] = ()
    # Whether the gold units appear to have been selected by the error of the consensus.
    has_selected_gold: bool = False
    # The posterior probability that they are a random sample, if the method estimates it.
    random_gold_probability: float = 1.0
    # The posteriors before gold was used, if the method has them without a second fit.
    gold_free_posteriors: Partitioned[Posterior] | None = None
    # (gold units,) the answer of each, had its own gold been left out; -1 if not computed.
    held_out_classes: Integers | None = None

    @classmethod
    def from_model(cls, model: Model, labels: Labels) -> Self:
        """Run a final prediction pass, so that the posteriors match the parameters."""
        return cls(model, labels.map_blocks(model.predict))


@dataclass(frozen=True, kw_only=True)
class Method(Parameterized, ABC):
    """An aggregation method and its parameters. The docstring's first line is its summary."""

    supported_kinds: ClassVar[Kinds]

    @abstractmethod
    def fit(self, labels: Labels, loop: Loop) -> Fit:
        """Fit one target group, running every iteration through `loop`."""

    @classmethod
    def can_fit(cls, kind: Kind, n_classes: int) -> bool:
        """Return whether the method supports `kind`. Two nominal classes also count as ordinal."""
        is_binary = kind is Kind.NOMINAL and n_classes <= 2
        return kind in cls.supported_kinds or (is_binary and Kind.ORDINAL in cls.supported_kinds)

    @classmethod
    def get_summary(cls) -> str:
        return (cls.__doc__ or "").partition("\n")[0]
