"""The best answer from many conflicting judgments, and how far to trust it."""

from importlib import import_module
from typing import TYPE_CHECKING

from consensio.core import fork as _fork  # noqa: F401 (it registers a fork handler)
from consensio.core.errors import InputError
from consensio.core.version import __version__ as __version__

if TYPE_CHECKING:
    from consensio import methods
    from consensio.api.agreement import agreement
    from consensio.api.evaluate import evaluate
    from consensio.api.model import load
    from consensio.api.pipeline import aggregate
    from consensio.api.ranking import Ranking, rank
    from consensio.api.result import FittedModel, Result
    from consensio.api.simulate import simulate
    from consensio.core.options import InputOptions

__all__ = [
    "FittedModel",
    "InputError",
    "InputOptions",
    "Ranking",
    "Result",
    "aggregate",
    "agreement",
    "evaluate",
    "load",
    "methods",
    "rank",
    "simulate",
]

# Imported on first access, so that `consensio --help` loads neither numba nor polars.
_LAZY_MODULES = {
    "FittedModel": "api.result",
    "InputOptions": "core.options",
    "Ranking": "api.ranking",
    "Result": "api.result",
    "aggregate": "api.pipeline",
    "agreement": "api.agreement",
    "load": "api.model",
    "evaluate": "api.evaluate",
    "rank": "api.ranking",
    "simulate": "api.simulate",
}


def __getattr__(name: str) -> object:
    if name == "methods":
        return import_module("consensio.methods")
    if name in _LAZY_MODULES:
        return getattr(import_module(f"consensio.{_LAZY_MODULES[name]}"), name)
    raise AttributeError(f"module 'consensio' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
