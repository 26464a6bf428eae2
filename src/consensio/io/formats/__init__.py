"""One `Source` implementation for each file format and data frame library."""
