"""Answers of Crowd HTML elements, which both MTurk and SageMaker forms use."""

from collections.abc import Mapping
from typing import Any

from consensio.io.platforms.fields import encode_choices

# The keys of a single-choice and of a multiple-choice classifier.
LABEL_KEYS = ("label", "labels")
RADIO_GROUP_NAME = "choice"  # the question formed by individually named radio buttons


def parse_element(element: Mapping[str, Any]) -> Any:
    """Return a classifier's label, a button group's selection, or a single button's state.

    Other elements, such as bounding boxes, are returned unchanged.
    """
    for key in LABEL_KEYS:
        if key in element:
            return element[key]
    if not element or not all(isinstance(value, bool) for value in element.values()):
        return element
    selected = [button for button, is_selected in element.items() if is_selected]
    return encode_choices(selected) if len(element) > 1 else bool(selected)
