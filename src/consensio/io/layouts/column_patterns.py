"""Expansion of the option `columns`: names, and patterns with `*` and placeholders."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.data.source import Source
from consensio.io.inference import name_hints, roles

_WILDCARD = re.compile(r"(\*|\{\w+\})")


class LabelColumn(NamedTuple):
    position: int
    name: str  # the rater, item or class that the column stands for
    question: str | None = None
    is_explicit: bool = False  # listed by name, not matched by a pattern or inferred


def select_columns(
    source: Source, entries: Sequence[str], role: str, excluded: Collection[int]
) -> tuple[list[LabelColumn], list[int]]:
    """Return the columns that `entries` select, and the positions of the rejected matches.

    `role` is the placeholder for a column's name. No pattern matches an `excluded` position.
    """
    selected: dict[int, LabelColumn] = {}
    rejected: list[int] = []
    for entry in map(str, entries):
        if entry in source.header or not _WILDCARD.search(entry):
            position = roles.find_column(source, entry, "columns")
            selected[position] = LabelColumn(position, source.header[position], is_explicit=True)
            continue
        matches = _match_header(source, entry, role, excluded)
        accepted = _filter_matches(source, matches, role) or matches
        rejected += [column.position for column in matches if column not in accepted]
        selected |= {c.position: c for c in accepted if c.position not in selected}
    if len({column.question is None for column in selected.values()}) > 1:
        raise InputError("Either all entries of ", Option("columns"), " or none need {question}.")
    return [*selected.values()], [position for position in rejected if position not in selected]


def _match_header(
    source: Source, pattern: str, role: str, excluded: Collection[int]
) -> list[LabelColumn]:
    tokens = [token for token in _WILDCARD.split(re.sub(r"\*+", "*", pattern)) if token]
    placeholders = [token for token in tokens if token != "*" and _WILDCARD.fullmatch(token)]
    if Counter(placeholders) - Counter([f"{{{role}}}", "{question}"]):
        raise InputError(
            f"The pattern {format_value(pattern)} in ",
            Option("columns"),
            f" may contain only *, one {{{role}}} and one {{question}} in this layout.",
        )
    candidates = [
        options
        for position in source.list_scalar_positions()
        if position not in excluded
        and (options := _list_parses(position, source.header[position], tokens, role))
    ]
    if not candidates:
        raise InputError(
            f"No column of {source.name} matches {format_value(pattern)} (",
            Option("columns"),
            f"). Its columns are {format_list(source.header, 40)}.",
        )
    names = Counter(name for parses in candidates for name in {c.name for c in parses})
    questions = Counter(name for parses in candidates for name in {c.question for c in parses})
    # `gpt_4_word_order` splits in three ways. Select the parts that most other columns share.
    return [
        max(parses, key=lambda column: sorted([names[column.name], questions[column.question]]))
        for parses in candidates
    ]


def _list_parses(position: int, text: str, tokens: Sequence[str], role: str) -> list[LabelColumn]:
    parses = []
    for spans in _match_tokens(text, tokens, 0):
        name, question = text, None
        if span := spans.get("{question}"):
            name, question = (text[: span.start] + text[span.stop :]).strip(" _-."), text[span]
        if span := spans.get(f"{{{role}}}"):
            name = text[span]
        parses.append(LabelColumn(position, name.strip(), question and question.strip()))
        if not spans:
            break
    return parses


def _match_tokens(text: str, tokens: Sequence[str], start: int) -> Iterator[dict[str, slice]]:
    """Yield the span of each placeholder, for every way that `tokens` match `text[start:]`."""
    if not tokens:
        if start == len(text):
            yield {}
    elif not _WILDCARD.fullmatch(token := tokens[0]):
        if text[start : start + len(token)].casefold() == token.casefold():
            yield from _match_tokens(text, tokens[1:], start + len(token))
    else:
        for end in range(start + (token != "*"), len(text) + 1):
            for spans in _match_tokens(text, tokens[1:], end):
                yield spans if token == "*" else {token: slice(start, end), **spans}


def _filter_matches(source: Source, matches: list[LabelColumn], role: str) -> list[LabelColumn]:
    """Remove accidental matches, such as `label_gold`, `item_id` or `ann_comment`."""
    if role == "rater":
        matches = [
            column
            for column in matches
            if not name_hints.is_non_rater(column.name)
            and not name_hints.is_text(column.question or "")
            and (column.question is None or not name_hints.is_id(source.header[column.position]))
        ]
    questions = Counter(column.question for column in matches)
    names = {column.name for column in matches if questions[column.question] > 1}
    return [column for column in matches if column.name in names or not names]
