"""Rater quality and flags, estimated from the other raters' labels and the gold."""
