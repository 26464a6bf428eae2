"""A disk cache for kernels that is keyed on their source and survives damaged files.

Numba's own cache is keyed only on the file that defines a kernel, although the machine code also
contains the callees and constants of other files.
"""

import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

from consensio.core.version import __version__

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IMPORT_PATTERN = re.compile(r"from consensio([\w.]*) import (\([^)]*|.*)")


class KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        digest = _hash_sources(Path(inspect.getfile(function)))
        # Numba's stamp also detects a module that is edited and reloaded in this process.
        stamp = self._impl.locator.get_source_stamp(), digest
        self._cache_file = _CacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: object, context: object) -> Any:
        with suppress(Exception):  # Unpickling a damaged file can raise any exception.
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: object, result: object) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


class _CacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """Repeats the key in the data file.

    Numba writes the index first and reuses the names of data files, so after a failed or concurrent
    write the index can refer to the code of another release or signature.
    """

    def save(self, key: object, data: object) -> None:
        super().save(key, ((self._source_stamp, self._version, key), data))

    def load(self, key: object) -> Any:
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == (self._source_stamp, self._version, key) else None

    def _load_index(self) -> Any:
        with suppress(Exception):  # The next `save` replaces a damaged index.
            return super()._load_index()
        return {}


@cache
def _hash_sources(path: Path) -> str:
    """Hash the version, `path`, and the package's modules that it imports, transitively."""
    digest = hashlib.sha256(__version__.encode())
    pending, visited = [path], set()
    while pending:
        if (current := pending.pop()) not in visited:
            visited.add(current)
            file_digest, imports = _scan_module(current)
            digest.update(file_digest)
            pending += imports
    return digest.hexdigest()


@cache
def _scan_module(path: Path) -> tuple[bytes, list[Path]]:
    """Return the digest of `path`, and the files that its `from consensio` imports refer to."""
    source = path.read_bytes()
    imports = []
    for module, names in _IMPORT_PATTERN.findall(source.decode(errors="replace")):
        imports += _find_module_files(module, names)
    return hashlib.sha256(source).digest(), imports


@cache
def _find_module_files(module: str, names: str) -> list[Path]:
    """Return the files of `module`, and of those `names` that are its submodules."""
    base = _PACKAGE_DIRECTORY.joinpath(*module.split("."))
    submodules = re.findall(r"\w+", names) if base.is_dir() else []
    stems = [base, *(base / name for name in submodules)]
    paths = [path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py")]
    return [path for path in paths if path.is_file()]
