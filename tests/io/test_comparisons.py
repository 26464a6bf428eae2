"""Reading of comparisons and rankings."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from consensio.core.errors import InputError
from consensio.core.rank_options import RankOptions
from consensio.io.comparisons import read_comparisons, read_pairs
from consensio.io.comparisons.rankings import MAX_RANKING_LENGTH

SIDES = {"left": ["x", "y", "z"], "right": ["y", "z", "x"]}
ARENA = {"model_a": SIDES["left"], "model_b": SIDES["right"]}
EXPECTED = [("x", "y", 1), ("y", "z", -1), ("z", "x", 0)]
RANKED = [("x", "y", 1), ("x", "z", 1), ("y", "z", 0), ("z", "x", 1)]


def read_dataset(data, **keywords):
    data = pl.DataFrame(data) if isinstance(data, dict) else data
    return read_comparisons(data, RankOptions.from_keywords(keywords))


def list_rows(dataset):
    data, ids = dataset.comparisons, dataset.candidates
    return list(zip(ids[data.left], ids[data.right], data.outcome.tolist(), strict=True))


def count_diagnostics(dataset):
    return {diagnostic.code: diagnostic.count for diagnostic in dataset.diagnostics}


@pytest.fixture(params=["polars", "pandas", "csv", "jsonl"])
def convert_table(request, tmp_path):
    def convert_columns(columns):
        frame, path = pl.DataFrame(columns), tmp_path / f"votes.{request.param}"
        if request.param in ("polars", "pandas"):
            return frame if request.param == "polars" else frame.to_pandas()
        getattr(frame, "write_" + request.param.replace("jsonl", "ndjson"))(path)
        return path

    return convert_columns


@pytest.mark.parametrize(
    "columns",
    [
        SIDES | {"winner": ["left", " Right ", "TIE"]},
        ARENA | {"winner": ["model_a", "model_b", "tie (bothbad)"]},
        ARENA | {"winner": ["Model A", "model-b", "both_bad"]},
        SIDES | {"verdict": ["A", "b", "draw"]},
        SIDES | {"winner": ["1", "2", "tie"]},
        SIDES | {"preference": [1.0, 2.0, 1.5]},
        SIDES | {"winner": ["x", "Z ", "tie"]},
        SIDES | {"worker": ["u", "u", "v"], "label": ["x", "z", "tie"]},
        {"a1": SIDES["left"], "a2": SIDES["right"], "label": ["a1", "a2", "equal"]},
        ARENA | {"winner_model_a": [1, 0, 0], "winner_model_b": [0, 1, 0], "winner_tie": [0, 0, 1]},
        SIDES | {"left_wins": [True, False, False], "tie": [False, False, True]},
    ],
)
def test_pair_layouts(columns, convert_table):
    dataset = read_dataset(convert_table(columns))
    assert list_rows(dataset) == EXPECTED
    assert dataset.comparisons.has_sides
    assert not dataset.diagnostics


@pytest.mark.parametrize(
    ("names", "keywords"),
    [
        (("chosen", "rejected"), {}),
        (("winner", "loser"), {}),
        (("good", "bad"), {"winner": "good", "loser": "bad"}),
    ],
)
def test_chosen_columns_have_no_sides(names, keywords):
    dataset = read_dataset(dict(zip(names, SIDES.values(), strict=True)), **keywords)
    assert list_rows(dataset) == [(left, right, 1) for left, right, _ in EXPECTED]
    assert not dataset.comparisons.has_sides
    assert dataset.raters is None


@pytest.mark.parametrize(
    ("left", "right", "winner"),
    [
        (["x", "y"], ["y", "z"], [1, 0]),
        (["x", "y"], ["y", "z"], [1, 1]),
        (["x", "y"], ["y", "z"], [True, False]),
        (["x", "y", "z"], ["y", "z", "x"], [0, 1, 2]),
        (["x", "y", "z"], ["y", "z", "x"], [-1, 0, 1]),
        ([0, 1], [1, 0], [0, 1]),
        ([1, 2, 2], [2, 1, 1], [2, 1, 2]),
        (["A", "B"], ["B", "A"], ["A", "A"]),
    ],
)
def test_ambiguous_verdicts_name_a_working_option(left, right, winner):
    columns = {"left": left, "right": right, "winner": winner}
    with pytest.raises(InputError, match="ambiguous") as error:
        read_dataset(columns)
    suggestions = [part.value for part in error.value.parts if not isinstance(part, str)]
    assert all(suggestions)
    for verdicts in suggestions:
        assert len(list_rows(read_dataset(columns, verdicts=verdicts))) == len(winner)


@pytest.mark.parametrize(
    ("winner", "keywords", "expected"),
    [
        ([1, 3, 3], {}, [1, -1, 1]),
        ([1, 2, 2], {}, [1, -1, -1]),
        ([1, 0, 2], {"verdicts": [0, 1, 2]}, [-1, 1, 0]),
    ],
)
def test_values_prove_numbered_verdicts(winner, keywords, expected, convert_table):
    data = convert_table({"left": [1, 2, 3], "right": [2, 3, 1], "winner": winner})
    assert read_dataset(data, **keywords).comparisons.outcome.tolist() == expected


def test_candidates_named_like_verdicts():
    columns = {"left": ["NA", "x", "X"], "right": ["x", "tie", "x"], "winner": ["NA", "tie", "x"]}
    assert read_dataset(columns).comparisons.outcome.tolist() == [1, -1, -1]


def test_similar_candidates_are_reported():
    dataset = read_dataset({"chosen": ["gpt 4", "GPT\u00a04"], "rejected": ["x", "x"]})
    assert len(dataset.candidates) == 3
    assert "similar-candidates" in count_diagnostics(dataset)


def test_blank_verdicts_are_counted(convert_table):
    dataset = read_dataset(convert_table(SIDES | {"winner": ["left", None, " "]}))
    assert list_rows(dataset) == EXPECTED[:1]
    assert count_diagnostics(dataset) == {"missing-verdicts": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("left,right,winner\nx,y,\ny,y,left", "row 3 compares 'y' with itself"),
        ("left,right,winner\nx,y,x\ny,z,x", "row 3 has the winner 'x', which is neither"),
        ("left,right,winner\na,b,a\nb,c,a", "row 3 has the winner 'a', which is neither"),
        ("left,right,winner\n5,6,5\n6,7,1", "row 3 has the winner '1'"),
        ("left,right,winner\nx,y,left\ny,z,lfet", "row 3 has the winner 'lfet'"),
        ("left,right,winner\nx,y,1\ny,z,2\nx,z,7", "row 4 has the winner '7'"),
        ("left,right,winner\nx,y,left\n,z,left", "row 3 has a blank candidate"),
        ("left,right,winner\nx,y,", "no comparisons"),
        ("left,right,winner\n", "no comparisons"),
        ("chosen,rejected\n", "no comparisons"),
        ("rater,candidate,rank\n", "no comparisons"),
        ("a,b,winner_a,winner_b\nx,y,1,1", "row 2 sets each of"),
        ("rater,candidate,rank\nu,x,1\nu,x,2", "row 3 repeats 'x'"),
        ("rater,candidate,rank\nu,x,1\nu,y,best", "row 3 has 'best'"),
        ("rater,candidate,rank\nu,x,1\nu,y,-1", "row 3 has the rank -1"),
        ("candidate,rank\nx,1\ny,2", "identifies a ranking"),
        ("rank1,rank2\nx,y\nx,x", "row 3 repeats 'x'"),
        ("rank1,rank2,rank3\n2,3,1", "ambiguous"),
        ("x,y,z\n5,4,4\n1,2,3", "no recognized"),
        ("item,rater,label\n1,u,yes", "no recognized"),
    ],
)
def test_invalid_input(text, message, tmp_path):
    (path := tmp_path / "votes.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_dataset(path)


def test_sides_must_not_contradict_column_names():
    with pytest.raises(InputError, match="left='model_a'"):
        read_dataset(ARENA | {"winner": ["a", "b", "a"]}, left="model_b", right="model_a")


def test_fastchat_games_swap_sides(tmp_path):
    record = {"question_id": 81, "model_1": "x", "model_2": "y", "length": 2}
    records = [
        record | {"judge": ["gpt-4", prompt], "turn": turn, "g1_winner": g1, "g2_winner": g2}
        for prompt, turn, g1, g2 in [
            ("pair-v2", 1, "model_1", "model_1"),
            ("pair-v2-multi-turn", 2, "error", "tie"),
        ]
    ]
    (path := tmp_path / "pair.jsonl").write_text("\n".join(map(json.dumps, records)))
    dataset = read_dataset(path, control="length")
    assert list_rows(dataset) == [("x", "y", 1), ("y", "x", -1), ("y", "x", 0)]
    assert dataset.comparisons.controls.ravel().tolist() == [1, -1, -1]
    assert dataset.raters.to_list() == ["gpt-4"]
    assert dataset.comparisons.item.tolist() == [0, 0, 1]
    assert count_diagnostics(dataset) == {"failed-judgments": 1}


@pytest.mark.parametrize(
    "columns",
    [
        {"ballot": [1, 1, 1, 2, 2], "candidate": [*"zyxxz"], "rank": [2, 2, 1, 2, 1]},
        {"rater": [*"uuuuu"], "item": [*"pppqq"], "model": [*"xyzzx"], "rank": [1, 2, 2, 1, 2]},
        {"rater": [*"uuuvv"], "item": [*"xyzzx"], "rank": ["1st", "2nd", "2nd", "1", "2"]},
        {"voter": ["u", "v"], "x": [1, 2], "y": [2, None], "z": [2, 1]},
        {"system1Id": [*"xx"], "system2Id": [*"yy"], "system3Id": [*"zz"]}
        | {"system1rank": [1, 5], "system2rank": [3, -1], "system3rank": [3, 2]},
    ],
)
def test_ranking_layouts(columns, convert_table):
    dataset = read_dataset(convert_table(columns))
    assert list_rows(dataset) == RANKED
    assert dataset.comparisons.weight.tolist() == [0.75, 0.75, 0.75, 1]
    assert dataset.comparisons.item.tolist() == [0, 0, 0, 1]
    assert not dataset.comparisons.has_sides


def test_candidates_under_rank_columns(convert_table):
    dataset = read_dataset(convert_table({"2nd choice": ["y", None], "first choice": ["x", "z"]}))
    assert list_rows(dataset) == [("x", "y", 1)]
    assert count_diagnostics(dataset) == {"single-candidate-rankings": 1}


def test_format_resolves_numeric_matrix():
    matrix = np.array([[2, 0, 1]])
    assert list_rows(read_dataset(matrix, format="candidate-cells"))[0] == (2, 0, 1)
    assert list_rows(read_dataset(matrix, format="rank-cells"))[0] == ("1", "2", 1)


def test_ranking_length_limit():
    ranks = range(MAX_RANKING_LENGTH + 1)
    with pytest.raises(InputError, match=f"the limit is {MAX_RANKING_LENGTH}"):
        read_dataset({"ballot": [1] * len(ranks), "candidate": ranks, "rank": ranks})


@pytest.mark.parametrize(
    "columns",
    [
        {"length": [2, -2, 2]},
        {"length_a": [3, 1, 4], "length_b": [1, 3, 2]},
        {"left_length": [3, 1, 4], "right_length": [1, 3, 2]},
    ],
)
def test_controls_are_scaled_differences(columns, convert_table):
    dataset = read_dataset(convert_table(SIDES | {"winner": [*"xzx"]} | columns), control="length")
    assert dataset.control_scales == {"length": 2}
    assert dataset.comparisons.controls.ravel().tolist() == [1, -1, 1]


def test_invalid_controls():
    columns = SIDES | {"winner": [*"xzx"], "length": [1, None, 2]}
    with pytest.raises(InputError, match="row 1 has a blank in column 'length'"):
        read_dataset(columns, control="length")
    with pytest.raises(InputError, match="no column 'size'"):
        read_dataset(columns, control="size")


def test_codes_do_not_depend_on_row_order():
    context = {"judge": ["v", None, "u"], "question_id": [7, None, 3]}
    frame = pl.DataFrame(SIDES | context | {"winner": [*"xzx"]})
    forward, backward = read_dataset(frame), read_dataset(frame.reverse())
    assert forward.raters.to_list() == ["u", "v", None]
    for name in "left", "right", "outcome", "rater", "item":
        expected = getattr(backward.comparisons, name)[::-1]
        np.testing.assert_array_equal(getattr(forward.comparisons, name), expected)


def test_directory_with_one_file_per_rater(tmp_path):
    (tmp_path / "ann.csv").write_text("left,right,winner\n10,2,left\n")
    (tmp_path / "bob.csv").write_text("x1,ballot,candidate,rank\n,1,2,1\n,1,10,2\n")
    dataset = read_dataset(tmp_path, rater="@file")
    assert list_rows(dataset) == [(10, 2, 1), (2, 10, 1)]
    assert dataset.candidates.to_list() == [2, 10]
    assert dataset.raters.to_list() == ["ann", "bob"]
    assert len(dataset.paths) == 2
    assert "mixed-sides" in count_diagnostics(dataset)


def test_results_keep_the_input_dtype():
    frame = pd.DataFrame({"left": [1, 2], "right": [2, 3], "label": [1, 3]}, dtype="int16")
    dataset = read_dataset(frame)
    table = dataset.library.export_table(dataset.candidates.to_frame(), {"candidate": "candidate"})
    assert table["candidate"].dtype == "int16"


def test_read_pairs(convert_table):
    columns = {"p": SIDES["left"], "q": SIDES["right"], "winner": [*"xzx"], "rater": [1, 2, 2]}
    options = RankOptions(left="p", right="q", control=["length"])
    dataset = read_comparisons(pl.DataFrame(columns | {"length": [2, 2, 2]}), options)
    query = SIDES | {"rater": [2, 9, None], "length": [4, 0, -2]}
    pairs = read_pairs(convert_table(query), options, dataset)
    assert pairs.frame.columns == list(query)
    assert (pairs.left.tolist(), pairs.right.tolist()) == ([0, 1, 2], [1, 2, 0])
    assert pairs.rater.tolist() == [1, -1, -1]
    assert pairs.controls.ravel().tolist() == [2, 0, -1]
    assert read_pairs(pl.DataFrame(SIDES), options, dataset).controls is None
    with pytest.raises(InputError, match="candidate 'w'"):
        read_pairs(convert_table({"left": ["x"], "right": ["w"]}), options, dataset)


def test_invalid_options():
    with pytest.raises(InputError, match="Did you mean 'winner'"):
        RankOptions.from_keywords({"winer": "x"})
    with pytest.raises(InputError, match="must be one of"):
        RankOptions(format="matrix")
