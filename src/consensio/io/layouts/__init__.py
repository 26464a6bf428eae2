"""Conversion of each table layout to one row for each label."""
