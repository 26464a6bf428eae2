"""Containers for labels: dictionary-encoded tables, codebooks and datasets."""
