"""Assertions on the structured parts of errors and diagnostics."""

from contextlib import contextmanager

import pytest

from consensio import InputError


@contextmanager
def assert_input_error(match=None, **options):
    """Expect an `InputError` that suggests at least `options`."""
    with pytest.raises(InputError, match=match) as raised:
        yield
    assert options.items() <= raised.value.options.items()


def get_diagnostic_text(result, code):
    """Return the text of the diagnostics with `code`, or "" if there are none."""
    return " ".join(
        str(diagnostic)
        for diagnostic in result.diagnostics
        if getattr(diagnostic, "code", "") == code
    )
