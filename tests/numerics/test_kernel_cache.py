"""Cached kernels are reused only for the same source, and a cache fault is never fatal."""

import errno
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import consensio
from consensio.numerics.jit import kernel

PACKAGE_DIRECTORY = Path(consensio.__file__).parent
KERNEL_IMPORT = "from consensio.numerics.jit import kernel\n"
SOURCES = {
    "constants.py": "OFFSET = 1\n",
    "callee.py": f"{KERNEL_IMPORT}from consensio.constants import OFFSET\n"
    "@kernel\ndef add_offset(x): return x + OFFSET\n",
    "caller.py": f"{KERNEL_IMPORT}from consensio import (\n    callee,\n)\n"
    "@kernel\ndef call_kernel(x): return callee.add_offset(x)\n",
}


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def increment_value(x):
    return x + 1


def count_cache_hits(argument=1):
    compiled = kernel(increment_value)
    assert compiled(argument) == argument + 1
    return compiled.stats.cache_hits.total()


def test_change_to_imported_module_invalidates_cache(tmp_path):
    package = tmp_path / "consensio"
    shutil.copytree(PACKAGE_DIRECTORY, package, ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in SOURCES.items():
        (package / name).write_text(source)

    def run_kernel():
        script = "from consensio.caller import call_kernel as f\n"
        script += "print(f(10), f.stats.cache_hits.total())"
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120).split()

    assert run_kernel() == ["11", "0"]
    (package / "unrelated.py").write_text("")
    assert run_kernel() == ["11", "1"]
    (package / "callee.py").write_text(SOURCES["callee.py"].replace("+", "-"))
    assert run_kernel() == ["9", "0"]
    (package / "constants.py").write_text("OFFSET = 2\n")
    assert run_kernel() == ["8", "0"]


def test_package_uses_only_imports_that_the_cache_key_follows():
    pattern = re.compile(r"^\s*(from \.|import consensio)", re.MULTILINE)
    paths = PACKAGE_DIRECTORY.rglob("*.py")
    assert not [path for path in paths if pattern.search(path.read_text("utf-8"))]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.99])
def test_truncated_cache_file_is_replaced(suffix, fraction, cache_directory):
    assert count_cache_hits() == 0
    [path] = cache_directory.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


@pytest.mark.parametrize("method", ["_save_index", "_save_data"])
def test_failed_write_does_not_raise_or_expose_stale_code(method, cache_directory, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    count_cache_hits(0.5)
    next(cache_directory.rglob("*.nbi")).unlink()  # The next write reuses the data file's name.
    with monkeypatch.context() as patch:
        patch.setattr(numba.core.caching.IndexDataCacheFile, method, raise_disk_full)
        assert count_cache_hits() == 0
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
