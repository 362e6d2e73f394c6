"""Turning scores into risks, and checking that the risks are right and useful."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logit

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.logistic import Logistic

MIN_SLOPE = 0.05
# The pull towards no correction, worth a few examples. It matters only when validation has a handful of cases.
PRIOR_STRENGTH = 2.0
_FAINT = 1e-6


class Calibration(NamedTuple):
    slope: float | None = None  # 1 is perfect
    intercept: float | None = None  # calibration in the large, with the slope held at 1; 0 is perfect
    brier: float | None = None
    mean_risk: float | None = None
    observed_rate: float | None = None


class Flagging(NamedTuple):
    """What happens if everyone at or above a risk is flagged. Net benefit is Vickers and Elkin's (2006)."""

    threshold: float
    flagged: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    ppv: float | None = None
    net_benefit: float | None = None
    net_benefit_all: float | None = None


def log_odds_of(risks: Array) -> Array:
    return np.asarray(logit(np.clip(risks, 1e-9, 1 - 1e-9)))


def _correction(columns: Array, log_odds: Array, labels: Array, weights: Array, prior: float) -> Array:
    """How much of each column should be added to the log odds."""
    return Logistic(sparse.csr_array(columns), labels, weights, np.full(columns.shape[1], prior), log_odds).fit()


def _line(log_odds: Array, labels: Array, weights: Array, prior: float) -> tuple[float, float]:
    """Slope and intercept of a logistic regression of the labels on the log odds."""
    centre = float(np.mean(log_odds))
    tilt, rise = _correction(np.c_[log_odds - centre, np.ones(len(labels))], log_odds, labels, weights, prior)
    return float(1 + tilt), float(rise - tilt * centre)


def level_shift(log_odds: Array, labels: Array, weights: Array, prior: float = 0.1) -> float:
    """What must be added to the log odds for the mean risk to be the observed rate."""
    return float(_correction(np.ones((len(labels), 1)), log_odds, labels, weights, prior)[0])


def platt(log_odds: Array, labels: Array, weights: Array, prevalence: float | None) -> tuple[float, float]:
    """The slope and intercept that calibrate. With `prevalence`, risks are those of the population sampled from."""
    log_odds = log_odds.astype(float)
    slope, intercept = _line(log_odds, labels, weights, PRIOR_STRENGTH)
    if slope < MIN_SLOPE:
        slope, level = MIN_SLOPE, (1 - MIN_SLOPE) * float(log_odds.mean())
        intercept = level + level_shift(slope * log_odds + level, labels, weights, PRIOR_STRENGTH)
    if prevalence is not None:
        intercept += logit(prevalence) - logit((weights @ labels + 0.5) / (weights.sum() + 1))
    return slope, float(intercept)


def population_weights(labels: Array, prevalence: float | None, weights: Array | None = None) -> Array:
    """Weights under which a case-control sample stands for its population."""
    if prevalence is None or labels.all() or not labels.any():
        return np.ones(len(labels))
    rate = np.average(labels, weights=weights)
    return np.asarray(np.where(labels == 1, prevalence / rate, (1 - prevalence) / (1 - rate)))


def calibration(labels: Array, risks: Array, weights: Array) -> Calibration:
    if not weights.any():
        return Calibration()
    log_odds, rate = log_odds_of(risks), float(np.average(labels, weights=weights))
    has_both = 0 < rate < 1
    return Calibration(
        slope=_line(log_odds, labels, weights, _FAINT)[0] if has_both and np.ptp(risks) > 1e-9 else None,
        intercept=level_shift(log_odds, labels, weights, _FAINT) if has_both else None,
        brier=float(np.average((risks - labels) ** 2, weights=weights)),
        mean_risk=float(np.average(risks, weights=weights)),
        observed_rate=rate,
    )


def at_thresholds(labels: Array, risks: Array, weights: Array, thresholds: Sequence[float]) -> list[Flagging]:
    if not weights.any():
        return [Flagging(threshold) for threshold in thresholds]
    shares = weights / weights.sum()
    cases, controls = float(shares @ labels), float(shares @ (1 - labels))

    def flagging(threshold: float) -> Flagging:
        flagged, odds = shares * (risks >= threshold), threshold / (1 - threshold)
        right, wrong = float(flagged @ labels), float(flagged @ (1 - labels))
        return Flagging(
            threshold=threshold,
            flagged=right + wrong,
            sensitivity=right / cases if cases else None,
            specificity=1 - wrong / controls if controls else None,
            ppv=right / (right + wrong) if right + wrong else None,
            net_benefit=right - wrong * odds,
            net_benefit_all=cases - controls * odds,
        )

    return [flagging(threshold) for threshold in thresholds]
