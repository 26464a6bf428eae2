"""Methods for nominal and ordinal labels."""
