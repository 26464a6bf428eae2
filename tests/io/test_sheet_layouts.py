"""Vote counts, raters in rows, column patterns, composite keys, and derived rows and columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from consensio import InputError
from consensio.core.options import Options
from consensio.io.inputs import read_labels
from tests.io.diagnostics import assert_input_error, get_diagnostic_text
from tests.io.test_layouts import IDS, PETS, RATERS, aggregate_majority, format_csv

COUNTS = (
    "item,cat,dog,bird\n1,5,0,0\n2,0,5,0\n3,0,0,5\n4,4,1,0\n5,0,4,1\n6,5,0,0\n7,0,1,4\n8,0,5,0\n"
)
RATER_ROWS = (
    "coder,t1,t2,t3,t4,t5,t6\nann,pos,neg,pos,neg,pos,neg\n"
    "bob,pos,neg,pos,neg,pos,neg\ncyd,pos,neg,pos,neg,pos,pos\n"
)
NAMES = ["ann", "bob", "cyd", "dee", "eve", "fay"]
TIMES = {"Zeit": [f"2025/01/0{day} 10:00:00" for day in range(1, 7)]}
ANSWERS = {
    f"How natural is clip {number}?": [*labels]
    for number, labels in enumerate(["112111", "555455", "232222", "444543"], 1)
}


def read_table(data, **options):
    return read_labels(data, Options(**options))


def list_values(table, role):
    return table[role].to_series().unique(maintain_order=True).to_list()


def get_suggested_options(data, **options):
    with pytest.raises(InputError) as raised:
        read_table(data, **options)
    return options | {name: value for name, value in raised.value.options.items() if value}


def simulate_grades(item_count=40, rater_count=3, seed=0):
    rng = np.random.default_rng(seed)
    noise = rng.choice([-1, 0, 1], (item_count, rater_count), p=[0.15, 0.7, 0.15])
    return np.clip(rng.integers(1, 6, (item_count, 1)) + noise, 1, 5)


def build_sheet(grades):
    return pd.DataFrame(grades, columns=NAMES[: grades.shape[1]])


def test_vote_counts_are_detected_and_read(write):
    path = write(COUNTS)
    result = aggregate_majority(path, **get_suggested_options(path))
    assert len(result.raters) == 0
    assert result.items["label"].to_list() == [
        "cat",
        "dog",
        "bird",
        "cat",
        "dog",
        "cat",
        "bird",
        "dog",
    ]
    assert len(read_table(path, format="counts")) == 40
    assert list_values(read_table(path, format="wide"), "rater") == ["cat", "dog", "bird"]


@pytest.mark.parametrize("names", [["yes", "no"], ["n_cat", "n_dog", "n_emu"], [*"12345"]])
@pytest.mark.parametrize("has_total", [False, True])
def test_vote_counts_with_varying_totals_are_detected(names, has_total):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(rng.integers(3, 10, 40), rng.dirichlet([0.2] * len(names), 40))
    frame = pd.DataFrame(counts, columns=names)
    frame.insert(0, "image", [f"{index}.png" for index in range(40)])
    frame = frame.assign(Summe=counts.sum(axis=1)) if has_total else frame
    table = read_table(frame, **get_suggested_options(frame))
    assert (len(table), table.has_raters) == (counts.sum(), False)
    assert [*map(str, list_values(table, "label"))] == names


@pytest.mark.parametrize("count", ["1e300", "99999999999", "-1", "0.5", "inf", "many"])
def test_invalid_vote_count_raises(count, write):
    with assert_input_error(columns=None):
        read_table(write(f"item,a,b\n1,{count},1\n2,1,\n3,2,2\n"), format="counts")


def test_item_attribute_is_not_a_vote_count(write):
    frame = pl.read_csv(write(COUNTS)).with_columns(year=2020 + pl.col("item"))
    assert len(read_table(frame, **get_suggested_options(frame, format="counts"))) == 40


def test_label_placeholder_names_the_class(write):
    path = write("id,votes_cat,votes_dog,year\na,2,,2020\nb,1,3,2021\n")
    result = aggregate_majority(path, format="counts", columns="votes_{label}")
    assert result.items["item", "label"].rows() == [("a", "cat"), ("b", "dog")]


@pytest.mark.parametrize("name", ["coder", "Kodierer", "user", ""])
def test_rater_rows_are_detected(name, write):
    path = write(RATER_ROWS.replace("coder", name))
    table = read_table(path, **({} if name == "coder" else get_suggested_options(path)))
    assert (list_values(table, "rater"), len(list_values(table, "item"))) == (NAMES[:3], 6)


@pytest.mark.parametrize("names", [{"Your name": NAMES}, {}])
def test_form_metadata_is_not_read_as_items(names, write):
    emails = {"Adresse": [f"{name}@example.org" for name in NAMES]}
    path = write(format_csv(TIMES, emails, names, ANSWERS, {"Comments": ["ok", *[""] * 5]}))
    for data in path, pd.read_csv(path):
        result = aggregate_majority(data, **get_suggested_options(data))
        assert list(result.items["label"]) == [1, 5, 2, 4]
        assert len(result.raters) == 6
        assert (list(result.raters["rater"]) == NAMES) == bool(names)


def test_rater_attribute_in_form_raises(write):
    path = write(format_csv(TIMES, {"Semester": [1, 2, 2, 3, 1, 4]}, ANSWERS))
    table = read_table(path, **get_suggested_options(path, format="rater-rows"))
    assert list_values(table, "item") == [*ANSWERS]
    table = read_table(path, format="rater-rows", columns="*clip {item}?")
    assert list_values(table, "item") == [*"1234"]


def test_consensus_row_raises(write):
    grades = simulate_grades(80)
    frame = build_sheet(grades).assign(Konsens=np.median(grades, axis=1).astype(int))
    path = write(frame.T.add_prefix("t").to_csv(index_label="coder"))
    assert get_suggested_options(path) == {"exclude_rater": ["Konsens"]}
    assert len(aggregate_majority(path, exclude_rater="").raters) == 4


@pytest.mark.parametrize(
    "compute",
    [
        lambda frame: frame.mean(axis=1).round(2),
        lambda frame: frame.sum(axis=1),
        lambda frame: frame.std(axis=1).round(1),
        lambda frame: 4 - frame.nunique(axis=1),
        lambda frame: frame.nunique(axis=1).eq(1).map({True: "ja", False: "nein"}),
    ],
)
def test_computed_column_is_skipped(compute):
    frame = build_sheet(simulate_grades())
    table = read_table(frame.assign(Wert=compute(frame)))
    assert list_values(table, "rater") == NAMES[:3]
    assert "derived-column" in [diagnostic.code for diagnostic in table.diagnostics]


@pytest.mark.parametrize("is_text", [False, True])
def test_consensus_column_raises(is_text):
    grades = simulate_grades()
    frame = build_sheet(grades).assign(Konsens=np.median(grades, axis=1).astype(int))
    frame = frame.map(lambda grade: "abcde"[grade - 1]) if is_text else frame
    assert list_values(read_table(frame, **get_suggested_options(frame)), "rater") == NAMES[:3]
    assert len(list_values(read_table(frame, columns=[*frame]), "rater")) == 4


def test_accurate_rater_on_small_sheet_is_retained(write):
    path = write(format_csv({"id": IDS}, RATERS, {"dee": [*"121332132213"]}))
    assert len(list_values(read_table(path), "rater")) == 4
    path = write("id,a,b,c,d\np,x,x,y,x\nq,y,x,y,y\nr,y,x,x,x\ns,y,y,y,y\nt,x,x,x,x\nu,y,y,y,y\n")
    result = aggregate_majority(path)
    assert len(result.raters) == 4
    assert get_diagnostic_text(result, "consensus-column")


@pytest.mark.parametrize("seed", range(12))
def test_ordinary_sheet_is_read_completely(seed):
    grades = simulate_grades([8, 25, 100][seed % 3], 3 + seed % 4, seed)
    assert len(read_table(build_sheet(grades) - 1)) == grades.size


@pytest.mark.parametrize("statistics", [["mean"], ["sum"], ["mean", "std", "median"]])
@pytest.mark.parametrize("has_ids", [False, True])
def test_derived_rows_are_skipped(statistics, has_ids, write):
    frame = build_sheet(simulate_grades())
    footer = frame.agg(statistics).round(2).rename(lambda name: f"Zeile-{name}-1")
    frame = pd.concat([frame.rename(lambda index: f"q{index}"), footer])
    for data in frame, write(frame.to_csv(index=has_ids)):
        assert len(read_table(data)) == 120


def test_numbered_rater_and_question_columns_are_inferred(write):
    path = write(
        "id,text,annotator1_tone,annotator1_spam,annotator2_tone,annotator2_spam\n"
        "1,text 1,1,0,1,0\n2,text 2,0,1,0,1\n3,text 3,1,1,1,0\n4,text 4,0,0,0,0\n"
    )
    table = read_table(path)
    assert (len(table), list_values(table, "target")) == (16, ["tone", "spam"])
    assert list_values(table, "rater") == ["annotator1", "annotator2"]


@pytest.mark.parametrize("pattern", ["{rater}_{question}", "{question}_{rater}"])
def test_suggested_pattern_separates_raters_from_questions(pattern, write):
    columns = {
        pattern.format(rater=rater, question=question): labels[name]
        for rater, name in (("gpt_4", "ann"), ("bob", "bob"), ("cyd", "cyd"))
        for question, labels in (("word_order", RATERS), ("pet", PETS))
    }
    path = write(format_csv({"item_id": IDS, "source_text": IDS}, columns))
    assert get_suggested_options(path) == {"columns": [pattern]}
    table = read_table(path, columns=pattern)
    assert list_values(table, "rater") == ["gpt_4", "bob", "cyd"]
    assert list_values(table, "target") == ["word_order", "pet"]


def test_wildcard_selects_columns(write):
    columns = {f"label_{name}": labels for name, labels in PETS.items()}
    path = write(format_csv({"id": IDS, "other": IDS}, columns, {"label_gold": PETS["ann"]}))
    assert list_values(read_table(path, columns="label_*"), "rater") == [*columns]
    assert list_values(read_table(path, columns="label_{rater}"), "rater") == [*PETS]
    for pattern in "vote_*", "label_{name}":
        with assert_input_error(columns=None):
            read_table(path, columns=pattern)


def test_composite_keys_and_row_ids(write):
    keys = {"doc": [1] * 6 + [2] * 6, "model": [*"aaabbb"] * 2, "aspect": [*"xyz"] * 4}
    path = write(format_csv(keys, PETS))
    for data in path, pd.read_csv(path):
        table = read_table(data, item="doc,model", target="aspect")
        assert list_values(table, "item") == ["1/a", "1/b", "2/a", "2/b"]
        assert [*table.item_metadata] == table.key_names["item"] == ["doc", "model"]
        table = read_table(data, item="doc", target="model,aspect")
        assert table.target_metadata.row(0) == ("a", "x", "a/x")
        assert len(aggregate_majority(data, item="doc", target="model,aspect").items) == 12
    table = read_table(write(format_csv({"item": ["q"] * 12}, PETS)), item="@row")
    assert (list_values(table, "item"), len(table)) == ([*range(1, 13)], 36)
