"""Select items for review by a person."""

from consensio.analysis.review.queue import build_review_queue, list_target_classes
from consensio.analysis.review.sampling import draw_sample

__all__ = ["build_review_queue", "draw_sample", "list_target_classes"]
