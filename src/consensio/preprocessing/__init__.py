"""Conversion of a `LabelTable` to a `Dataset` of integer-coded blocks."""
