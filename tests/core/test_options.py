from dataclasses import fields, replace

import numpy as np
import pytest

from consensio.core.errors import InputError
from consensio.core.kinds import Kind
from consensio.core.options import OPTION_SPECS, InputOptions, InputOptionsWithoutKind, Options

FIELDS = [field for field in fields(Options) if not field.name.endswith("_by_question")]


def test_typed_dicts_and_dataclass_declare_same_names():
    names = {field.name for field in FIELDS}
    assert InputOptions.__annotations__.keys() == InputOptions.__optional_keys__ == names
    assert InputOptionsWithoutKind.__annotations__.keys() == names - {"kind"}


def test_kind_choices_match_enum():
    assert OPTION_SPECS["kind"].choices == tuple(Kind)


@pytest.mark.parametrize("field", FIELDS, ids=lambda field: field.name)
def test_annotation_agrees_with_help_and_normalized_type(field):
    spec = OPTION_SPECS[field.name]
    assert spec.help.metavar or spec.choices
    if field.name not in ("item", "target", "items", "kind"):  # These have their own parsers.
        assert spec.is_list == ("," in spec.help.metavar) == (field.type != str | None)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("kind", "Ordinal", "ordinal"),
        ("kind", Kind.NOMINAL, "nominal"),
        ("sheet", 2, "2"),
        ("tags", ",", ","),
        ("order", 'low, "mid, high",\ntop', ("low", "mid, high", "top")),
        ("order", np.arange(2), (0, 1)),
        ("exclude_rater", 7, (7,)),
        ("missing", "", ()),
        ("keep", None, None),
    ],
)
def test_normalization_is_idempotent(name, value, expected):
    options = Options.from_keywords({name: value})
    assert repr(getattr(options, name)) == repr(expected)
    assert replace(options) == options


@pytest.mark.parametrize("name", ["kind", "repeats", "case", "format", "decimal"])
def test_invalid_choice_raises(name):
    with pytest.raises(InputError, match="not 'other'") as error_info:
        Options.from_keywords({name: "other"})
    assert error_info.value.options == {name: None}


def test_unknown_keyword_raises_with_suggestion():
    with pytest.raises(InputError, match=r"'rator'.*'rater'"):
        Options.from_keywords({"rator": "x"})
