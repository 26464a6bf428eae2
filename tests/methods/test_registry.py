from consensio import methods
from consensio.core.kinds import ALL_KINDS, CATEGORICAL_KINDS, CONTINUOUS_KINDS, ORDINAL_KINDS


def test_registry_lists_every_exported_method_by_domain_and_name():
    classes = [value for value in vars(methods).values() if isinstance(value, type)]
    expected = [cls for cls in classes if methods.Method in cls.__mro__[1:]]
    expected.sort(
        key=lambda cls: (
            [ALL_KINDS, CATEGORICAL_KINDS, ORDINAL_KINDS, CONTINUOUS_KINDS].index(
                cls.supported_kinds
            ),
            cls.name,
        )
    )
    assert list(methods.REGISTRY.values()) == expected
