"""Score methods against a truth."""
