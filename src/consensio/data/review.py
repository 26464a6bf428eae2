"""The columns of a review file, and the roles that they have in a table of known answers."""

DECISION_COLUMN = "decision"  # As a role, it is null in the rows of files without decisions.
PROBABILITY_COLUMN = "sample_probability"
SAMPLE_ROLE = "sample"  # null in the rows of files without a `PROBABILITY_COLUMN`
