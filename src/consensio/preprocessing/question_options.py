"""Resolve the options `kind` and `order` for each question."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_suggestion, format_value
from consensio.core.kinds import Kind
from consensio.core.messages import Option, Part
from consensio.core.options import Options
from consensio.data.column import cast_to_text


def resolve_question_options(
    options: Options, questions: Sequence[str], labels: pl.Series
) -> Options:
    """Parse an `order` that names questions, and validate all names against `questions`."""
    if orders := _parse_orders(options.order or (), questions, labels):
        options = replace(options, order=None, order_by_question=orders)
    for option, names in ("kind", options.kind_by_question), ("order", options.order_by_question):
        for name in names:
            if name not in questions:
                known = f"The questions are {format_list(questions, 40)}."
                raise InputError(
                    f"There is no question {format_value(name)} (",
                    Option(option),
                    f"). {known if questions else 'Give the value without a name.'}",
                    format_suggestion(name, questions),
                )
    return options


def select_question_options(options: Options, question: str) -> Options:
    """Return `options` with the plain `kind` and `order` that apply to `question`."""
    kind, order = options.kind_by_question.get(question), options.order_by_question.get(question)
    if kind is None and order is None:
        kind, order = options.kind, options.order
    elif kind == Kind.ORDINAL:
        order = order or options.order
    return replace(options, kind=kind, order=order, kind_by_question={}, order_by_question={})


def qualify_parts(parts: Sequence[Part], questions: Sequence[object]) -> list[Part]:
    """Restrict the advice about `kind` in a message to `questions`."""
    return [
        Option(part.name, dict.fromkeys(map(str, questions), part.value))
        if isinstance(part, Option) and part.name == "kind" and isinstance(part.value, str)
        else part
        for part in parts
    ]


@contextmanager
def qualify_errors(questions: Sequence[str]) -> Iterator[None]:
    """Name `questions`, if there are any, in an `InputError` and in its advice."""
    try:
        yield
    except InputError as error:
        if not questions:
            raise
        parts = qualify_parts(error.parts, questions)
        for name, example in ("kind", "KIND"), ("order", "LOW,...,HIGH"):
            if Option(name) in parts:
                parts.append(f" For one question, its value is {questions[0]}={example}.")
        raise InputError(f"For {format_list(questions)}: ", *parts) from None


def _parse_orders(
    entries: Sequence[object], questions: Sequence[str], labels: pl.Series
) -> dict[str, list[object]]:
    """Parse ("a=low", "high", "b=bad", "good"). Return {} if `entries` are plain classes."""
    if not questions or not entries or "=" not in str(entries[0]):
        return {}
    spellings = cast_to_text(labels).str.strip_chars().str.to_lowercase()
    orders: dict[str, list[object]] = {}
    for entry in map(str, entries):
        name = max((q for q in questions if entry.startswith(f"{q}=")), key=len, default=None)
        prefix, _, value = entry.partition("=")
        if entry.lower() in spellings:
            name = None
        elif name is not None:
            value = entry[len(name) + 1 :]
        elif prefix.strip() in questions or (
            value.strip().lower() in spellings and prefix[-1:].isalnum()  # a misspelled question
        ):
            name = prefix.strip()
        if name is not None:
            classes = orders.setdefault(name, [])
            classes.append(value.strip())
        elif orders:
            classes.append(entry)
        else:
            return {}
    return orders
