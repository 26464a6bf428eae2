"""Record types of the continuous methods."""

from typing import Any

from numpy.typing import NDArray

from consensio.methods.continuous.averages import MeanModel, MedianModel
from consensio.methods.continuous.bias_scale import BiasScaleModel
from consensio.methods.continuous.common.factors import SourceParameters
from consensio.methods.continuous.common.robust_scaler import RobustScaler
from consensio.methods.continuous.common.scaling import Scaling
from consensio.methods.continuous.common.stacking import Stacking
from consensio.methods.continuous.independent_vb import IndependentModel
from consensio.methods.continuous.inverse_covariance import CovarianceModel
from consensio.methods.continuous.latent_model import FactorModel, LatentModel
from consensio.methods.continuous.radial import RadialModel
from consensio.persistence.schema.record_type import (
    NEGATIVE_INFINITY,
    POSITIVE_INFINITY,
    AxisLengths,
    Field,
    RecordType,
    is_in_range,
)


def _has_all_sources(model: Any, table: NDArray[Any], sizes: AxisLengths) -> bool:
    return bool(len(table) == sizes.raters * model.stacking.width)


RECORDS = {
    "mean": RecordType(MeanModel, {"scale": Field("scale", "targets")}),
    "median": RecordType(MedianModel, {"scale": Field("scale", "targets")}),
    "scaling": RecordType(
        Scaling,
        {
            "centre": Field("center", "targets"),
            "scale": Field("scale", "targets"),
            "replicated": Field("is_replicated", "targets"),
        },
    ),
    "independent": RecordType(
        IndependentModel,
        {
            "scaling": Field("scaling"),
            "noise": Field("noise", "raters"),
            "signal": Field("signal", "targets", POSITIVE_INFINITY),
        },
    ),
    "bias-scale": RecordType(
        BiasScaleModel,
        {
            "scaling": Field("scaling"),
            "ends": Field("label_range", "targets two"),
            "sign": Field("sign", "raters"),
            "scale": Field("scale", "raters"),
            "bias": Field("bias", "raters"),
            "precision": Field("precision", "raters"),
            "noise": Field("noise", "raters"),
        },
    ),
    "stacking": RecordType(
        Stacking,
        {"scaling": Field("scaling"), "width": Field("width")},
        lambda stacking, sizes: stacking.width in (1, sizes.targets),
    ),
    "covariance": RecordType(
        CovarianceModel,
        {
            "stacking": Field("stacking"),
            "covariance": Field("covariance", "fitted fitted"),
            "row": Field("row", "sources"),
        },
        lambda model, sizes: (
            _has_all_sources(model, model.row, sizes)
            and is_in_range(model.row, -1, len(model.covariance))
        ),
    ),
    "sources": RecordType(
        SourceParameters,
        {
            "loadings": Field("loadings", "sources rank"),
            "doubt": Field("loading_covariance", "sources rank rank"),
            "noise": Field("noise", "sources"),
        },
    ),
    "factors": RecordType(
        FactorModel,
        {
            "stacking": Field("stacking"),
            "sources": Field("sources"),
            "drift": Field("mean_loading_variance"),
        },
        lambda model, sizes: _has_all_sources(model, model.sources.noise, sizes),
    ),
    "latent": RecordType(
        LatentModel,
        {
            "stacking": Field("stacking"),
            "sources": Field("sources"),
            "drift": Field("mean_loading_variance"),
            "signal": Field("signal", "targets", POSITIVE_INFINITY),
            "route": Field("route"),
        },
        lambda model, sizes: (
            _has_all_sources(model, model.sources.noise, sizes) and model.route in model.routes
        ),
    ),
    "radial": RecordType(
        RadialModel,
        {
            "stacking": Field("stacking"),
            "positions": Field("positions", "sources rank"),
            "placed": Field("has_position", "sources"),
            "amplitude": Field("amplitude"),
            "noise": Field("noise"),
        },
        lambda model, sizes: _has_all_sources(model, model.has_position, sizes),
    ),
    "robust-scaler": RecordType(
        RobustScaler,
        {
            "center": Field("center", "targets"),
            "spread": Field("spread", "targets", POSITIVE_INFINITY),
            "scale": Field("scale", "targets"),
            "growth": Field("growth", "targets"),
            "length_growth": Field("length_growth", "targets"),
            "mean_log_size": Field("mean_log_size", "targets"),
            "lower_fence": Field("lower_fence", "targets", NEGATIVE_INFINITY),
            "upper_fence": Field("upper_fence", "targets", POSITIVE_INFINITY),
        },
    ),
}
