"""Load a saved model."""

from consensio.api.result import FittedModel
from consensio.io.writers.files import Destination
from consensio.persistence.files import load_model


def load(path: Destination) -> FittedModel:
    """Read a model that `FittedModel.save` wrote."""
    return FittedModel(**vars(load_model(path)))
