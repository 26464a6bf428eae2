"""Inference of the header, the footer and the column roles of a table."""
