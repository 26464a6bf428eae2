"""Record types of the discrete methods."""

from consensio.methods.discrete.common.boundaries import Boundaries
from consensio.methods.discrete.common.score_tables import TableForm
from consensio.methods.discrete.common.threshold_votes import ThresholdVotes
from consensio.methods.discrete.common.weighted_votes import WeightedVotes
from consensio.methods.discrete.crowd_svm import CrowdSVMModel
from consensio.methods.discrete.dawid_skene import ConfusionModel
from consensio.methods.discrete.mace import MaceModel
from consensio.methods.discrete.majority import VoteShares
from consensio.methods.discrete.minimax_entropy import EntropyModel
from consensio.methods.discrete.one_coin import AccuracyCounts, OneCoinModel
from consensio.methods.discrete.separating_width import SeparatingWidthModel
from consensio.methods.discrete.sparse_confusion import SparseConfusionModel
from consensio.persistence.schema.record_type import (
    AxisLengths,
    Field,
    RecordType,
    is_increasing_below,
)


def _is_valid_form(form: TableForm, sizes: AxisLengths) -> bool:
    shape = (4 * sizes.steps, sizes.classes**2) if form.ordinal else (0, 0)
    return form.n_classes == sizes.classes and form.features.shape == shape


RECORDS = {
    "vote-shares": RecordType(VoteShares, {}),
    "weighted-votes": RecordType(
        WeightedVotes,
        {"weights": Field("weights", "raters"), "newcomer": Field("unseen_rater_default")},
    ),
    "threshold-votes": RecordType(ThresholdVotes, {"weights": Field("weights", "raters steps")}),
    "confusion": RecordType(
        ConfusionModel,
        {
            "log_confusion": Field("log_confusion", "raters classes classes"),
            "log_prior": Field("log_prior", "targets classes"),
        },
    ),
    "sparse-confusion": RecordType(
        SparseConfusionModel,
        {
            "coin": Field("one_coin"),
            "keys": Field("keys", "cells"),
            "counts": Field("counts", "cells"),
            "strength": Field("strength"),
        },
        lambda model, sizes: is_increasing_below(model.keys, sizes.raters * sizes.classes**2),
    ),
    "crowd-svm": RecordType(
        CrowdSVMModel,
        {
            "log_confusion": Field("log_confusion", "raters classes classes"),
            "weights": Field("weights", "raters"),
            "cost": Field("cost"),
            "margin": Field("margin"),
        },
    ),
    "one-coin": RecordType(
        OneCoinModel,
        {"record": Field("accuracy_counts"), "log_prior": Field("log_prior", "targets classes")},
    ),
    "accuracy-record": RecordType(
        AccuracyCounts,
        {
            "hits": Field("correct_counts", "raters"),
            "sizes": Field("label_counts", "raters"),
            "average": Field("average"),
            "prior_labels": Field("prior_labels"),
        },
    ),
    "mace": RecordType(
        MaceModel,
        {
            "competence": Field("competence", "raters"),
            "pairs": Field("pairs", "pairs"),
            "guesses": Field("guesses", "pairs"),
            "log_prior": Field("log_prior", "targets classes"),
            "newcomer": Field("unseen_rater_default"),
        },
        lambda model, sizes: is_increasing_below(model.pairs, sizes.raters * sizes.classes),
    ),
    "minimax-entropy": RecordType(
        EntropyModel,
        {
            "form": Field("form"),
            "raters": Field("raters", "raters parameters"),
            "unit_penalty": Field("unit_penalty"),
        },
        lambda model, _: model.raters.shape[1] == model.form.create_parameters(0).shape[1],
    ),
    "table-form": RecordType(
        TableForm,
        {
            "n_classes": Field("n_classes"),
            "ordinal": Field("ordinal"),
            "features": Field("features", "parameters cells"),
        },
        _is_valid_form,
    ),
    "separating-width": RecordType(
        SeparatingWidthModel,
        {
            "confusion": Field("confusion", "raters classes classes"),
            "alpha": Field("alpha", "raters"),
            "boundaries": Field("boundaries"),
            "lambda2": Field("lambda2"),
        },
    ),
    "boundaries": RecordType(
        Boundaries,
        {"weights": Field("weights", "steps raters"), "values": Field("values", "steps classes")},
    ),
}
