import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from benchmarks.datasets import load_label_set
from consensio.cli.app import main
from consensio.cli.progress import COMPILING_MESSAGE
from consensio.preprocessing import blocking

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def datasets():
    directory = os.environ.get("CONSENSIO_DATASETS")
    if not directory:
        pytest.skip("CONSENSIO_DATASETS is not set to the directory of real datasets")
    return Path(directory)


@pytest.fixture(scope="session")
def load_real_dataset(datasets):
    return lambda name: load_label_set(datasets / name)


@pytest.fixture
def small_blocks(monkeypatch):
    """Split even a few hundred labels into many blocks."""
    monkeypatch.setattr(blocking, "MIN_BLOCK_SIZE", 16)
    monkeypatch.setattr(blocking, "LABELS_PER_STATISTIC", 0.001)
    monkeypatch.setattr(blocking, "MAX_BLOCK_COUNT", 8)


@pytest.fixture
def cli(monkeypatch, capsys):
    """A function that runs the command line in-process and returns `status`, `out` and `err`."""

    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["consensio", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        # Whichever test compiles a kernel first would otherwise see this message.
        err = err.replace(f"{COMPILING_MESSAGE}\n", "")
        return SimpleNamespace(status=exit_info.value.code or 0, out=out, err=err)

    return run_cli


@pytest.fixture
def write(tmp_path):
    """A function that writes text or bytes to a temporary file and returns its path."""

    def write_file(content, name="labels.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
