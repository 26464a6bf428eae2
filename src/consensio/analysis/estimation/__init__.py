"""Shares, means, pass rates and accuracy over many items, by prediction-powered inference."""

from consensio.analysis.estimation.table import compute_estimates

__all__ = ["compute_estimates"]
