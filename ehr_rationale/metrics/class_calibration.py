"""Calibrating the chances of two or more classes."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import chi2

from ehr_rationale.arrays import Array

MIN_SLOPE = 0.05
# The pull towards no correction, worth a few examples. Without it a faultless validation set would give certainty.
PRIOR_STRENGTH = 2.0
SIGNIFICANCE = 0.05


def slope_and_shifts(logits: Array, labels: Array) -> tuple[float, tuple[float, ...]]:
    """What to multiply the logits by, and then add to each class's.

    A slope changes no prediction. Shifts can, so there are none unless a likelihood-ratio test asks for them.
    """
    count, classes = logits.shape

    def loss(line: Array) -> float:
        slope, shifts = line[0], line[1:]
        likelihood = log_softmax(slope * logits.astype(float) + shifts, axis=1)[np.arange(count), labels].sum()
        return float(PRIOR_STRENGTH * ((slope - 1) ** 2 + shifts @ shifts) / 2 - likelihood)

    start = np.append(1.0, np.zeros(classes))
    plain = minimize(loss, start, bounds=[(MIN_SLOPE, None), *[(0, 0)] * classes])
    shifted = minimize(loss, start, bounds=[(MIN_SLOPE, None), *[(None, None)] * classes])
    if chi2.sf(2 * (plain.fun - shifted.fun), classes - 1) >= SIGNIFICANCE:
        return float(plain.x[0]), ()
    return float(shifted.x[0]), tuple(shifted.x[1:].tolist())
