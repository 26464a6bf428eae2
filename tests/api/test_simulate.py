import numpy as np
import polars as pl
import pytest

import consensio


@pytest.mark.parametrize(("raters", "per_item"), [(5, 5), (12, 5), (40, 10), (5000, 3)])
def test_raters_are_distinct_within_item(raters, per_item):
    labels = consensio.simulate(items=300, raters=raters, per_item=per_item).labels
    assert labels.n_unique(["item", "rater"]) == len(labels) == 300 * per_item


@pytest.mark.parametrize("kind", ["nominal", "ordinal"])
def test_role_accuracies_are_within_documented_bounds(kind):
    labels, truth, raters = consensio.simulate(
        kind, items=4000, raters=20, per_item=20, classes=4, adversaries=0.1, families=1
    )
    is_correct = (labels["label"] == truth["label"].gather(labels["item"])).to_numpy()
    accuracy, role = is_correct.reshape(-1, 20).mean(axis=0), raters["role"].to_numpy()
    bounds = {"expert": (0.94, 1), "ordinary": (0.58, 0.87), "spammer": (0.22, 0.28)}
    for name, (low, high) in (bounds | {"adversary": (0, 0.2), "copy": (0.5, 0.7)}).items():
        assert low < accuracy[role == name].min() <= accuracy[role == name].max() < high
    copies = labels["label"].to_numpy().reshape(-1, 20)[:, role == "copy"]
    assert np.mean(copies[:, 0] == copies[:, 1]) > 0.88


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_continuous_noise_has_unit_variance_and_given_rank(alpha):
    labels, truth, _ = consensio.simulate("continuous", raters=900, per_item=900, alpha=alpha)
    noise = labels["label"].to_numpy().reshape(1000, -1) - truth["label"].to_numpy()[:, None]
    assert noise.var() == pytest.approx(1, abs=0.15)
    assert np.linalg.matrix_rank(noise[:50, :50], tol=1e-9) == (2 if alpha == 0 else 50)


def test_command_output_matches_library(cli, tmp_path):
    labels, truth = tmp_path / "labels.csv", tmp_path / "truth.parquet"
    assert cli("simulate", "--per-item", 3, "--seed", 4, "-o", labels, "--truth", truth).status == 0
    expected = consensio.simulate(per_item=3, seed=4)
    assert pl.read_csv(labels).equals(expected.labels)
    assert pl.read_parquet(truth).equals(expected.truth)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"per_item": 31}, {"per_item": 31, "raters": 30}),
        ({"spammers": 0.95}, {"raters": None}),
        ({"alpha": 0.5}, {"alpha": None, "kind": "nominal"}),
        ({"items": 999_999_999}, {"items": None, "per_item": None}),
    ],
)
def test_inconsistent_settings_raise(settings, options):
    with pytest.raises(consensio.InputError) as error:
        consensio.simulate(**settings)
    assert error.value.options == options


@pytest.mark.parametrize(("value", "expected"), [("31", "--per-item 31"), ("lots", "lots")])
def test_command_rejects_invalid_setting(cli, value, expected):
    run = cli("simulate", "--per-item", value)
    assert run.status == 2
    assert expected in run.err
