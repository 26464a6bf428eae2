import io
from dataclasses import replace

import numpy as np
import polars as pl

import consensio
from consensio.cli.terminal import print_csv, print_table
from consensio.data.dataset import FittedDataset
from consensio.tables.details import Details
from consensio.tables.items import build_item_table
from consensio.tables.wide import build_wide_table
from tests.factories import build_table


def test_wide_flag_lists_tags_and_kept_columns(cli, write):
    path = write("item,rater,label,text\n1,x,a:1|b,s\n1,y,a:1|b,s\n2,x,b,t\n2,y,b,t\n")
    run = cli("aggregate", path, "--tags", "|", "--keep", "text", "--wide", "--method", "majority")
    expected = {"item": [1, 2], "label": ['["a:1","b"]', '["b"]'], "text": ["s", "t"]}
    assert pl.read_csv(io.StringIO(run.out)).to_dict(as_series=False) == expected


def test_wide_table_separates_tags_from_other_questions(write):
    rows = [(1, "q", '["a"]'), (2, "q", "[]"), (1, "item", '"yes"'), (3, "q:z", '"no"')]
    lines = [f'{{"item": {i}, "rater": "x", "target": "{t}", "label": {v}}}' for i, t, v in rows]
    result = consensio.aggregate(write("\n".join(lines), "labels.jsonl"), method="majority")
    assert result.table("wide").to_dict(as_series=False) == {
        "item": [1, 2, 3],
        "item_label": ["yes", None, None],
        "q": [["a"], [], None],
        "q:z": [None, None, "no"],
    }


def build_mixed_dataset():
    runs = [("ordinal", "majority", [4, 2]), ("continuous", "mean", [0.5, 1 / 3])]
    parts = [
        consensio.aggregate(build_table((1, "x", first), (2, "x", second)), kind, method).fitted
        for kind, method, (first, second) in runs
    ]
    groups = [
        replace(part.dataset.groups[0], targets=np.array([code], np.uint32))
        for code, part in enumerate(parts)
    ]
    codebook = replace(parts[0].dataset.codebook, targets=pl.Series(["grade", "recall"]))
    dataset = replace(parts[0].dataset, codebook=codebook, groups=groups)
    return FittedDataset(dataset, [part.fits[0] for part in parts])


def test_mixed_kinds_keep_their_dtypes_and_formats(capsys):
    fitted = build_mixed_dataset()
    assert build_wide_table(fitted).dtypes == [pl.Int64, pl.Int64, pl.Float64]
    items = build_item_table(fitted)
    assert items.columns[-2:] == ["n_labels", "source"]
    print_csv(items)
    assert "1,grade,4," in capsys.readouterr().out
    print_table(items.select("label", "confidence", "std"), "Items")
    assert {"4", "0.333"} <= set(capsys.readouterr().out.split())


def test_key_columns_follow_their_ids():
    labels = build_table(("1/m", "x", "a", "p/1"), ("1/m", "x", "b", "p/2"))
    dataset, fits = consensio.aggregate(labels, method="majority").fitted
    metadata = replace(
        dataset.metadata,
        key_names={"item": ["id", "model"], "target": ["part", "turn"]},
        item_metadata=pl.DataFrame({"text": ["t"], "id": [1], "model": ["m"]}),
        target_metadata=pl.DataFrame({"target": ["p/2", "p/1"], "part": "p", "turn": [2, 1]}),
    )
    fitted = FittedDataset(replace(dataset, metadata=metadata), fits)
    items = build_item_table(fitted)
    assert items.columns[:6] == ["item", "id", "model", "target", "part", "turn"]
    assert items.columns[-2:] == ["source", "text"]
    assert items["turn"].to_list() == [1, 2]
    assert Details(fitted, lambda table: table)["confusion"]["turn"].to_list() == [1, 2]


def test_wide_output_is_readable_as_gold(write, tmp_path):
    rows = "1,x,q,a|b\n1,x,r,c\n2,x,q,b\n2,x,r,d\n"
    path, output = write("item,rater,target,label\n" + rows), tmp_path / "wide.csv"
    first = consensio.aggregate(path, method="majority", tags="|", wide=True, output=output)
    second = consensio.aggregate(path, method="majority", tags="|", gold=output)
    assert second.table("wide").equals(first.table("wide"))
    assert set(second.items["source"]) == {"gold"}
