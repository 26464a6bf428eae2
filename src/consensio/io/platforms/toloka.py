"""Toloka results: one row per task of each assignment."""

import polars as pl

from consensio.core.options import Options
from consensio.data.column import DictionaryColumn
from consensio.data.source import Source
from consensio.io.platforms import cells, lookup
from consensio.io.platforms.checkboxes import describe_filled_blanks
from consensio.io.platforms.durations import compute_durations, parse_iso_timestamps
from consensio.io.platforms.export import Export, ExportTable
from consensio.io.platforms.hidden_fields import drop_hidden_fields

_DEFAULT_COLUMNS = {
    "rater": "ASSIGNMENT:worker_id",
    "exclusion": "ASSIGNMENT:status",
    "record": "ASSIGNMENT:assignment_id",
}


def _is_match(source: Source) -> bool:
    return bool(lookup.find_by_prefix(source, "OUTPUT:")) and bool(
        lookup.find_by_prefix(source, "INPUT:") or lookup.find_by_prefix(source, "ASSIGNMENT:")
    )


def _read_export(source: Source, options: Options) -> ExportTable:
    time = lookup.find_name(source.header, "ASSIGNMENT:submitted") or "ASSIGNMENT:started"
    defaults = _DEFAULT_COLUMNS | {"time": time}
    roles = lookup.find_roles(source, options, defaults, ("INPUT:", "ASSIGNMENT:"))
    questions = lookup.find_by_prefix(source, "OUTPUT:")
    if options.label is not None:
        answer = lookup.resolve_column(source, options.label, "label", ["OUTPUT:"])
        questions = {answer.split(":", 1)[-1]: answer}
    # Inputs identify a task across pools and downloads. The task id is optional and per pool.
    inputs = sorted(lookup.find_by_prefix(source, "INPUT:").values())
    task = lookup.find_name(source.header, "ASSIGNMENT:task_id")
    keys = [roles["item"]] if "item" in roles else inputs or ([task] if task else [])
    lookup.require_columns(source, EXPORT.title, {"INPUT:*": keys, "OUTPUT:*": questions})
    gold_columns = {
        question: name
        for question in questions
        if (name := lookup.find_name(source.header, f"GOLDEN:{question}"))
    }
    times = lookup.find_all_columns(source, "ASSIGNMENT:started", "ASSIGNMENT:submitted")
    text = cells.read_text(
        source, [*roles.values(), *keys, *questions.values(), *gold_columns.values(), *times]
    )

    match_status = cells.match_keywords("rejected", "skipped", "expired", "active")
    columns = cells.select_roles(text, roles, exclusion=match_status)
    if times:
        columns |= compute_durations(text[times[0]], text[times[1]], parse_iso_timestamps)
    columns["item"] = _join_inputs([text[name] for name in keys])
    columns.setdefault("rater", DictionaryColumn.from_constant(None, len(columns["item"])))
    parts, diagnostics = [], []
    for question, name in questions.items():
        output = text[name]
        is_blank = output.is_null() & ~columns["item"].is_null()
        if _is_checkbox(output, int(is_blank.sum())):
            output = DictionaryColumn(output.to_series().set(pl.Series(is_blank), "false"))
            diagnostics.append(describe_filled_blanks([question], is_blank))
        answers = {"label": cells.parse_json_choices(output)}
        if question in gold_columns:
            answers["gold"] = cells.parse_json_choices(text[gold_columns[question]])
        if options.tags is None and _is_array(answers["label"]):
            answers = {role: cells.split_choices(column, ",") for role, column in answers.items()}
        parts.append(cells.build_question_frame(question, columns | answers))
    table = pl.concat(parts, how="diagonal")
    if "exclusion" in columns and "record" in columns:
        # An active assignment may be complete in a later export, so it gets no record id.
        table = table.with_columns(pl.when(pl.col("exclusion").ne_missing("active")).then("record"))
    visible = drop_hidden_fields(table, options)
    return ExportTable(visible.frame, [*diagnostics, *visible.diagnostics])


def _is_checkbox(output: DictionaryColumn, blank_count: int) -> bool:
    """A checkbox is "false" only if it was selected and cleared, and is otherwise blank."""
    if not blank_count:
        return False
    values = output.values.str.to_lowercase()
    false_count = output.expand_to_rows(values.eq_missing("false")).sum()
    return values.is_in(["true", "false"]).all() and bool(0 < false_count < blank_count)


def _is_array(output: DictionaryColumn) -> bool:
    """Return whether commas separate choices, as opposed to words, digits or JSON values."""
    if output.lists is not None or not output.values.str.contains(",", literal=True).any():
        return False
    values = output.values.drop_nulls().unique()
    is_number = values.str.contains(r"^-?\d+(,\d+|(,\d{3})+)?(\.\d+)?$")
    if is_number.all() or values.str.contains(r",\s|^[\[{]").any():
        return False
    # The choices of an array recur in other combinations.
    choices = values.str.split(",").explode(empty_as_null=True)
    return 2 * choices.is_duplicated().sum() >= len(choices)


def _join_inputs(inputs: list[DictionaryColumn]) -> DictionaryColumn:
    if len(inputs) == 1:
        return inputs[0]
    # Escaped, so that different inputs never join to the same text.
    parts = [
        cells.map_values(column, lambda text: text.str.replace_all(r"[|\\]", r"\$0")).to_series()
        for column in inputs
    ]
    joined = pl.concat_str([pl.lit(part).fill_null("") for part in parts], separator=" | ")
    has_input = pl.any_horizontal(pl.lit(part).is_not_null() for part in parts)
    return DictionaryColumn(pl.select(pl.when(has_input).then(joined)).to_series())


EXPORT: Export = Export("toloka", "Toloka", _is_match, _read_export, has_blank_selections=True)
