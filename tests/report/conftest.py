"""The browser for the tests of HTML pages."""

import os

import pytest

from benchmarks.screenshot import find_chromium, launch_chromium


@pytest.fixture(scope="module")
def browser():
    if find_chromium() is None:
        assert not os.environ.get("CONSENSIO_REQUIRE_BROWSER"), "Chromium is not on PATH"
        pytest.skip("Chromium is not on PATH")
    with launch_chromium() as instance:
        yield instance
