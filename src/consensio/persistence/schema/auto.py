"""Record types of the default method."""

import numpy as np

from consensio.engine.block import MAX_DENSE_CLASS_COUNT
from consensio.methods.auto.classes.assignment import AssignmentPrior
from consensio.methods.auto.classes.copies import NearCopyGroups
from consensio.methods.auto.classes.ensemble import Ensemble
from consensio.methods.auto.classes.gold import GoldLayer
from consensio.methods.auto.classes.members import Member, SmoothedVotes
from consensio.methods.auto.classes.perception import Perception
from consensio.methods.auto.classes.pooling import Pooling
from consensio.methods.auto.classes.subtypes import Subtypes
from consensio.methods.auto.numbers.bounds import Bounds
from consensio.methods.auto.numbers.gold import GoldCorrection
from consensio.methods.auto.numbers.model import NumbersModel
from consensio.methods.auto.numbers.raters import RaterParameters
from consensio.methods.discrete.dawid_skene import ConfusionModel
from consensio.persistence.schema.record_type import (
    NEGATIVE_INFINITY,
    POSITIVE_INFINITY,
    AxisLengths,
    Field,
    RecordType,
    is_in_range,
)


def _is_valid_subtypes(subtypes: Subtypes, sizes: AxisLengths) -> bool:
    n_subtypes, rest = divmod(subtypes.totals.shape[1], sizes.classes)
    return sizes.classes <= MAX_DENSE_CLASS_COUNT and n_subtypes > 0 and not rest


def _is_valid_ensemble(model: Ensemble, sizes: AxisLengths) -> bool:
    """Some members, and the blur table, need every unit to list all classes."""
    dense = Perception, Subtypes, ConfusionModel
    needs_dense = model.pooling.blur is not None or model.pooling.uses_median
    needs_dense |= any(isinstance(member.model, dense) for member in model.members)
    weights = np.array([(m.pooled_weight, m.independent_weight) for m in model.members])
    has_weights = len(weights) > 0 and weights.min() >= 0 and weights.sum(axis=0).min() > 0
    return bool(has_weights) and (sizes.classes <= MAX_DENSE_CLASS_COUNT or not needs_dense)


CATEGORICAL_RECORDS = {
    "ensemble": RecordType(
        Ensemble,
        {
            "copies": Field("copies"),
            "assignment": Field("assignment"),
            "members": Field("members"),
            "pooling": Field("pooling"),
            "gold": Field("gold"),
        },
        _is_valid_ensemble,
    ),
    "near-copy-groups": RecordType(
        NearCopyGroups,
        {
            "group": Field("group", "raters"),
            "member_index": Field("member_index", "raters"),
            "error_correlation": Field("error_correlation", "members members"),
            "contested_group": Field("contested_group"),
            "expert_log_odds": Field("expert_log_odds"),
        },
        lambda copies, sizes: (
            is_in_range(copies.member_index, -1, len(copies.error_correlation))
            and is_in_range(copies.group, 0, sizes.raters + 1)
        ),
    ),
    "assignment-prior": RecordType(
        AssignmentPrior,
        {
            "log_ratio": Field("log_ratio", "raters classes"),
            "is_one_sided": Field("is_one_sided", "raters"),
        },
    ),
    "member": RecordType(
        Member,
        {
            "model": Field("model"),
            "pooled_weight": Field("pooled_weight"),
            "independent_weight": Field("independent_weight"),
        },
    ),
    "smoothed-votes": RecordType(SmoothedVotes, {}),
    "perception": RecordType(
        Perception,
        {
            "table": Field("table", "raters classes classes"),
            "totals": Field("totals", "raters classes"),
            "shares": Field("mixture_prior", "targets classes"),
        },
    ),
    "subtypes": RecordType(
        Subtypes,
        {
            "counts": Field("counts", "raters classes states"),
            "totals": Field("totals", "raters states"),
            "record": Field("accuracy_counts"),
            "mistakes": Field("error_rates", "classes states"),
            "log_prior": Field("log_prior", "targets states"),
            "strength": Field("prior_count"),
        },
        _is_valid_subtypes,
    ),
    "pooling": RecordType(
        Pooling,
        {
            "answer_weight": Field("answer_weight"),
            "confidence_weight": Field("confidence_weight"),
            "temperature": Field("temperature"),
            "blur_weight": Field("blur_weight"),
            "balance": Field("balance", "targets classes"),
            "blur": Field("blur", "classes classes"),
            "uses_median": Field("uses_median"),
        },
    ),
    "gold-layer": RecordType(
        GoldLayer,
        {
            "slopes": Field("slopes", "three"),
            "offsets": Field("offsets", "targets classes"),
            "record": Field("gold_confusions"),
        },
    ),
}
CONTINUOUS_RECORDS = {
    "numbers": RecordType(
        NumbersModel,
        {
            "scaler": Field("scaler"),
            "raters": Field("raters"),
            "plain_variance": Field("plain_variance"),
            "plain_weight": Field("plain_weight"),
            "common_variance": Field("common_variance"),
            "inflation": Field("inflation"),
            "shared_error_variance": Field("shared_error_variance"),
            "uses_exact_majority": Field("uses_exact_majority"),
            "correction": Field("correction"),
            "bounds": Field("bounds"),
        },
    ),
    "rater-parameters": RecordType(
        RaterParameters,
        {
            "bias": Field("bias", "raters"),
            "target_bias": Field("target_bias", "raters width"),
            "bias_posterior_variance": Field("bias_posterior_variance", "raters"),
            "slope": Field("slope", "raters"),
            "noise": Field("noise", "raters"),
            "target_noise": Field("target_noise", "targets"),
            "loadings": Field("loadings", "raters rank"),
            "loading_covariance": Field("loading_covariance", "raters rank rank"),
            "group": Field("group", "raters"),
            "is_uninformative": Field("is_uninformative", "raters"),
            "outlier_threshold": Field("outlier_threshold"),
            "typical_noise": Field("typical_noise"),
            "bias_variance": Field("bias_variance"),
            "target_bias_variance": Field("target_bias_variance"),
        },
        lambda raters, sizes: (
            raters.target_bias.shape[1] in (1, sizes.targets)
            and is_in_range(raters.group, 0, sizes.raters + 1)
        ),
    ),
    "gold-correction": RecordType(
        GoldCorrection,
        {
            "offset": Field("offset", "targets"),
            "slope": Field("slope"),
            "extra_variance": Field("extra_variance"),
            "widening": Field("widening"),
        },
    ),
    "bounds": RecordType(
        Bounds,
        {
            "minimum": Field("minimum", "targets", NEGATIVE_INFINITY),
            "maximum": Field("maximum", "targets", POSITIVE_INFINITY),
            "lower": Field("lower", "targets", NEGATIVE_INFINITY),
            "upper": Field("upper", "targets", POSITIVE_INFINITY),
        },
    ),
}
