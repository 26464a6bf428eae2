"""Raters as the reference: their consensus, and the alternative annotator test of the others."""
