"""How many patients it takes to develop a model of a binary outcome (Riley et al., BMJ 2020;368:m441)."""

import math

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.calibration import level_shift, log_odds_of

SHRINKAGE = 0.9  # the effects are overstated by at most a tenth
OPTIMISM = 0.05  # of Nagelkerke's R squared
MARGIN = 0.05  # of the overall rate, at 95%
UNKNOWN_STRENGTH = 0.15  # the Nagelkerke's R squared to assume where nothing better is known


def most_r_squared(rate: float) -> float:
    """The Cox-Snell R squared of a perfect model."""
    return float(1 - (rate**rate * (1 - rate) ** (1 - rate)) ** 2)


def r_squared(labels: Array, risks: Array, weights: Array) -> float:
    """Cox and Snell's, with the risks brought to these patients' own rate."""
    log_odds, rate = log_odds_of(risks), np.average(labels, weights=weights)
    log_odds = log_odds + level_shift(log_odds, labels, weights)
    misfit = np.average(np.logaddexp(0, log_odds) - labels * log_odds, weights=weights)
    return float(1 - (1 - most_r_squared(rate)) * np.exp(2 * misfit))


def patients_needed(parameters: int, rate: float, strength: float) -> int:
    """The largest of the three criteria. `strength` is the model's Cox-Snell R squared."""
    shrinkages = (SHRINKAGE, strength / (strength + OPTIMISM * most_r_squared(rate)))
    against_overfitting = (parameters / ((kept - 1) * math.log(1 - strength / kept)) for kept in shrinkages)
    return math.ceil(max(*against_overfitting, (1.96 / MARGIN) ** 2 * rate * (1 - rate)))
