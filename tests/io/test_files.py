import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import consensio
from consensio.data.column import DictionaryColumn
from consensio.io import formulas
from consensio.io.writers import files

CLEAN = "item,rater,label\n1,ann,2.5\n1,bob,3.5\n2,zoë,1200\n"
VARIANTS = {
    "other names and case": CLEAN.replace("item,rater,label", "Task ID,WORKER,Score"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Scores, by item, for May, final\n\n" + CLEAN,
    "padded title": "Scores,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes after spaces": CLEAN.replace(",ann", ', "ann"'),
    "trailing separators": CLEAN.replace("5\n", "5,\n"),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "missing labels": CLEAN + "1,cy,\n1,di,NA\n1,ed,nan\n",
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_dialects_give_equal_results(write, variant):
    result = consensio.aggregate(write(VARIANTS[variant]), method="mean")
    assert result.items.select("item", "label").rows() == [(1, 3.0), (2, 1200.0)]
    assert result.raters["rater"].to_list() == ["ann", "bob", "zoë"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_option_decodes_file(write, encoding):
    path = write(CLEAN.encode(encoding))
    with pytest.raises(consensio.InputError, match="not UTF-8") as raised:
        consensio.aggregate(path)
    assert raised.value.options == {"encoding": None}
    assert consensio.aggregate(path, encoding=encoding).raters["rater"][2] == "zoë"


@pytest.mark.parametrize(
    "content",
    ["item,Zoë,Ann\n1,x,x\n2,y,y\n", "item,rater,label\n" + "1,ann,x\n" * 20_000 + "2,Zoë,x\n"],
    ids=["header", "after the sample"],
)
def test_single_invalid_utf8_byte_raises(write, content):
    path = write(content.encode("cp1252"))
    with pytest.raises(consensio.InputError, match="not UTF-8"):
        consensio.aggregate(path)
    result = consensio.aggregate(path, method="majority", encoding="cp1252")
    assert "Zoë" in result.raters["rater"]


@pytest.mark.parametrize(
    "row", ["1,b,y,,z", "1,b,y, ,,,z", '1,b,y,,"z"', '1,b,y,"",","', '1,b, "y,z"']
)
def test_value_in_any_extra_cell_raises(write, row):
    with pytest.raises(consensio.InputError, match="row 4 has more cells"):
        consensio.aggregate(write(f'item,rater,label\n"1\n,",a,x\n\n{row}\n'))


@pytest.mark.parametrize("row", ["1,b,y,,,", '1,b,y, ,""\r', '1,b,"y"",,z"'])
def test_blank_extra_cells_and_quoted_separators_are_accepted(write, row):
    result = consensio.aggregate(write(f"item,rater,label\n1,a,x\n{row}\n"), method="majority")
    assert result.items["n_labels"].to_list() == [2]


def test_kept_text_retains_indentation(write):
    texts = ["    return x", "\tif y:\n\t\tpass\n", ' "quoted"', "  ", None]
    labels = pl.DataFrame({"item": range(5), "rater": " a", "label": "x", "code": texts})
    result = consensio.aggregate(write(labels.write_csv()), method="majority", keep="code")
    assert result.items["code"].to_list() == [*texts[:3], None, None]
    assert result.raters["rater"].to_list() == ["a"]


def test_kept_text_is_stripped_if_separators_are_padded(write):
    path = write('item, rater, label, text\n1, a, x, one\n2, a, x, "two"\n')
    items = consensio.aggregate(path, method="majority", keep="text").items
    assert items["text"].to_list() == ["one", "two"]


def test_leading_zeros_are_preserved(write):
    items = consensio.aggregate(write("item,rater,label\n007,a,01\n7,a,2\n")).items
    assert items.select("item", "label").rows() == [("007", "01"), ("7", "2")]


def test_integer_spellings_are_one_class(write):
    path = write("item,rater,label\n1,a,1\n1,b,1.0\n1,c,1.00\n")
    items = consensio.aggregate(path, method="majority").items
    assert (items["label"].dtype, items["confidence"][0]) == (pl.Int64, 1)


def test_high_cardinality_floats_are_read_exactly(write):
    values = [index / 7 for index in range(500)]
    path = write("item,rater,label\n" + "".join(f"{i},a,{v!r}\n" for i, v in enumerate(values)))
    assert consensio.aggregate(path, method="mean").items["label"].to_list() == values


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_output_ids_round_trip_as_gold(tmp_path, suffix):
    ids = ["=1+1", "'=1+1", "@home", "-3", "a,b", 'say "hi"', "two\nlines"]
    labels, path = pl.DataFrame({"item": ids, "rater": 0, "label": "-x"}), tmp_path / f"out{suffix}"
    consensio.aggregate(labels, output=path)
    # Only a gold row with exactly the same id can restore the original label.
    relabeled = labels.with_columns(label=pl.lit("other"))
    items = consensio.aggregate(relabeled, method="majority", gold=path).items
    assert dict(items["item", "label"].rows()) == dict.fromkeys(ids, "-x")
    if suffix == ".csv":
        assert {"'=1+1", "''=1+1", "'@home", "-3"} < set(pl.read_csv(path)["item"])


@given(st.lists(st.text("'=+-@\t 1a.")))
def test_escaping_is_reversible(texts):
    text = pl.Series(texts, dtype=pl.String)
    assert formulas.unescape_formulas(formulas.escape_formulas(text)).to_list() == texts
    assert not formulas.escape_formulas(text).str.contains("^[=@]").any()


def test_failed_write_preserves_existing_file(write, monkeypatch):
    path = write("previous", "out.csv")
    monkeypatch.setitem(files._WRITERS, ".csv", lambda *_: path.mkdir())
    with pytest.raises(consensio.InputError, match="Cannot write"):
        consensio.aggregate(write(CLEAN), output=path)
    assert path.read_text() == "previous"
    assert len(list(path.parent.iterdir())) == 2


@given(st.lists(st.none() | st.text("aé\0", max_size=12), max_size=50), st.integers(1, 60))
def test_dictionary_encoding_round_trips_and_sorts(texts, copies):
    texts = [text and f"id{copy % 40}{text}" for copy in range(copies) for text in texts]
    column = DictionaryColumn.from_series(pl.Series(texts, dtype=pl.String))
    assert column.to_series().to_list() == texts
    assert column.values.is_unique().all()
    if non_null_texts := [text for text in texts if text is not None]:
        ordered = column.filter_rows(~column.is_null()).deduplicate_values()
        assert ordered.to_series().to_list() == non_null_texts
        assert ordered.values.to_list() == sorted(set(non_null_texts))


@pytest.mark.parametrize("size", [1, 7, 50])
def test_chunks_do_not_split_quoted_cells(size, write, monkeypatch):
    monkeypatch.setattr("consensio.io.formats.csv.CHUNK_BYTES", size)
    items = ['a\n"b",\nc', "d", "e\r\nf"] * 5
    labels = pl.DataFrame({"item": items, "rater": range(15), "label": "x"})
    result = consensio.aggregate(write("A title\n\n" + labels.write_csv()), method="majority")
    assert result.items.select("item", "n_labels").rows() == [(item, 5) for item in items[:3]]


def test_tsv_accepts_literal_quotes(write):
    path = write(
        'item\ttext\trater\tlabel\n1\t"he said\ta\tx\n1\t"he said\tb\ty\n2\t5" nail\ta\tx\n'
    )
    assert consensio.aggregate(path).items["n_labels"].to_list() == [2, 1]
