"""Save and load a fitted model as a versioned file."""

import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option
from consensio.core.version import __version__
from consensio.data.state import ModelState
from consensio.io.writers.files import (
    ANY_SUFFIX,
    Destination,
    check_destinations,
    open_atomic,
    wrap_write_errors,
)
from consensio.persistence import archive
from consensio.persistence.archive import Arrays
from consensio.persistence.migrations import migrate_format_1
from consensio.persistence.serialization import (
    Document,
    UnsupportedFormatError,
    deserialize_model,
    serialize_model,
)
from consensio.persistence.validation import validate_model

FORMAT_VERSION = 2
# Maps each earlier version to the in-place migration of its document and arrays to the next.
MIGRATIONS: Mapping[int, Callable[[dict[str, Any], Arrays], None]] = {1: migrate_format_1}

# What zipfile, numpy, msgspec and polars raise for malformed content.
_MALFORMED_FILE_ERRORS = (
    *(zipfile.BadZipFile, EOFError, OSError, RuntimeError, LookupError, AttributeError, TypeError),
    *(ValueError, OverflowError, msgspec.MsgspecError, pl.exceptions.PolarsError),
)


class _Envelope(msgspec.Struct):
    """Identical in every version, so that any release can tell a newer file from a damaged one."""

    format: int
    model: Any = None


def save_model(model: ModelState, destination: Destination) -> None:
    path = Path(destination).expanduser()
    check_replaceable(path)
    document, arrays = serialize_model(model)
    validate_model(model)  # An unloadable file must not replace a valid one.
    content = msgspec.json.encode(
        {"format": FORMAT_VERSION, "written_by": __version__, "model": document}
    )
    with wrap_write_errors(path), open_atomic(path) as stream:
        archive.write_archive(stream, content, arrays)


def check_replaceable(destination: Destination) -> None:
    """Raise unless `destination` is absent, empty or a model, so that no labels are overwritten."""
    path = Path(destination).expanduser()
    check_destinations([path], [], ANY_SUFFIX)
    with wrap_write_errors(path):
        if path.exists() and path.stat().st_size and not archive.has_model_signature(path):
            raise InputError(f"Cannot overwrite {str(path)!r}: it is not a saved model.")


def load_model(path: Destination) -> ModelState:
    """Load a model that this release or an earlier one saved.

    Raises:
        InputError: The file is not a model, is damaged, or needs a newer release.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A saved model must be given as a path, not as {type(path).__name__}.")
    file, name = Path(path).expanduser(), repr(str(path))
    _require_model(file, name)
    try:
        return _read_model(file)
    except UnsupportedFormatError as error:
        raise InputError(
            f"The model {name} has {error}, which consensio {__version__} does not support. "
            "Upgrade consensio to load it."
        ) from None
    except _MALFORMED_FILE_ERRORS as error:
        # Plain ValueErrors come from this package's checks. Library messages would not help a user.
        reason = f" ({str(error)[:120]})" if type(error) is ValueError else " or truncated"
        raise InputError(
            f"The model {name} is damaged{reason}. Copy it again, or refit and save it."
        ) from None


def _require_model(file: Path, name: str) -> None:
    try:
        file.stat()
        is_model = file.is_file() and archive.has_model_signature(file)
    except OSError as error:
        raise InputError(f"Cannot read the model {name}: {error.strerror}.") from None
    if not is_model:
        raise InputError(f"{name} is not a consensio model. Write one with ", Option("save"), ".")


def _read_model(file: Path) -> ModelState:
    with zipfile.ZipFile(file) as zip_file:
        envelope = msgspec.json.decode(archive.read_document(zip_file), type=_Envelope)
        if envelope.format > FORMAT_VERSION:
            raise UnsupportedFormatError(f"the newer format {format_value(envelope.format)}")
        arrays = archive.read_arrays(zip_file, file.stat().st_size)
    for version in range(envelope.format, FORMAT_VERSION):
        MIGRATIONS[version](envelope.model, arrays)
    model = deserialize_model(msgspec.convert(envelope.model, Document), arrays)
    validate_model(model)
    return model
