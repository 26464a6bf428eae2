"""`auto` for nominal and ordinal labels."""
