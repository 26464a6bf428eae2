"""The agreement statistics, with titles and interpretations for non-specialists."""

from typing import Any

import polars as pl

from consensio.analysis.agreement.statistics import FLEISS_KAPPA, KRIPPENDORFF_ALPHA, RAW_AGREEMENT
from consensio.analysis.agreement.table import build_agreement_table
from consensio.core.kinds import Kind
from consensio.data.dataset import Dataset

# The title and description of each statistic, in display order.
_CAPTIONS = {
    RAW_AGREEMENT: ("Raw agreement", "How often two labels of an item match."),
    KRIPPENDORFF_ALPHA: ("Beyond chance", "Krippendorff's alpha, which discounts lucky matches."),
    "icc_mean": ("Average scores", "Reliability of an item's mean score (intraclass correlation)."),
    "icc": ("Single scores", "Reliability of one rater's score (intraclass correlation)."),
    "gwet_ac1": ("Gwet's AC1", "Beyond chance, and steady when one label dominates."),
    "gwet_ac2": ("Gwet's AC2", "Credits near misses, and is steady when one label dominates."),
    FLEISS_KAPPA: ("Fleiss' kappa", "Beyond chance, counting exact matches only."),
    "cohen_kappa": ("Cohen's kappa", "Beyond chance, between two raters."),
    "cohen_kappa_quadratic": ("Weighted kappa", "Cohen's kappa, with credit for near misses."),
    "cohen_kappa_linear": (
        "Linear kappa",
        "Cohen's kappa, with each grade apart costing the same.",
    ),
    "krippendorff_alpha_ratio": ("Ratio alpha", "Krippendorff's alpha on relative differences."),
    "icc_agreement": ("One of this panel", "Intraclass correlation of one score."),
    "icc_agreement_mean": ("The whole panel", "Intraclass correlation of the mean score."),
    "icc_consistency": ("One of this panel, lean aside", "Forgives scoring high or low."),
    "icc_consistency_mean": ("The whole panel, lean aside", "The same for the mean score."),
}
# The minimum alpha, rating and advice. The first two thresholds are Krippendorff's.
_INTERPRETATIONS = (
    (0.8, "Strong", "One rater's label can be relied on."),
    (0.667, "Fair", "One rater's label is a good first guess."),
    (0.4, "Modest", "Single labels are shaky, so each item needs several."),
    (-float("inf"), "Weak", "Raters see the task differently, or one label dominates."),
)


class AgreementSection:
    def __init__(self, dataset: Dataset) -> None:
        table = build_agreement_table(dataset).fill_nan(None)
        self.alpha_by_target: dict[object, float | None] = {}
        if "target" in table.columns:
            alphas = table.filter(statistic=KRIPPENDORFF_ALPHA).select("target", "value")
            self.alpha_by_target = dict(alphas.iter_rows())
            table = table.filter(pl.col("target").is_null())
        rows = {row["statistic"]: row for row in table.drop_nulls("value").iter_rows(named=True)}
        self.statistics: list[dict[str, Any]] = [
            rows[name] | {"title": title, "description": description}
            for name, (title, description) in _CAPTIONS.items()
            if name in rows
        ]
        self.notes = [note for note in table["note"].unique(maintain_order=True) if note]
        self.rating, self.advice = "Unknown", "Agreement cannot be measured on these labels."
        for row in self.statistics:
            if row["statistic"] == KRIPPENDORFF_ALPHA:
                _, self.rating, self.advice = next(
                    level for level in _INTERPRETATIONS if row["value"] >= level[0]
                )
                # This explains why alpha can exceed the raw agreement.
                if any(group.label_type.kind is not Kind.NOMINAL for group in dataset.groups):
                    row["description"] += " Near misses count in part."
