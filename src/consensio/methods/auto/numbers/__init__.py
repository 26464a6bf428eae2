"""`auto` for continuous labels: one model of rater biases, precisions and shared errors."""

from consensio.methods.auto.numbers.fit import fit_numbers

__all__ = ["fit_numbers"]
