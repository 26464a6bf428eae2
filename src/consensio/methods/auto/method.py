"""The default method, which dispatches on the kind of label and needs no tuning."""

from dataclasses import dataclass

from consensio.core.kinds import ALL_KINDS
from consensio.core.parameters import declare_boolean
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Fit, Method
from consensio.methods.auto.classes.ensemble import fit_classes
from consensio.methods.auto.numbers import fit_numbers
from consensio.methods.discrete.majority import Majority


@dataclass(frozen=True, kw_only=True)
class Auto(Method):
    """The default. Estimates each rater's reliability, and allows for shared errors.

    For classes, it averages several models of the raters by their evidence, and softens the
    probabilities for shared errors. For numbers, one robust model has each rater's bias, scale and
    precision, and the errors that raters share. Gold corrects the bias that all raters have.
    """

    name = "auto"
    supported_kinds = ALL_KINDS

    discount: bool = declare_boolean(
        True, "Count raters who are near-copies of each other about once."
    )

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        if labels.n_classes == 0:
            return fit_numbers(labels, loop, self.discount)
        if labels.n_classes == 1:
            return Majority().fit(labels, loop)
        return fit_classes(labels, loop, self.discount)
