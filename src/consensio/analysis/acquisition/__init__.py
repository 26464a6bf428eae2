"""Allocate a budget of additional labels to units and raters."""

from consensio.analysis.acquisition.plan import plan_labels

__all__ = ["plan_labels"]
