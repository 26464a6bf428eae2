import io
import sys
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import consensio
from tests.factories import EXAMPLE

KINDS = ("nominal", "ordinal", "continuous")
ALPHA = "krippendorff_alpha"
ORDER = "low,normal,high,urgent"


def parse_matrix(text):
    """Parse one word per item, with one digit per rater or a dot for a missing label."""
    return np.array([[np.nan if c == "." else int(c) for c in word] for word in text.split()])


# Krippendorff (2011); Gwet's handbook has the same ratings.
RELIABILITY = parse_matrix("11.1 2232 3333 3333 2222 1234 4444 1121 2222 .555 ..11 .3..")
DIAGNOSES = parse_matrix(  # Fleiss (1971)
    "444444 222555 233335 555555 222444 113333 333355 113334 114444 555555 144444 124444 222333 "
    "144444 224445 333335 111455 111112 224444 133555 555555 244444 224555 114444 144445 222224 "
    "111155 224444 133333 555555"
)
JUDGES = np.array(  # Shrout and Fleiss (1979)
    [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
)


def to_long_table(labels):
    """Convert an (items, raters) or (targets, items, raters) array."""
    indices = np.nonzero(~np.isnan(labels))
    names = ("target", "item", "rater")[-labels.ndim :]
    return pl.DataFrame({**dict(zip(names, indices, strict=True)), "label": labels[indices]})


def compute_overall_rows(data, kind=None, **options):
    table = consensio.agreement(
        to_long_table(data) if isinstance(data, np.ndarray) else data, kind, **options
    )
    if "target" in table.columns:
        table = table.filter(pl.col("target").is_null())
    return table.rows_by_key("statistic", named=True, unique=True)


def compute_values(*arguments, **options):
    return {name: row["value"] for name, row in compute_overall_rows(*arguments, **options).items()}


def simulate_matrix(kind, shape, seed=0, noise=0.7, missing_rate=0.0, cuts=(-1, 0, 0.8)):
    random = np.random.default_rng(seed)
    scores = random.normal(size=(*shape[:-1], 1)) + noise * random.normal(size=shape)
    labels = scores if kind == "continuous" else np.digitize(scores, cuts)
    return np.where(random.random(shape) < missing_rate, np.nan, labels)


def compute_reference_alpha(units, kind):
    distinct = sorted({value for unit in units for value in unit})
    coincidences = np.zeros((len(distinct), len(distinct)))
    for unit in units:
        for first, second in permutations(unit, 2):
            coincidences[distinct.index(first), distinct.index(second)] += 1 / (len(unit) - 1)
    totals = coincidences.sum(axis=0)
    distance = np.zeros_like(coincidences)
    for c, k in permutations(range(len(distinct)), 2):
        between = totals[min(c, k) : max(c, k) + 1].sum() - (totals[c] + totals[k]) / 2
        difference = {"nominal": 1, "ordinal": between, "continuous": distinct[c] - distinct[k]}[
            kind
        ]
        distance[c, k] = difference**2
    expected = totals @ distance @ totals
    return 1 - (totals.sum() - 1) * (coincidences * distance).sum() / expected if expected else None


@pytest.mark.parametrize(("kind", "published"), [*zip(KINDS, (0.743, 0.815, 0.849), strict=True)])
def test_alpha_matches_krippendorff_example(kind, published):
    assert compute_values(RELIABILITY, kind)[ALPHA] == pytest.approx(published, abs=5e-4)


def test_coefficients_match_gwet_example():
    published = {"raw_agreement": 0.81818, "fleiss_kappa": 0.76117, "gwet_ac1": 0.77544}
    assert compute_values(RELIABILITY) == pytest.approx(published | {ALPHA: 0.74342}, abs=5e-6)
    assert compute_values(RELIABILITY, "ordinal")["gwet_ac2"] == pytest.approx(0.914, abs=5e-6)


def test_kappa_matches_fleiss_example():
    assert compute_values(DIAGNOSES)["fleiss_kappa"] == pytest.approx(0.4302445)


def test_cohen_kappa_matches_gwet_example():
    counts = {"00": 13, "11": 20, "12": 7, "21": 4, "22": 56}
    actual = compute_values(
        parse_matrix("".join(f"{pair} " * count for pair, count in counts.items()))
    )
    assert (actual["cohen_kappa"], actual["fleiss_kappa"]) == pytest.approx((0.7964094, 0.7962397))


@pytest.mark.parametrize("kind", KINDS[1:])
def test_iccs_match_shrout_fleiss_example(kind):
    published = {
        "icc": (0.1657418, -0.1329323, 0.7225601),
        "icc_mean": (0.4427971, -0.8844422, 0.9124154),
        "icc_agreement": (0.2897638, 0.0187865, 0.7610844),
        "icc_agreement_mean": (0.6200505, 0.0711368, 0.9272320),
        "icc_consistency": (0.7148407, 0.3424648, 0.9458583),
        "icc_consistency_mean": (0.9093155, 0.6756747, 0.9858917),
    }
    actual = compute_overall_rows(JUDGES, kind)
    for name, expected in published.items():
        assert [actual[name][c] for c in ("value", "lower", "upper")] == pytest.approx(
            expected, abs=1e-7
        )


def test_quadratic_kappa_matches_definition():
    labels = simulate_matrix("ordinal", (50, 2)) ** 2 + [0, 1]
    first, second = labels.T
    kappa = 1 - np.mean((first - second) ** 2) / np.mean(np.subtract.outer(first, second) ** 2)
    assert compute_values(labels, "ordinal")["cohen_kappa_quadratic"] == pytest.approx(kappa)


UNITS = st.lists(
    st.lists(st.sampled_from([0, 1, 2, 7]), min_size=1, max_size=5), min_size=1, max_size=6
)


@pytest.mark.parametrize("kind", KINDS)
@given(targets=st.lists(UNITS, min_size=1, max_size=3))
def test_alpha_matches_coincidence_matrix_and_missing_intervals_have_notes(kind, targets):
    rows = [
        (target, item, rater, label)
        for target, units in enumerate(targets)
        for item, unit in enumerate(units)
        for rater, label in enumerate(unit)
    ]
    data = pl.DataFrame(rows, schema=["target", "item", "rater", "label"], orient="row")
    table = consensio.agreement(data, kind, target="target")
    expected = [compute_reference_alpha(units, kind) for units in targets]
    assert table.filter(statistic=ALPHA)["value"].to_list()[1:] == pytest.approx(expected, abs=1e-9)
    assert table.filter(pl.col("lower").is_null())["note"].null_count() == 0
    assert table.select(pl.col("value", "lower", "upper").is_finite().all()).row(0) == (True,) * 3
    assert table.select(pl.col("value").is_between(pl.col("lower") - 1e-9, "upper").all()).item()


@pytest.mark.parametrize("kind", KINDS)
def test_alpha_matches_reference_with_many_values_and_blocks(kind, small_blocks):
    labels = np.round(simulate_matrix("continuous", (80, 5), missing_rate=0.3) * 8)
    units = [row[~np.isnan(row)].tolist() for row in labels]
    assert compute_values(labels, kind)[ALPHA] == pytest.approx(
        compute_reference_alpha(units, kind), abs=1e-9
    )


@pytest.mark.parametrize("kind", KINDS)
def test_table_is_invariant_to_row_order_and_threads(kind, small_blocks):
    data = to_long_table(simulate_matrix(kind, (3, 60, 4), missing_rate=0.2))
    shuffled = data.sample(fraction=1, shuffle=True, seed=1)
    assert consensio.agreement(data, kind, threads=1).equals(
        consensio.agreement(shuffled, kind, threads=3)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_target_rows_equal_single_target_run(kind):
    labels = simulate_matrix(kind, (3, 40, 3))
    labels[0, :, 0], labels[1, :9, 1] = np.nan, np.nan
    labels[2] = labels[2] * 3 + 10
    table = consensio.agreement(to_long_table(labels), kind)
    for target, target_labels in enumerate(labels):
        assert_frame_equal(
            table.filter(target=target).drop("target"),
            consensio.agreement(to_long_table(target_labels), kind),
        )


@pytest.mark.parametrize("kind", KINDS)
def test_target_differences_do_not_count_as_agreement(kind):
    labels = np.random.default_rng(0).integers(3, size=(2, 4000, 2)).astype(float)
    labels[1] = labels[1] * 1000 + 5000
    actual = compute_values(labels, kind)
    actual.pop("raw_agreement", None)
    assert max(abs(value) for value in actual.values()) < 0.12


def test_overall_value_is_invariant_to_target_scale():
    labels = np.stack([simulate_matrix("continuous", (50, 3), noise=noise) for noise in (0.2, 2)])
    assert compute_values(labels * [[[1]], [[1e9]]]) == pytest.approx(compute_values(labels))


@pytest.mark.parametrize("kind", KINDS)
def test_duplicate_targets_do_not_narrow_interval(kind):
    labels = simulate_matrix(kind, (300, 3))
    first, copies = (
        compute_overall_rows(labels, kind)[ALPHA],
        compute_overall_rows(np.stack([labels] * 4), kind)[ALPHA],
    )
    assert copies["lower"] == pytest.approx(first["lower"], abs=0.004)


@pytest.mark.parametrize(
    ("kind", "cuts"), [*((kind, (-1, 0, 0.8)) for kind in KINDS), ("nominal", [1.5])]
)
@pytest.mark.parametrize(("n_raters", "missing_rate"), [(2, 0), (5, 0.3)])
def test_intervals_reach_nominal_coverage(kind, cuts, n_raters, missing_rate):
    truth = compute_values(
        simulate_matrix(kind, (100_000, n_raters), 1, missing_rate=missing_rate, cuts=cuts), kind
    )
    samples = simulate_matrix(kind, (1000, 100, n_raters), missing_rate=missing_rate, cuts=cuts)
    table = consensio.agreement(to_long_table(samples), kind).drop_nulls("target")
    covered = pl.col("statistic").replace_strict(truth).is_between("lower", "upper")
    coverage = dict(table.group_by("statistic").agg(covered=covered.mean()).rows())
    assert min(coverage.values()) > 0.92, coverage
    assert coverage[ALPHA] < 0.985


def test_perfect_agreement_on_few_items_has_wide_interval():
    row = compute_overall_rows(parse_matrix("11 22 " * 5))[ALPHA]
    assert (row["value"], row["upper"]) == (1, 1)
    assert 0 < row["lower"] < 0.7


@pytest.mark.parametrize(("factor", "shift"), [(256, 1e18), (1e98, 0), (1e-200, 0)])
def test_statistics_are_stable_at_extreme_magnitudes(factor, shift):
    actual = compute_values(JUDGES * factor + shift, "continuous")
    expected = compute_values(JUDGES, "continuous")
    if shift:  # Far from 0, the ratio distance is proportional to the interval distance.
        expected["krippendorff_alpha_ratio"] = expected[ALPHA]
    assert actual == pytest.approx(expected)


def test_outlier_on_unpaired_item_has_no_effect():
    with_outlier = np.vstack([JUDGES, [-1e18, np.nan, np.nan, np.nan]])
    assert compute_values(with_outlier, "continuous") == pytest.approx(
        compute_values(JUDGES, "continuous")
    )


@pytest.mark.parametrize("kind", KINDS)
def test_alpha_handles_item_with_100_000_labels_of_1500_classes(kind):
    item = np.append(np.zeros(100_000, int), np.arange(3000) // 2 + 1)
    label = np.append(np.arange(100_000) % 1500, np.arange(3000) // 2)
    data = pl.DataFrame({"item": item, "rater": np.arange(len(item)), "label": label})
    assert compute_values(data, kind)[ALPHA] == pytest.approx(3000 / len(item), abs=0.002)


@pytest.mark.parametrize(
    ("labels", "note", "is_defined"),
    [
        ("111 " * 46 + "112 " * 4, "one class is so common", True),
        ("111 " * 40, "same answer", False),
        ("1.. .2. ..1", "No item has two labels", False),
        ("12 1.", "Only one item", True),
        ("11 22 12", "Fewer than 30", True),
    ],
)
@pytest.mark.parametrize("kind", KINDS[:2])
def test_note_explains_degenerate_input(labels, note, is_defined, kind):
    row = compute_overall_rows(parse_matrix(labels), kind)[ALPHA]
    assert note in row["note"]
    assert (row["value"] is not None) == is_defined


def test_overall_note_reports_excluded_target():
    labels = simulate_matrix("nominal", (2, 50, 3))
    labels[1] = 0
    row = compute_overall_rows(labels)[ALPHA]
    assert row["value"] == pytest.approx(compute_values(labels[0])[ALPHA])
    assert "Leaves out" in row["note"]


def test_rater_statistics_require_crossed_named_raters(write):
    labels = simulate_matrix("ordinal", (40, 2)).astype(int)
    data, named = to_long_table(labels), compute_values(labels, "ordinal")
    by_rater = {name for name in named if name.startswith(("cohen", "icc_agree", "icc_consist"))}
    assert len(by_rater) == 7
    slots = write(pl.DataFrame(labels, schema=["a", "b"]).with_row_index("item").write_csv())
    for actual in (
        compute_values(slots, "ordinal", format="slots"),
        compute_values(data.with_columns(rater=pl.when(rater=0).then(pl.lit("ann"))), "ordinal"),
        compute_values(data.with_columns(rater=0), "ordinal", repeats="count"),
        compute_values(data.with_columns(pl.col("rater") + pl.col("item") % 2), "ordinal"),
    ):
        assert actual == pytest.approx({name: named[name] for name in named.keys() - by_rater})


@pytest.mark.parametrize("targets", [(10, 2**60 + 1), ("a", "b")])
def test_table_is_returned_in_input_library(targets):
    data = to_long_table(simulate_matrix("nominal", (2, 40, 3)))
    data = data.with_columns(pl.col("target").replace_strict([0, 1], targets))
    table = consensio.agreement(data, "nominal")
    assert table.columns == ["target", "statistic", "value", "lower", "upper", "note"]
    assert table["target"].unique(maintain_order=True).to_list() == [None, *targets]
    arrow, pandas = (
        consensio.agreement(each, "nominal") for each in (data.to_arrow(), data.to_pandas())
    )
    assert isinstance(arrow, pa.Table)
    assert arrow.to_pylist() == table.to_dicts()
    assert isinstance(pandas, pd.DataFrame)
    assert pandas["target"].isna().sum() == 4
    assert pandas["target"].dropna().unique().tolist() == [*targets]


def test_command_output_matches_library(cli, tmp_path):
    run = cli("agreement", EXAMPLE, "--order", ORDER)
    table = consensio.agreement(EXAMPLE, order=ORDER, output=tmp_path / "library.csv")
    assert pl.read_csv(io.StringIO(run.out)).equals(table)
    assert "8 raters" in run.err
    assert cli("agreement", EXAMPLE, "--order", ORDER, "-o", tmp_path / "command.csv").out == ""
    assert (tmp_path / "command.csv").read_text() == (tmp_path / "library.csv").read_text()


def test_terminal_prints_each_note_once(cli, write, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    run = cli("agreement", write(to_long_table(np.ones((2, 5, 3))).write_csv()))
    assert "(overall)" in run.out
    assert " ".join(run.out.split()).count("Add items on which the answer differs.") == 1


def test_output_cannot_overwrite_input(cli, write):
    path = write(to_long_table(JUDGES).write_csv())
    assert cli("agreement", path, "-o", path).status == 2
    with pytest.raises(consensio.InputError):
        consensio.agreement(path, output=path)
