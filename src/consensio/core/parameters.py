"""Parameter declarations, from which validation, text parsing and help are derived."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_suggestion, format_value
from consensio.core.messages import Option

T = TypeVar("T")


class ParameterSpec(NamedTuple):
    """`convert` takes a value or its text, and raises TypeError or ValueError if it is invalid."""

    description: str
    expected: str
    convert: Callable[[Any], Any]


@dataclass(frozen=True, kw_only=True)
class Parameterized:
    """A frozen dataclass whose fields all come from this module's `declare_*` functions."""

    name: ClassVar[str]

    def __new__(cls, **parameters: object) -> Self:
        names = list(cls.get_parameter_specs())
        for name in parameters:
            if name not in names:
                listing = f"Its parameters are {', '.join(names)}." if names else "It has none."
                raise InputError(
                    f"{cls.name} has no parameter {format_value(name)}."
                    f"{format_suggestion(name, names)} {listing}"
                )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, spec in self.get_parameter_specs().items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, spec.convert(value))
            except (TypeError, ValueError):
                raise InputError(
                    f"The parameter {name} of {self.name} must be {spec.expected}, "
                    f"not {format_value(value)}."
                ) from None

    def __str__(self) -> str:
        """Return the name, with the parameters that differ from their defaults."""
        overrides = ", ".join(
            f"{declared.name}={value}"
            for declared in fields(self)
            if (value := getattr(self, declared.name)) != declared.default
        )
        return f"{self.name}({overrides})" if overrides else self.name

    @classmethod
    def get_parameter_specs(cls) -> dict[str, ParameterSpec]:
        return {declared.name: declared.metadata["spec"] for declared in fields(cls)}

    def replace_parameters(self, settings: Mapping[str, Any]) -> Self:
        """Return a copy with `settings` applied. Hyphens in their names stand for underscores."""
        return replace(self, **{name.replace("-", "_"): value for name, value in settings.items()})


def declare_parameter(
    default: T, description: str, expected: str, convert: Callable[[Any], T]
) -> T:
    """Declare a dataclass field. `expected` completes the phrase "must be" in error messages."""
    spec = ParameterSpec(description, expected, convert)
    return field(default=default, metadata={"spec": spec})


def declare_integer(
    default: int, description: str, *, minimum: int = 1, maximum: int = 10**9
) -> int:
    convert = partial(_convert_number, int, minimum, maximum)
    return declare_parameter(
        default, description, f"an integer from {minimum} to {maximum:,}", convert
    )


def declare_float(
    default: float, description: str, *, minimum: float = 0, maximum: float = 1e6
) -> float:
    convert = partial(_convert_number, float, minimum, maximum)
    return declare_parameter(
        default, description, f"a number from {minimum:g} to {maximum:g}", convert
    )


def declare_boolean(default: bool, description: str) -> bool:
    def convert_value(value: Any) -> bool:
        return bool(["false", "true", "no", "yes", "off", "on"].index(str(value).lower()) % 2)

    return declare_parameter(default, description, "true or false", convert_value)


def declare_choice(default: str, description: str, *alternatives: str) -> str:
    choices = (default, *alternatives)

    def convert_value(value: Any) -> str:
        return choices[choices.index(str(value).lower())]

    return declare_parameter(default, description, f"one of {format_list(choices)}", convert_value)


def declare_max_iter(default: int) -> int:
    return declare_integer(default, "The maximum number of iterations.")


def declare_tolerance(default: float) -> float:
    return declare_float(
        default, "Stop when the objective per label changes by less; 0 disables this."
    )


def validate_integer(name: str, value: object, minimum: int) -> int:
    """Return the value of the option `name` as an int, or raise if it is below the lower bound."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(
            Option(name), f" must be an integer >= {minimum}, not {format_value(value)}."
        )
    return int(value)


def _convert_number(number_type: Any, minimum: float, maximum: float, value: Any) -> Any:
    import msgspec  # Imported here to keep it out of `consensio --help`.

    if hasattr(value, "item"):  # NumPy scalar
        value = value.item()
    if isinstance(value, str):  # msgspec parses only JSON numbers, so it would reject ".5".
        value = number_type(value)
    return msgspec.convert(value, Annotated[number_type, msgspec.Meta(ge=minimum, le=maximum)])


def validate_level(level: object) -> float:
    """Return the confidence `level` of an interval."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(
            Option("level"), f" must be between 0 and 1, such as 0.9, not {format_value(level)}."
        )
    return float(level)
