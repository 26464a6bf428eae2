"""Rewrite the document and arrays of an earlier format, so that the model predicts the same."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from consensio.persistence.archive import Arrays

Record = dict[str, Any]  # {"record": name, "fields": {...}}

# Format 1 record name -> (format 2 record name, renamed keys).
_FORMAT_1_RENAMES: dict[str, tuple[str, dict[str, str]]] = {
    "families": (
        "near-copy-groups",
        {
            "member": "member_index",
            "overlap": "error_correlation",
            "contested": "contested_group",
            "gold_log_odds": "expert_log_odds",
        },
    ),
    "ruler": ("robust-scaler", {"centre": "center", "usual_size": "mean_log_size"}),
    "panel": (
        "rater-parameters",
        {
            "bias_doubt": "bias_posterior_variance",
            "loading_doubt": "loading_covariance",
            "outlying": "outlier_threshold",
            "usual_noise": "typical_noise",
        },
    ),
    "gold-correction": ("gold-correction", {"shared_variance": "extra_variance"}),
    "numbers": ("numbers", {"ruler": "scaler", "panel": "raters", "plain_limit": "plain_variance"}),
}


class _Format1Migration:
    """Convert one target group's records. `auto` gets fixed weights and neutral new components."""

    def __init__(self, arrays: Arrays, layout: list[str]) -> None:
        self.arrays = arrays
        self.rater_count, self.target_count, self.class_count = (len(arrays[n]) for n in layout)

    def convert_value(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        name, field_names = _FORMAT_1_RENAMES.get(value["record"], (value["record"], {}))
        fields = {field_names.get(k, k): self.convert_value(v) for k, v in value["fields"].items()}
        converters: dict[str, Callable[[dict[str, Any]], Record]] = {
            "ensemble": self._convert_ensemble,
            "pooled": self._convert_pooled,
            "gold-layer": self._convert_gold_layer,
            "numbers": self._convert_numbers,
        }
        return converters[name](fields) if name in converters else _build_record(name, **fields)

    def _convert_ensemble(self, fields: dict[str, Any]) -> Record:
        stored, calibration = fields["members"]["fields"], fields["softening"]["fields"]
        members: list[tuple[Record, float, float]]
        if stored["tables"] is None:
            members = [
                (_build_record("smoothed-votes"), 1, 0),
                (stored["coin"], 1, 1),
                (stored["mace"], 1, 0),
            ]
        else:
            tables = stored["tables"]["fields"]
            members = [(tables["perception"], 1, 0), (stored["coin"], 1, 0), (stored["mace"], 1, 0)]
            members += [(tables["subtypes"], 1.5, 0), (tables["independent"], 0, 1)]
        weight = calibration.pop("average_weight")
        pooling = {"answer_weight": weight, "confidence_weight": weight, **calibration}
        return _build_ensemble(fields["families"], members, pooling, fields["gold"])

    def _convert_pooled(self, fields: dict[str, Any]) -> Record:
        """A "pooled" record averages a one-coin model and the smoothed votes."""
        copies = _build_record(
            "near-copy-groups",
            group=self._add_array(self.rater_count, 0),
            member_index=self._add_array(self.rater_count, -1),
            error_correlation=self._add_array((0, 0), 0.0),
            contested_group=0,
            expert_log_odds=0.0,
        )
        members = [(fields["coin"], 1, 1), (_build_record("smoothed-votes"), 1, 1)]
        pooling = {"answer_weight": 0.0, "confidence_weight": 0.0, "temperature": 1.0}
        balance = self._add_array((self.target_count, self.class_count), 1.0)
        blur_fields = {"blur_weight": 0.0, "balance": balance, "blur": None}
        return _build_ensemble(copies, members, pooling | blur_fields, None)

    def _convert_gold_layer(self, fields: dict[str, Any]) -> Record:
        self.arrays[fields["slopes"]] = np.append(self.arrays[fields["slopes"]], 0.0)
        return _build_record("gold-layer", **fields)

    def _convert_numbers(self, fields: dict[str, Any]) -> Record:
        scaler = fields["scaler"]["fields"]
        scaler["length_growth"] = self._add_array(self.target_count, self.arrays[scaler["growth"]])
        scaler |= self._add_infinite_range("lower_fence", "upper_fence")
        fields["raters"]["fields"]["slope"] = self._add_array(self.rater_count, 1.0)
        fields["raters"]["fields"]["is_uninformative"] = self._add_array(self.rater_count, False)
        bounds = self._add_infinite_range("minimum", "maximum")
        bounds |= self._add_infinite_range("lower", "upper")
        added = {"shared_error_variance": 0.0, "uses_exact_majority": False}
        return _build_record("numbers", **fields, **added, bounds=_build_record("bounds", **bounds))

    def _add_infinite_range(self, lower: str, upper: str) -> dict[str, str]:
        bounds = {lower: -np.inf, upper: np.inf}
        return {key: self._add_array(self.target_count, bound) for key, bound in bounds.items()}

    def _add_array(self, shape: int | tuple[int, int], value: Any) -> str:
        name = f"migrated/{len(self.arrays)}.npy"
        self.arrays[name] = np.full(shape, value)
        return name


def migrate_format_1(document: dict[str, Any], arrays: Arrays) -> None:
    document["splits_votes"] = False
    targets = [*range(len(document["targets"]["values"]))] if document["targets"] else [0]
    document["kinds"] = [
        {"kind": document.pop("kind"), "classes": document.pop("classes"), "targets": targets}
    ]
    for group in document["scales"]:
        group["model"] = _Format1Migration(arrays, group["layout"]).convert_value(group["model"])


def _build_record(name: str, /, **fields: Any) -> Record:
    return {"record": name, "fields": fields}


def _build_ensemble(
    copies: Record,
    members: Sequence[tuple[Record, float, float]],
    pooling: dict[str, Any],
    gold: Record | None,
) -> Record:
    return _build_record(
        "ensemble",
        copies=copies,
        assignment=None,
        members=[
            _build_record(
                "member", model=model, pooled_weight=pooled, independent_weight=independent
            )
            for model, pooled, independent in members
        ],
        pooling=_build_record("pooling", **pooling, uses_median=False),
        gold=gold,
    )
