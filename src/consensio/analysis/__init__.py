"""Analyses of a dataset or its consensus: rater quality, agreement and label acquisition."""
