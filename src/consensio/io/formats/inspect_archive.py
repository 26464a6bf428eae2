"""Inspect's `.eval` logs: ZIP archives with a header and one JSON file for each sample."""

import io
import zipfile

import msgspec

from consensio.core.errors import InputError
from consensio.io.formats.json import normalize_json
from consensio.io.limits import check_decompressed_size


def convert_archive(name: str, content: bytes) -> bytes:
    """Return the equivalent JSON log."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            check_decompressed_size(name, len(content), size)
            header = normalize_json(name, archive.read("header.json"))
            log = msgspec.json.decode(header, type=dict[str, msgspec.Raw])
            # A sample that was written again has several entries, of which `read` takes the last.
            samples = [
                msgspec.Raw(archive.read(path))
                for path in dict.fromkeys(archive.namelist())
                if path.startswith("samples/") and path.endswith(".json")
            ]
    # RuntimeError includes the NotImplementedError for Zstandard before Python 3.14.
    except (zipfile.BadZipFile, KeyError, RuntimeError, msgspec.DecodeError):
        raise InputError(
            f"{name} is an incomplete Inspect log, or its compression is not supported. Convert "
            "it with `inspect log convert`, to the JSON format in another directory."
        ) from None
    return msgspec.json.encode({**log, "samples": samples})
