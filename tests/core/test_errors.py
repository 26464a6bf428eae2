import pickle

from consensio.core.errors import InputError, build_local_only_error
from consensio.core.messages import Count, Option

PARTS = ("Found ", Count(21, "class"), ". Set ", Option("kind", "ordinal"), " or ", Option("order"))


def test_error_is_value_error_that_renders_keywords():
    error = InputError(*PARTS)
    assert isinstance(error, ValueError)
    assert str(error) == "Found 21 classes. Set kind='ordinal' or `order`"


def test_options_maps_keywords_to_suggested_values():
    assert InputError(*PARTS).options == {"kind": "ordinal", "order": None}
    assert InputError("No option.").options == {}


def test_pickling_preserves_parts_and_their_types():
    restored = pickle.loads(pickle.dumps(InputError(*PARTS)))
    assert type(restored) is InputError
    assert restored.parts == PARTS
    assert list(map(type, restored.parts)) == list(map(type, PARTS))


def test_cluster_error_names_operation_and_model_option():
    error = build_local_only_error("report")
    assert str(error).startswith("report ")
    assert error.options == {"model": None}
