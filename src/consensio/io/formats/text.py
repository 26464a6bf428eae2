"""Access to file content that is either a path or bytes in memory."""

import io
from pathlib import Path
from typing import BinaryIO

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option


def open_binary(content: Path | bytes) -> BinaryIO:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def decode_text(name: str, content: bytes, encoding: str = "UTF-8") -> str:
    """Decode `content` strictly. `name` identifies the file in errors."""
    try:
        return content.decode(encoding)
    except LookupError:
        raise InputError("Unknown ", Option("encoding"), f": {format_value(encoding)}.") from None
    except UnicodeError:
        raise InputError(
            f"{name} is not {encoding} text. Set ",
            Option("encoding"),
            " to its encoding, such as 'cp1252' or 'utf-16', or save it as UTF-8.",
        ) from None
