import datetime as dt
import inspect
import io
import json
import pickle
import re
import zipfile
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import consensio
from consensio.engine.method import Model
from consensio.methods import REGISTRY, DawidSkene
from consensio.persistence import archive, files
from consensio.persistence.schema import RECORD_NAMES, RECORDS
from consensio.persistence.series import StoredSeries
from tests.factories import (
    DEGENERATE_ROWS,
    EXAMPLE,
    METHOD_KIND_PAIRS,
    build_table,
    get_fast_settings,
    get_result_tables,
)
from tests.fixtures import saved_models

FIXTURE_PATHS = sorted(saved_models.FIXTURE_DIRECTORY.glob("format-*/*.consensio"))
CURRENT_FIXTURE_PATHS = [
    path for path in FIXTURE_PATHS if path.parent == saved_models.CURRENT_DIRECTORY
]
ORDER = "low,normal,high,urgent"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "raters.consensio"


def assert_round_trip(model, path, labels, **options):
    model.save(path)
    content, loaded = path.read_bytes(), consensio.load(path)
    assert loaded.method == model.method
    assert_series_equal(loaded.codebook.raters, model.codebook.raters, check_names=False)
    expected, actual = model.predict(labels, **options), loaded.predict(labels, **options)
    for pair in zip(get_result_tables(actual), get_result_tables(expected), strict=True):
        assert_frame_equal(*pair, check_exact=True)
    loaded.save(path)
    assert path.read_bytes() == content
    return loaded


def has_unseen_raters(result):
    return bool(re.search(r"\d (new|unseen) rater", result.summary))


def read_model_file(path):
    with zipfile.ZipFile(path) as zip_file:
        return json.loads(archive.read_document(zip_file)), archive.read_arrays(zip_file, 10**9)


def write_model_file(path, document, arrays):
    """Write an archive with valid checksums."""
    with path.open("wb") as stream:
        archive.write_archive(stream, json.dumps(document).encode(), arrays)


def get_fixture_path(name):
    return saved_models.CURRENT_DIRECTORY / f"{name}.consensio"


def assert_load_raises(path, message):
    with pytest.raises(consensio.InputError, match=message):
        consensio.load(path)


@pytest.mark.parametrize(("method", "kind"), METHOD_KIND_PAIRS)
def test_loaded_model_predicts_identically(method, kind, path):
    options = {"method": method, "set": get_fast_settings(method, 5)}
    for generator in saved_models.simulate_with_gold, saved_models.simulate_targets:
        assert_round_trip(
            saved_models.fit_model(generator, kind, options),
            path,
            saved_models.simulate_new_labels(generator, kind),
        )


@pytest.mark.parametrize(("method", "kind"), METHOD_KIND_PAIRS)
def test_degenerate_model_round_trips(method, kind, path):
    for name, rows in DEGENERATE_ROWS.items():
        if name != "large item":
            model = consensio.aggregate(
                build_table(*rows), kind, method, set=get_fast_settings(method, 5)
            ).model
            assert_round_trip(model, path, build_table(*rows))


@pytest.mark.parametrize(
    "name", [name for name in saved_models.build_cases() if name not in REGISTRY]
)
def test_special_case_model_round_trips(name, path):
    generator, kind, options = saved_models.build_cases()[name]
    assert_round_trip(
        saved_models.fit_model(generator, kind, options),
        path,
        saved_models.simulate_new_labels(generator, kind),
    )


@pytest.mark.parametrize("kind", ["nominal", "continuous"])
def test_near_copy_groups_round_trip(kind, path):
    labels, _ = saved_models.simulate_copies(kind)
    loaded = assert_round_trip(consensio.aggregate(labels, kind).model, path, labels)
    assert loaded.predict(labels).raters["group"].count() == 4


def test_every_route_round_trips(path):
    labels, _ = saved_models.simulate_with_gold("continuous")
    model = consensio.aggregate(labels, method="latent-vb").model
    for route in model.models[0].routes:
        assert_round_trip(model, path, labels, route=route)


def test_anonymous_raters_and_vote_slots_round_trip(path):
    labels, _ = saved_models.simulate_with_gold("nominal")
    for has_id in pl.col("rater") > 1, pl.lit(False):
        anonymized = labels.with_columns(rater=pl.when(has_id).then("rater"))
        assert_round_trip(consensio.aggregate(anonymized).model, path, anonymized)
    votes = pl.DataFrame(
        {
            "item": range(60),
            **dict(zip("abcd", np.array(labels["label"]).reshape(-1, 4).T, strict=True)),
        }
    )
    assert_round_trip(consensio.aggregate(votes, format="slots").model, path, votes, format="slots")


ID_SERIES = [
    pl.Series(["007", "7", 'é"\n😀']),
    pl.Series(["b", "a", "c"], dtype=pl.Categorical),
    pl.Series([-128, 0, 127], dtype=pl.Int8),
    pl.Series([0, 2**63, 2**64 - 1], dtype=pl.UInt64),
    pl.Series([0, 2**100, -(2**100)], dtype=pl.Int128),
    pl.Series([0.1, 1 / 3, 1e30], dtype=pl.Float32),
    pl.Series([0.1, 1 / 3, 1e-300]),
    pl.Series([True, False]),
    pl.Series([b"b", b"a", b"\x00"]),
    pl.Series([Decimal("1.50"), Decimal("-2.25"), Decimal("3")]),
    pl.Series([dt.date(2020, 1, day) for day in (1, 2, 3)]),
    pl.Series([dt.time(hour) for hour in (1, 2, 3)]),
    pl.Series([1, 2, 3]).cast(pl.Datetime("ns", "Asia/Tokyo")),
]


@pytest.mark.parametrize("ids", ID_SERIES, ids=lambda ids: str(ids.dtype))
def test_id_and_class_dtypes_round_trip(ids, path):
    labels, _ = saved_models.simulate_with_gold("nominal")
    columns = {role: ids.gather(labels[role] % len(ids)) for role in ("rater", "label")}
    labels = labels.with_columns(**columns, target=ids.gather(labels["item"] % 2))
    model = consensio.aggregate(labels, "nominal", "dawid-skene", target="target").model
    loaded = assert_round_trip(model, path, labels, target="target")
    assert not has_unseen_raters(loaded.predict(labels, target="target"))


@pytest.mark.parametrize("value", [b"\xff", dt.timedelta(1), -np.inf, False, None])
def test_stored_series_preserves_special_values_and_nulls(value):
    ids = pl.Series([value, None])
    assert_series_equal(StoredSeries.from_series(ids).to_series(), ids)


def test_file_contains_no_item_ids_or_paths(path):
    consensio.aggregate(EXAMPLE, order=ORDER, save=path)
    assert b"amara" in path.read_bytes()
    assert not [text for text in (b"T-1001", b"tickets") if text in path.read_bytes()]


@pytest.mark.parametrize("file", FIXTURE_PATHS, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_stored_fixture_reproduces_expected_predictions(file):
    actual = saved_models.get_predictions(
        consensio.load(file).predict(file.with_suffix(".labels.csv"))
    )
    expected = pl.read_csv(file.with_suffix(".expected.csv"), schema=actual.schema)
    assert_frame_equal(actual, expected, rel_tol=1e-6, abs_tol=1e-9)


def test_fixtures_cover_every_format_method_and_record_type():
    versions = range(1, files.FORMAT_VERSION + 1)
    assert {file.parent.name for file in FIXTURE_PATHS} == {
        f"format-{version}" for version in versions
    }
    assert set(files.MIGRATIONS) == set(versions[:-1])
    documents = [read_model_file(file)[0] for file in CURRENT_FIXTURE_PATHS]
    assert {document["model"]["method"] for document in documents} == set(REGISTRY)
    assert not [name for name in RECORDS if f'"record": "{name}"' not in json.dumps(documents)]


def test_record_types_match_stored_schema():
    actual = {
        name: saved_models.describe_record_type(record_type)
        for name, record_type in RECORDS.items()
    }
    expected = json.loads((saved_models.CURRENT_DIRECTORY / "records.json").read_text())
    assert actual == expected, "See 'Changing what is stored' in docs/models.md."


def test_every_model_class_has_record_type():
    def list_subclasses(base):
        return [cls for child in base.__subclasses__() for cls in (child, *list_subclasses(child))]

    built_in = [cls for cls in list_subclasses(Model) if cls.__module__.startswith("consensio.")]
    assert not [cls for cls in built_in if cls not in RECORD_NAMES]


@pytest.mark.parametrize("name", RECORDS)
def test_record_type_maps_every_field_once(name):
    record_type = RECORDS[name]
    attributes = [field.attribute for field in record_type.fields.values()]
    # The constructor's parameters are the fields of a dataclass or a named tuple.
    assert sorted(attributes) == sorted(inspect.signature(record_type.cls).parameters)


def test_earlier_format_is_migrated(path, monkeypatch):
    document, arrays = read_model_file(get_fixture_path("majority"))
    document["model"]["name"] = document["model"].pop("method")
    write_model_file(path, document | {"format": files.FORMAT_VERSION - 1}, arrays)
    assert_load_raises(path, "damaged")
    migrations = {files.FORMAT_VERSION - 1: lambda model, _: model.update(method=model.pop("name"))}
    monkeypatch.setattr(files, "MIGRATIONS", migrations)
    assert consensio.load(path).method.name == "majority"


def test_newer_format_raises(path):
    write_model_file(path, {"format": files.FORMAT_VERSION + 1, "anything": "else"}, {})
    assert_load_raises(path, "newer format.*Upgrade")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"record": "confusion"', '"record": "os.system"', "record type 'os.system'"),
        ('"record": "confusion"', '"record": "pooling"', "unexpected position"),
        ('"method": "dawid-skene"', '"method": "oracle"', "method 'oracle'"),
        ('"max_iter"', '"timeout"', "parameter 'timeout'"),
        ('"max_iter": 5', '"max_iter": -5', "damaged"),
        ('"kind": "ordinal"', '"kind": "continuous"', "do not match the kind continuous"),
        ('"4", "5"', '"4", "4"', "duplicated"),
        ('"4", "5"', '"4"', "raters of a target group"),
        ('"Int64"', '"Object"', "damaged"),
    ],
)
def test_invalid_document_raises(old, new, message, path):
    document, arrays = read_model_file(get_fixture_path("dawid-skene"))
    assert old in json.dumps(document)
    write_model_file(path, json.loads(json.dumps(document).replace(old, new)), arrays)
    assert_load_raises(path, message)


def test_non_model_file_raises(path, tmp_path, write):
    assert_load_raises(path, "Cannot read the model.*No such file")
    np.savez(tmp_path / "arrays.npz", a=np.ones(3))
    for source in (
        EXAMPLE,
        tmp_path,
        tmp_path / "arrays.npz",
        write(b""),
        write(pickle.dumps(1), "p"),
    ):
        assert_load_raises(source, "not a consensio model")
    assert_load_raises(7, "as a path")


def test_truncated_or_corrupted_file_raises_or_loads_unchanged(path, tmp_path):
    content = get_fixture_path("weighted-majority").read_bytes()
    expected = read_model_file(get_fixture_path("weighted-majority"))
    for position in range(len(content)):
        path.write_bytes(content[:position])
        assert_load_raises(path, "truncated" if position > 50 else "model")
        path.write_bytes(
            content[:position] + bytes([content[position] ^ 0x41]) + content[position + 1 :]
        )
        try:
            consensio.load(path)
        except consensio.InputError:
            continue
        np.testing.assert_equal(read_model_file(path), expected)


def build_npy(array, **header):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, np.lib.format.header_data_from_array_1_0(array) | header
    )
    return stream.getvalue() + bytes(8)


@pytest.mark.parametrize(
    ("content", "compression", "message"),
    [
        (bytes(10**7), zipfile.ZIP_DEFLATED, "exceed the file size"),
        (build_npy(np.ones(1), shape=(10**12,)), zipfile.ZIP_STORED, "damaged"),
        (build_npy(np.array([None])), zipfile.ZIP_STORED, "non-numeric"),
    ],
    ids=["compressed", "oversized header", "object dtype"],
)
def test_oversized_or_non_numeric_array_raises(content, compression, message, path):
    path.write_bytes(get_fixture_path("majority").read_bytes())
    with zipfile.ZipFile(path, "a") as zip_file:
        zip_file.writestr("more.npy", content, compression)
    assert_load_raises(path, message)


@pytest.mark.parametrize("file", CURRENT_FIXTURE_PATHS, ids=lambda file: file.stem)
def test_wrong_array_shape_dtype_or_index_raises(file, path):
    document, arrays = read_model_file(file)
    for name, array in arrays.items():
        invalid_arrays = [array[None], array.astype(np.float32)]
        # The second axis of `positions` is the rank, for which any length is valid.
        fixed_axis_count = 1 if name.endswith("positions.npy") else array.ndim
        invalid_arrays += [np.insert(array, 0, 0, axis) for axis in range(fixed_axis_count)]
        if array.dtype.kind in "iu" and array.size:
            invalid_arrays += [array + 10**7, array - 10**7]
        for variant in invalid_arrays:
            write_model_file(path, document, arrays | {name: variant})
            assert_load_raises(path, "damaged")


@pytest.mark.parametrize(
    ("name", "parent", "key", "value"),
    [
        ("radial", "stacking", "width", 1),
        ("latent-vb", "stacking", "width", 2),
        ("minimax-entropy", "form", "n_classes", 4),
        ("minimax-entropy", "form", "ordinal", False),
        ("auto", "pooling", "balance", None),
        ("auto", "pooling", "temperature", "hot"),
    ],
)
def test_inconsistent_scalar_field_raises(name, parent, key, value, path):
    document, arrays = read_model_file(get_fixture_path(name))
    document["model"]["scales"][0]["model"]["fields"][parent]["fields"][key] = value
    write_model_file(path, document, arrays)
    assert_load_raises(path, "damaged")


def test_save_overwrites_only_model_or_empty_file(write, tmp_path):
    labels = write(EXAMPLE.read_bytes())
    model = consensio.aggregate(labels, method="majority").model
    with pytest.raises(consensio.InputError, match="not a saved model"):
        model.save(labels)
    assert labels.read_bytes() == EXAMPLE.read_bytes()
    with pytest.raises(consensio.InputError, match="nowhere"):
        model.save(tmp_path / "nowhere" / "m")
    model.save(write(b"", "empty"))


def test_failed_save_preserves_existing_file(write, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    existing = write(get_fixture_path("mace").read_bytes(), "m.consensio")
    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(consensio.InputError, match="No space"):
        consensio.load(get_fixture_path("auto")).save(existing)
    assert existing.read_bytes() == get_fixture_path("mace").read_bytes()
    assert [*existing.parent.iterdir()] == [existing]


def test_saving_custom_method_raises(path):
    class CustomMethod(DawidSkene):
        pass

    with pytest.raises(consensio.InputError, match="built-in methods"):
        consensio.aggregate(EXAMPLE, method=CustomMethod()).model.save(path)


def test_cli_saves_model_and_predicts_new_items(cli, write, path, tmp_path):
    assert cli("aggregate", EXAMPLE, "--order", ORDER, "--save", path).status == 0
    rows = ["1,amara,low,x", "1,hal,urgent,x", "2,amara,high,y", "3,zoe,high,z", "4,hal,high,w"]
    new = write("\n".join(["task,annotator,rating,text", *rows]))
    probabilities, raters = tmp_path / "p.csv", tmp_path / "r.csv"
    flags = "--probabilities", probabilities, "--raters", raters, "--keep", "text"
    run = cli("aggregate", new, "--model", path, *flags)
    items = pl.read_csv(io.StringIO(run.out))
    assert items.row(0, named=True).items() >= {"label": "low", "text": "x"}.items()
    assert items["confidence"][1:].is_sorted(descending=True)
    assert has_unseen_raters(consensio.aggregate(new, model=path))
    assert pl.read_csv(probabilities)["label"][:4].to_list() == ORDER.split(",")
    assert pl.read_csv(raters)["rater"].to_list() == ["amara", "hal", "zoe"]
    for invalid_flags in ("--model", new), ("--save", new), ("--model", path, "--save", path):
        assert cli("aggregate", new, *invalid_flags).status == 2


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt8, pl.Float64, pl.String])
def test_rater_ids_match_between_file_and_frame(dtype, write, path):
    labels, _ = saved_models.simulate_with_gold("nominal")
    file, frame = write(labels.write_csv()), labels.cast({"rater": dtype}).to_pandas()
    for training_data, prediction_data in (file, frame), (frame, file):
        model = consensio.aggregate(training_data, save=path).model
        result = consensio.aggregate(prediction_data, model=path)
        assert not has_unseen_raters(result)
        assert_frame_equal(
            saved_models.get_predictions(result),
            saved_models.get_predictions(model.predict(training_data)),
        )


def test_prediction_includes_unselected_tags(write):
    header = "item,rater,label\n"
    model = consensio.aggregate(write(header + "1,a,Cat|dog\n1,b,Cat\n2,a,ox\n"), tags="|").model
    items = model.predict(write(header + "3,a,cat\n3,b,cat\n"), tags="|").items
    assert items.select("target", "label").rows() == [("Cat", "yes"), ("dog", "no"), ("ox", "no")]
    with pytest.raises(consensio.InputError, match="'eel'"):
        model.predict(write(header + "3,a,eel\n"), tags="|")


@pytest.mark.parametrize(
    ("column", "cell", "prefix"), [("", "", ""), (",Answer.size", ",S", "pet:")]
)
def test_prediction_expands_multiple_choice_questions(write, column, cell, prefix):
    header = f"HITId,WorkerId,Answer.pet{column}\n"
    model = consensio.aggregate(write(f"{header}1,a,cat|dog{cell}\n2,a,dog{cell}\n")).model
    items = model.predict(write(f"{header}3,a,cat{cell}\n")).items.select("target", "label")
    assert items.rows()[:2] == [(f"{prefix}cat", "yes"), (f"{prefix}dog", "no")]


@pytest.mark.parametrize(
    ("text", "item", "n_labels"),
    [
        ("item,ann,bob,cy\n9,x,y,y\n", 9, 3),
        ("ann,bob,cy\nx,y,y\n", 1, 3),
        ("text,id,ann,bob,cy\nhello,9,,y,\n", 9, 1),
    ],
)
def test_prediction_reads_one_row_wide_table(write, text, item, n_labels):
    sheet = write("item,ann,bob,cy\n1,x,x,y\n2,y,y,y\n3,x,x,x\n")
    model = consensio.aggregate(sheet, method="majority").model
    items = model.predict(write(text)).items
    assert items.select("item", "label", "n_labels").rows() == [(item, "y", n_labels)]
    with pytest.raises(consensio.InputError, match=r"'dee'.*columns"):
        model.predict(write("dee,ann,bob\nx,y,y\n"))


@pytest.mark.parametrize("answer", ["XL", "red"])
def test_gold_outside_target_classes_raises(write, answer):
    labels = write("item,rater,target,label\n1,a,size,S\n1,a,hue,red\n2,a,size,L\n2,a,hue,tan\n")
    gold = write(f"item,target,label\n1,size,{answer}\n", "gold.csv")
    with pytest.raises(consensio.InputError, match=f"'{answer}'.*'L'"):
        consensio.aggregate(labels).model.predict(labels, gold=gold)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("name", "key"), [("dawid-skene", "log_confusion"), ("independent-vb", "noise")]
)
def test_non_finite_array_raises(name, key, value, path):
    document, arrays = read_model_file(get_fixture_path(name))
    array_name = f"0/model/{key}.npy"
    arrays[array_name] = np.full_like(arrays[array_name], value)
    write_model_file(path, document, arrays)
    assert_load_raises(path, "not finite")
