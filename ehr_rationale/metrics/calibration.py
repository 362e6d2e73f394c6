"""Turning scores into risks, and checking that the risks are right and useful."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from ehr_rationale.arrays import Array

MIN_SLOPE = 0.05
# The pull towards no correction, worth a few examples. It matters only when validation has a handful of cases.
PRIOR_STRENGTH = 2.0
_FAINT = 1e-6


def _line(
    log_odds: Array, labels: Array, weights: Array, prior: float, slopes: tuple[float | None, float | None]
) -> Array:
    """Slope and intercept of a logistic regression of the labels on the log odds."""
    centre = float(np.mean(log_odds))
    design = np.stack([log_odds - centre, np.ones(len(labels))], axis=1)
    identity = np.array([1.0, centre])

    def loss(line: Array) -> tuple[float, Array]:
        fitted, moved = design @ line, line - identity
        value = weights @ (np.logaddexp(0, fitted) - labels * fitted) + prior * moved @ moved / 2
        return value, design.T @ (weights * (expit(fitted) - labels)) + prior * moved

    slope, level = minimize(loss, identity, jac=True, bounds=[slopes, (None, None)]).x
    return np.array([slope, level - slope * centre])


def platt(log_odds: Array, labels: Array, weights: Array, prevalence: float | None) -> tuple[float, float]:
    """The slope and intercept that calibrate. With `prevalence`, risks are those of the population sampled from."""
    slope, intercept = _line(log_odds.astype(float), labels, weights, PRIOR_STRENGTH, (MIN_SLOPE, None))
    if prevalence is not None:
        intercept += logit(prevalence) - logit((weights @ labels + 0.5) / (weights.sum() + 1))
    return float(slope), float(intercept)


def level_shift(log_odds: Array, labels: Array, weights: Array) -> float:
    """What must be added to the log odds for the mean risk to be the observed rate."""
    return float(_line(log_odds.astype(float), labels, weights, 0.1, (1, 1))[1])


def population_weights(labels: Array, prevalence: float | None) -> Array:
    """Weights under which a case-control sample stands for its population."""
    rate = labels.mean()
    if prevalence is None or rate in (0, 1):
        return np.ones(len(labels))
    return np.asarray(np.where(labels == 1, prevalence / rate, (1 - prevalence) / (1 - rate)))


def calibration(labels: Array, risks: Array, weights: Array) -> dict[str, float | None]:
    """A perfect slope is 1. The intercept is calibration in the large, taken with the slope held at 1; 0 is perfect."""
    log_odds, varied = logit(np.clip(risks, 1e-9, 1 - 1e-9)), 0 < labels.mean() < 1
    return {
        "slope": float(_line(log_odds, labels, weights, _FAINT, (None, None))[0])
        if varied and np.ptp(risks) > 1e-9
        else None,
        "intercept": float(_line(log_odds, labels, weights, _FAINT, (1, 1))[1]) if varied else None,
        "brier": float(np.average((risks - labels) ** 2, weights=weights)),
        "mean_risk": float(np.average(risks, weights=weights)),
        "observed_rate": float(np.average(labels, weights=weights)),
    }


def calibration_curve(labels: Array, risks: Array, weights: Array, bins: int) -> list[dict[str, float]]:
    groups = [rows for rows in np.array_split(np.argsort(risks, kind="stable"), bins) if len(rows)]
    return [
        {
            name: float(np.average(values[rows], weights=weights[rows]))
            for name, values in (("risk", risks), ("observed", labels))
        }
        for rows in groups
    ]


def at_thresholds(
    labels: Array, risks: Array, weights: Array, thresholds: Sequence[float]
) -> list[dict[str, float | None]]:
    """What happens if everyone at or above each risk is flagged. Net benefit is Vickers and Elkin's (2006)."""
    shares = weights / weights.sum()
    cases, controls = float(shares @ labels), float(shares @ (1 - labels))
    rows: list[dict[str, float | None]] = []
    for threshold in thresholds:
        flagged, odds = shares * (risks >= threshold), threshold / (1 - threshold)
        right, wrong = float(flagged @ labels), float(flagged @ (1 - labels))
        rows.append(
            {
                "threshold": threshold,
                "flagged": right + wrong,
                "sensitivity": right / cases if cases else None,
                "specificity": 1 - wrong / controls if controls else None,
                "ppv": right / (right + wrong) if right + wrong else None,
                "net_benefit": right - wrong * odds,
                "net_benefit_all": cases - controls * odds,
            }
        )
    return rows
