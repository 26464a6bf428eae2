"""The aggregation methods. To register one, import it and add it to `_METHODS`.

The command line, the docs' table, the benchmarks and the contract tests all read `REGISTRY`.
"""

from collections.abc import Mapping

from consensio.core.errors import InputError
from consensio.core.formatting import format_suggestion, format_value
from consensio.engine.method import Method as Method
from consensio.methods.auto.method import Auto as Auto
from consensio.methods.continuous.averages import Mean as Mean
from consensio.methods.continuous.averages import Median as Median
from consensio.methods.continuous.bias_scale import BiasScale as BiasScale
from consensio.methods.continuous.independent_ml import IndependentML as IndependentML
from consensio.methods.continuous.independent_vb import IndependentVB as IndependentVB
from consensio.methods.continuous.inverse_covariance import InverseCovariance as InverseCovariance
from consensio.methods.continuous.latent_ml import LatentML as LatentML
from consensio.methods.continuous.latent_vb import LatentVB as LatentVB
from consensio.methods.discrete.crowd_svm import CrowdSVM as CrowdSVM
from consensio.methods.discrete.dawid_skene import DawidSkene as DawidSkene
from consensio.methods.discrete.eigen_ratio import EigenRatio as EigenRatio
from consensio.methods.discrete.ghosh_svd import GhoshSVD as GhoshSVD
from consensio.methods.discrete.mace import Mace as Mace
from consensio.methods.discrete.majority import Majority as Majority
from consensio.methods.discrete.max_margin import MaxMargin as MaxMargin
from consensio.methods.discrete.minimax_entropy import MinimaxEntropy as MinimaxEntropy
from consensio.methods.discrete.one_coin import OneCoin as OneCoin
from consensio.methods.discrete.separating_width import SeparatingWidth as SeparatingWidth
from consensio.methods.discrete.spectral_dawid_skene import SpectralDawidSkene as SpectralDawidSkene
from consensio.methods.discrete.weighted_majority import WeightedMajority as WeightedMajority

# In display order: by supported_kinds, then by name.
_METHODS: tuple[type[Method], ...] = (
    Auto,
    CrowdSVM,
    DawidSkene,
    Mace,
    Majority,
    MaxMargin,
    MinimaxEntropy,
    OneCoin,
    SpectralDawidSkene,
    WeightedMajority,
    EigenRatio,
    GhoshSVD,
    SeparatingWidth,
    BiasScale,
    IndependentML,
    IndependentVB,
    InverseCovariance,
    LatentML,
    LatentVB,
    Mean,
    Median,
)
REGISTRY: Mapping[str, type[Method]] = {method.name: method for method in _METHODS}


def resolve_method(method: str | Method, settings: Mapping[str, object] | None = None) -> Method:
    """Return the method for a name or an instance, with `settings` overriding its parameters."""
    if not isinstance(method, Method):
        name = str(getattr(method, "name", method)).strip().lower().replace("_", "-")
        if name not in REGISTRY:
            raise InputError(
                f"There is no method {format_value(method)}."
                f"{format_suggestion(name, list(REGISTRY))} Valid methods: {', '.join(REGISTRY)}."
            )
        method = REGISTRY[name]()
    return method.replace_parameters(settings or {})
