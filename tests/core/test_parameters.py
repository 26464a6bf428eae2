from dataclasses import dataclass

import numpy as np
import pytest

from consensio.core.errors import InputError
from consensio.core.parameters import (
    Parameterized,
    declare_boolean,
    declare_choice,
    declare_float,
    declare_integer,
    validate_integer,
)


@dataclass(frozen=True, kw_only=True)
class Solver(Parameterized):
    name = "solver"

    max_iter: int = declare_integer(5, "")
    rate: float = declare_float(1, "")
    verbose: bool = declare_boolean(False, "")
    kernel: str = declare_choice("linear", "", "rbf")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        *(("max_iter", value, 7) for value in (7, "7", "07", np.uint8(7))),
        *(("rate", value, 0.5) for value in (0.5, ".5", "5e-1", np.float32(0.5), np.float64(0.5))),
        ("rate", 0, 0.0),
        *(("verbose", value, True) for value in (True, np.True_, "yes", "ON")),
        ("verbose", "no", False),
        ("kernel", "RBF", "rbf"),
    ],
)
def test_value_converts_to_declared_type(name, value, expected):
    actual = getattr(Solver(**{name: value}), name)
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("max_iter", value) for value in (0, 10**30, 2.0, "2.5", True, np.True_, None)),
        *(("rate", value) for value in (-1, "nan", np.inf, 10**400, True, "", np.ones(2))),
        ("verbose", "maybe"),
        ("kernel", "cubic"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_value_raises(name, value):
    with pytest.raises(InputError, match=f"{name} of solver must be"):
        Solver(**{name: value})


def test_unknown_parameter_raises_with_suggestion():
    with pytest.raises(InputError, match=r"'max_itr'\. Did you mean 'max_iter'"):
        Solver(max_itr=1)


def test_str_lists_only_non_default_parameters():
    assert str(Solver()) == "solver"
    assert str(Solver().replace_parameters({"max-iter": "7", "rate": 1})) == "solver(max_iter=7)"


@pytest.mark.parametrize("value", [-1, 1.5, "1"])
def test_invalid_integer_option_raises(value):
    with pytest.raises(InputError) as error_info:
        validate_integer("seed", value, 0)
    assert error_info.value.options == {"seed": None}
