"""Detection of raters who repeat each other's errors, for every kind of label."""
