"""The container of a saved model: a zip of one JSON document and .npy arrays.

Entries are uncompressed: floats compress poorly, the output would depend on the system's zlib, and
an uncompressed archive cannot expand beyond its file size.
"""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

DOCUMENT_NAME = "consensio.json"
_ZIP_MAGIC, _FIRST_NAME_OFFSET = b"PK\x03\x04", 30
_UNIX_SYSTEM_CODE = 3

Arrays = dict[str, NDArray[Any]]


def write_archive(stream: IO[bytes], document: bytes, arrays: Mapping[str, NDArray[Any]]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(_build_entry(DOCUMENT_NAME), document)
        for name, array in arrays.items():
            content = io.BytesIO()
            np.save(content, array.astype(array.dtype.newbyteorder("<"), copy=False))
            archive.writestr(_build_entry(name), content.getbuffer())


def has_model_signature(path: Path) -> bool:
    """The document is the first entry, so this also recognizes a truncated model."""
    with path.open("rb") as stream:
        header = stream.read(_FIRST_NAME_OFFSET + len(DOCUMENT_NAME))
    return header.startswith(_ZIP_MAGIC) and header[_FIRST_NAME_OFFSET:] == DOCUMENT_NAME.encode()


def read_document(archive: zipfile.ZipFile) -> bytes:
    return _read_entry(archive, archive.getinfo(DOCUMENT_NAME))


def read_arrays(archive: zipfile.ZipFile, file_size: int) -> Arrays:
    entries = [entry for entry in archive.infolist() if entry.filename != DOCUMENT_NAME]
    if sum(entry.file_size for entry in entries) > file_size:
        raise ValueError("its entries exceed the file size")
    return {entry.filename: _parse_array(_read_entry(archive, entry)) for entry in entries}


def _build_entry(name: str) -> zipfile.ZipInfo:
    """Use a fixed timestamp and system code, so that saving is byte-reproducible."""
    entry = zipfile.ZipInfo(name)
    entry.create_system, entry.external_attr = _UNIX_SYSTEM_CODE, 0o644 << 16
    return entry


def _read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    """Reading to the end makes zipfile verify the checksum."""
    if entry.compress_type != zipfile.ZIP_STORED or entry.compress_size != entry.file_size:
        raise ValueError("an entry is compressed, so its size is unbounded")
    return archive.read(entry)


def _parse_array(content: bytes) -> NDArray[Any]:
    """Unlike `np.load`, allocate by the length of `content`, not by the shape in its header."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biuf":
        raise ValueError("an array has a non-numeric dtype")
    values = np.frombuffer(content, dtype, offset=stream.tell())
    # Kernels need a writable copy. Keep the memory order, on which rounding depends.
    values = values.reshape(shape, order="F" if is_fortran_order else "C")
    return values.astype(dtype.newbyteorder("="))
