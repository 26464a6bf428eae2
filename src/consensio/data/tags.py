"""The columns of `InputMetadata.target_metadata` that describe multiple-choice targets."""

QUESTION_COLUMN = "@question"  # null for the tags of an input without questions
TAG_COLUMN = "@tag"  # null for a target that is not a tag
