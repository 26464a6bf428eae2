"""Methods for continuous labels."""
