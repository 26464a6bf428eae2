"""Encoded comparisons, with the ids and metadata that a ranking needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.data.frame_library import FrameLibrary
from consensio.methods.pairwise.comparisons import Comparisons


@dataclass(frozen=True, eq=False)
class ComparisonDataset:
    comparisons: Comparisons
    candidates: pl.Series  # the sorted id of each code
    raters: pl.Series | None  # None without raters; a null id stands for all anonymous rows
    control_scales: Mapping[str, float]  # the divisor of each column of `comparisons.controls`
    name: str
    paths: list[Path]  # input files, which outputs must not overwrite
    library: FrameLibrary  # with the dtypes of the roles "candidate" and "rater"
    diagnostics: Sequence[Diagnostic]
