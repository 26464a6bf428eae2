"""Heuristics on column and file names that are not the standard name of a role."""

import re

from consensio.io.inference.roles import GOLD_NAMES, STANDARD_NAMES, normalize_name

_ROW_NUMBER = re.compile(r"|index|idx|row|no\.?|nr\.?|#|unnamed: ?0", re.IGNORECASE)
_GOLD_WORDS = {*GOLD_NAMES, "golden", "true", "correct", "expected", "reference"}
# Any of these words marks a column as derived from the labels.
_DERIVED_WORDS = {
    *_GOLD_WORDS,
    *("majority", "consensus", "final", "adjudicated", "mean", "average", "avg", "median"),
    *("total", "agreement", "agree", "agreed", "agrees"),
    *("disagree", "disagreement", "match", "conflict", "raters", "annotators"),
    *("votes", "confidence", "conf", "certainty", "seconds", "duration", "reviewed", "checked"),
    *("verified", "done", "flag", "flagged"),
}
_ITEM_WORDS = {
    *("text", "sentence", "url", "prompt", "title", "image", "file", "filename", "doc"),
    *("document", "essay", "tweet", "question", "case", "sample", "patient"),
}
_COMMENT_WORDS = {
    *("comment", "comments", "note", "notes", "remark", "remarks", "reason", "feedback"),
    "description",
}
_ANNOTATOR_WORDS = {
    *("rater", "worker", "annotator", "judge", "coder", "reviewer", "labeler", "labeller"),
    *("grader", "evaluator", "assessor"),
}
# The additional words may also describe an item: a person who is rated.
_RATER_WORDS = {*_ANNOTATOR_WORDS, "user", "who", "participant", "respondent", "person"}
# Usually item metadata, although the values may resemble labels. GT and SD may be initials.
_AMBIGUOUS_NAMES = {
    *STANDARD_NAMES["label"],
    *("batch", "group", "split", "fold", "round", "age", "year", "date", "time", "count", "n"),
    *("length", "difficulty", "category", "class", "source", "topic", "type", "language"),
    *("", "sd", "min", "max", "mode", "status", "version"),
}
# Words that accompany "gold" or "truth" in the name of a gold file.
_FILLERS = {
    *("ground", "label", "labels", "answer", "answers", "standard", "set", "data", "key", "v")
}


def split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_row_number(name: str) -> bool:
    return bool(_ROW_NUMBER.fullmatch(name))


def is_id(name: str) -> bool:
    has_suffix = re.search(
        r"(^|[\W_])(id|uid|uuid|no|nr|num|number)$", name, re.IGNORECASE
    ) or name.endswith("Id")
    is_compound = re.search(r"[a-z]ID$", name) or normalize_name(name) in {
        f"{word}id" for word in _ITEM_WORDS | _RATER_WORDS
    }
    return bool(has_suffix or is_compound) or is_row_number(name)


def is_rater_id(name: str) -> bool:
    """Match columns of rater ids, such as `coder` or `user_id`, but not `coder 2`."""
    return _remove_id_suffix(name) in _RATER_WORDS


def is_annotator_id(name: str) -> bool:
    """Match the rater id columns that cannot be item ids: `coder`, but not `user`."""
    return _remove_id_suffix(name) in _ANNOTATOR_WORDS


def _remove_id_suffix(name: str) -> str:
    return re.sub(r"(id|name|no|number)$", "", normalize_name(name))


def is_numbered_rater(name: str) -> bool:
    """Match `annotator1` or `Coder B`."""
    return re.sub(r"(\d+|[a-z])$", "", normalize_name(name)) in _ANNOTATOR_WORDS


def is_rater_type(name: str) -> bool:
    return normalize_name(name) in {
        *_RATER_WORDS,
        "human",
        "expert",
        "crowd",
        "student",
        "model",
        "llm",
    }


def has_gold_word(name: str) -> bool:
    return bool({*split_words(name)} & {*_GOLD_WORDS, "gt"})


def is_gold_name(name: str) -> bool:
    """Match `gold_labels`, but not `anna_gold`."""
    return has_gold_word(name) and {*split_words(name)} <= _GOLD_WORDS | _FILLERS


def is_derived(name: str) -> bool:
    has_prefix = re.match(r"(n|num|is|has)_[a-z]{3}", name)
    return bool(has_prefix or {*split_words(name)} & _DERIVED_WORDS)


def is_text(name: str) -> bool:
    return normalize_name(name) in _ITEM_WORDS | _COMMENT_WORDS


def is_comment(name: str) -> bool:
    return normalize_name(name) in _COMMENT_WORDS


def has_text_word(name: str) -> bool:
    return bool({*split_words(name)} & {*_ITEM_WORDS, *_COMMENT_WORDS, "id"})


def is_non_rater(name: str) -> bool:
    return is_derived(name) or is_text(name) or (bool(name) and is_id(name))


def is_ambiguous(name: str) -> bool:
    return (
        normalize_name(name) in _AMBIGUOUS_NAMES
        or name.endswith("?")
        or has_gold_word(name)
        or is_rater_id(name)
    )
