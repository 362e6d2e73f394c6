"""A weighted share of patients with its 95% interval, and the gap between two such shares."""

import math
from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array

SCORE = 1.96


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def share(flags: Array, weights: Array, patients: Array) -> Estimate:
    """Wilson's interval. A patient's several rows, or a large weight, are no more evidence than one patient."""
    own = np.bincount(patients, weights)
    value, spread = float(np.average(flags, weights=weights)), SCORE**2 * (own @ own) / own.sum() ** 2
    centre, margin = value + spread / 2, math.sqrt(spread * value * (1 - value) + spread**2 / 4)
    return Estimate(value, float((centre - margin) / (1 + spread)), float((centre + margin) / (1 + spread)))


def gap(one: Estimate, other: Estimate) -> Estimate:
    """Newcombe's interval, for shares of different patients."""
    value = one.value - other.value
    below = math.hypot(one.value - one.low, other.high - other.value)
    above = math.hypot(one.high - one.value, other.value - other.low)
    return Estimate(value, value - below, value + above)
