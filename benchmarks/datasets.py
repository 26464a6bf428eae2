"""Load label sets: directories that contain labels.csv, truth.csv and about.json."""

import json
from dataclasses import dataclass
from pathlib import Path

import polars as pl


@dataclass(frozen=True)
class LabelSet:
    name: str
    kind: str
    labels: pl.DataFrame
    truth: pl.DataFrame

    @property
    def n_classes(self):
        return self.labels["label"].n_unique()

    @property
    def keys(self):
        return [column for column in ("item", "target") if column in self.labels.columns]


def load_label_set(directory):
    directory = Path(directory)
    kind = json.loads((directory / "about.json").read_text())["kind"].replace("binary", "nominal")
    labels, truth = (
        pl.read_csv(directory / name, infer_schema_length=None)
        for name in ("labels.csv", "truth.csv")
    )
    return LabelSet(directory.name, kind, labels, truth)


def load_label_sets(root):
    return [load_label_set(path.parent) for path in sorted(Path(root).glob("*/truth.csv"))]
