import numpy as np
import polars as pl
import pytest

import consensio
from consensio.engine.loop import Loop
from consensio.methods.discrete import sparse_confusion
from consensio.methods.discrete.common import confusion
from consensio.methods.discrete.dawid_skene import ConfusionModel, DawidSkene
from consensio.methods.discrete.sparse_confusion import SparseConfusionModel
from tests.factories import build_table, encode_labels, simulate_discrete_crowd


@pytest.fixture
def no_dense_tables(monkeypatch):
    monkeypatch.setattr(confusion, "can_use_dense_tables", lambda labels: False)


def simulate_systematic_errors(n_items=1500, n_raters=8, n_classes=20, per_item=4):
    """Each rater systematically mislabels a third of the classes."""
    frame, truth = simulate_discrete_crowd(n_items, n_raters, per_item, n_classes)
    item, rater, label = frame.to_numpy().T
    is_mislabeled = (truth[item] + rater) % 3 == 0
    label = np.where(is_mislabeled, (truth[item] + rater + 1) % n_classes, label)
    return frame.with_columns(label=label), truth


def compute_accuracy(frame, truth, method):
    return (consensio.aggregate(frame, "nominal", method).items["label"] == truth).mean()


def compute_backoff_matrices(model, counts):
    """Return the (rater, truth, label) probabilities, from their definition."""
    size, accuracy = model.n_classes, model.one_coin.accuracy_counts.accuracy[:, None, None]
    baseline = np.where(np.eye(size, dtype=bool), accuracy, (1 - accuracy) / (size - 1))
    return (counts + model.strength * baseline) / (counts.sum(2, keepdims=True) + model.strength)


def to_dense_counts(model):
    counts = np.zeros(
        (len(model.one_coin.accuracy_counts.label_counts), model.n_classes, model.n_classes)
    )
    counts.ravel()[model.keys] = model.counts
    return counts


def test_prediction_is_bayes_rule_under_the_backed_off_matrices(no_dense_tables):
    frame, _ = simulate_systematic_errors(n_items=200, n_classes=4)
    labels = encode_labels(frame, "nominal")
    model = DawidSkene().fit(labels, Loop()).model
    _, rater, label = frame.to_numpy().T
    joint = (
        compute_backoff_matrices(model, to_dense_counts(model))[rater, :, label]
        .reshape(200, 4, 4)
        .prod(axis=1)
    )
    joint *= np.exp(model.one_coin.log_prior)
    predicted = model.predict(labels.blocks.parts[0]).to_table()
    assert model.strength < 100
    np.testing.assert_allclose(predicted, joint / joint.sum(axis=1, keepdims=True), atol=1e-6)


def test_expected_counts_include_unlisted_gold_classes(no_dense_tables):
    frame, truth = simulate_systematic_errors(n_items=300)
    labels = encode_labels(
        frame, "nominal", pl.DataFrame({"item": range(100), "label": truth[:100]})
    )
    fit = DawidSkene().fit(labels, Loop())
    item, rater, label = frame.to_numpy().T
    chosen = np.zeros((300, 20))
    chosen[item, label] = 1
    assert not chosen[range(100), truth[:100]].all()
    probability = fit.posteriors.parts[0].to_table() * chosen
    probability[:100] = np.eye(20)[truth[:100]]
    expected = np.zeros((8, 20, 20))
    np.add.at(expected, (rater, slice(None), label), probability[item])
    np.testing.assert_allclose(to_dense_counts(fit.model), expected, atol=1e-9)


def test_beats_one_coin_on_systematic_errors(no_dense_tables):
    frame, truth = simulate_systematic_errors()
    assert (
        compute_accuracy(frame, truth, "dawid-skene")
        > compute_accuracy(frame, truth, "one-coin") + 0.05
    )


@pytest.mark.parametrize(("n_raters", "n_classes"), [(100, 1500), (400, 56)])
def test_beats_majority_with_sparse_counts(n_raters, n_classes):
    frame, truth = simulate_discrete_crowd(6000, n_raters, 5, n_classes)
    model = DawidSkene().fit(encode_labels(frame, "nominal"), Loop()).model
    assert isinstance(model, SparseConfusionModel)
    assert compute_accuracy(frame, truth, "dawid-skene") > compute_accuracy(
        frame, truth, "majority"
    )


def test_systematic_errors_select_dense_tables():
    labels = encode_labels(
        simulate_systematic_errors(20_000, n_raters=110, n_classes=100)[0], "nominal"
    )
    assert isinstance(DawidSkene(max_iter=1).fit(labels, Loop()).model, ConfusionModel)


def test_cell_count_is_linear_in_label_count():
    rows = [(0, rater, rater % 1000 if rater % 7 else 3) for rater in range(5000)]
    fit = DawidSkene().fit(encode_labels(build_table(*rows), "nominal"), Loop())
    assert len(fit.model.keys) <= sparse_confusion.SHORTLIST_SIZE * len(rows)
    assert fit.posteriors.parts[0].to_table().argmax() == 3


def test_select_raters_reindexes_counts_and_zeroes_unseen_raters(no_dense_tables):
    model = (
        DawidSkene().fit(encode_labels(simulate_systematic_errors(300)[0], "nominal"), Loop()).model
    )
    reindexed = model.select_raters(np.array([5, -1, 2]))
    np.testing.assert_array_equal(
        to_dense_counts(reindexed)[[0, 2]], to_dense_counts(model)[[5, 2]]
    )
    assert not to_dense_counts(reindexed)[1].any()
    assert reindexed.one_coin.accuracy_counts.accuracy[1] == pytest.approx(
        model.one_coin.accuracy_counts.average
    )


def test_result_is_invariant_to_row_order_threads_and_blocks(no_dense_tables, request):
    def compute_confidence(frame, threads):
        result = consensio.aggregate(frame, "nominal", "dawid-skene", threads=threads)
        return result.items.sort("item")["confidence"].to_numpy()

    frame, _ = simulate_systematic_errors()
    single_block = compute_confidence(frame, 1)
    request.getfixturevalue("small_blocks")
    many_blocks = compute_confidence(frame, 1)
    np.testing.assert_allclose(many_blocks, single_block, atol=1e-4)
    np.testing.assert_array_equal(
        compute_confidence(frame.sample(fraction=1, shuffle=True, seed=0), 3), many_blocks
    )
