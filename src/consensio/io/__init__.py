"""Readers that return a `LabelTable`, and writers of result tables."""
