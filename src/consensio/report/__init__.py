"""The HTML report and the notebook view of a result."""

SUFFIXES = (".html", ".htm")
