"""Accuracy on public label sets, which are stored outside the repository."""

import pytest

import consensio
from benchmarks.accuracy import score_method


@pytest.mark.parametrize(
    ("method", "name", "max_error"),
    [
        ("majority", "rte", 10.32),
        ("dawid-skene", "rte", 7.6),
        ("separating-width", "bird", 11.2),
        ("separating-width", "rte", 7.9),
        ("separating-width", "web", 3.22),
        ("separating-width", "age", 33.6),
        ("independent-vb", "movie_reviews", 0.70),
    ],
)
def test_error_is_within_bound(load_real_dataset, method, name, max_error):
    assert score_method(load_real_dataset(name), method) <= max_error


def test_repeat_policy_sets_label_count_on_anaesthesia(datasets):
    path = datasets / "anaesthesia" / "labels.csv"
    for repeats, n_labels in ("collapse", 5), ("count", 7):
        result = consensio.aggregate(path, "ordinal", "dawid-skene", repeats=repeats)
        assert (result.items["n_labels"] == n_labels).all()


@pytest.mark.parametrize(
    ("name", "kind"),
    [("dog", "nominal"), ("llm_summeval", "ordinal"), ("population", "continuous")],
)
def test_cli_writes_one_row_per_unit_for_every_kind(datasets, load_real_dataset, cli, name, kind):
    run = cli("aggregate", datasets / name / "labels.csv", "--kind", kind)
    data = load_real_dataset(name)
    assert (run.status, run.out.count("\n") - 1) == (0, data.labels.n_unique(data.keys))
