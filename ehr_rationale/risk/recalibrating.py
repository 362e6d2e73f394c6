"""Correcting a model's risks for other patients, by a straight line in their log odds."""

from collections.abc import Mapping

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.metrics.calibration import MIN_SLOPE, level_shift, log_odds_of, platt, population_weights
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.risk.calibrating import CHANCE_SCORE
from ehr_rationale.risk.censoring import Status
from ehr_rationale.risk.outcome import Outcome, probability
from ehr_rationale.risk.recalibration import ENOUGH_CASES, Recalibration

NO_PRIOR = 1e-6  # the mean risk is to be the local rate exactly
CLEAR_SCORE = 2.58  # a right slope looks this wrong once in a hundred samples


def class_sizes(status: Status, patients: Array) -> tuple[int, int]:
    """Cases and controls, counting patients and not their index dates."""
    cases, controls = (len(np.unique(patients[(status.labels == label) & (status.weights > 0)])) for label in (1, 0))
    return cases, controls


def _slope_error(log_odds: Array, risks: Array, weights: Array) -> float:
    information = weights * risks * (1 - risks)
    spread = information @ (log_odds - np.average(log_odds, weights=information)) ** 2
    return float(1 / np.sqrt(max(spread, 1e-12)))


def _line(log_odds: Array, status: Status, is_enough: bool) -> tuple[float, bool]:
    """The slope, and whether the risks tell cases from controls. With few, only a clear error is mended."""
    slope, intercept = platt(log_odds, *status, None)
    error = _slope_error(log_odds, probability(slope * log_odds + intercept), status.weights)
    is_wrong = abs(slope - 1) > CLEAR_SCORE * error
    return (slope, slope > max(MIN_SLOPE, CHANCE_SCORE * error)) if is_enough or is_wrong else (1.0, True)


def recalibrated(
    old: Outcome,
    risks: Array,
    status: Status,
    earlier: Mapping[int, Status],
    patients: Array,
    prevalence: float | None,
    held_out: int,
) -> tuple[Outcome, Recalibration]:
    """`risks` are those that `old` gave. Without `earlier` statuses, the course of the risk stays as it was."""
    cases, controls = class_sizes(status, patients)
    if min(cases, controls) < MIN_PEOPLE:
        raise InputError(
            f"There are not enough cases to recalibrate on: {cases:,}, with {controls:,} controls. It takes at least "
            f"{MIN_PEOPLE} of each, and {ENOUGH_CASES} to do it well."
        )
    before = log_odds_of(risks)
    slope, discriminates = _line(before, status, min(cases, controls) >= ENOUGH_CASES)
    stands_for = population_weights(status.labels, prevalence, status.weights)
    weights = status.weights * stands_for
    intercept = level_shift(slope * before, status.labels, weights, NO_PRIOR)
    after, rate = slope * before + intercept, float(np.average(status.labels, weights=weights))
    shifts = [level_shift(after, by_then.labels, by_then.weights * stands_for) for by_then in earlier.values()]
    course = tuple(zip(earlier, np.maximum.accumulate(shifts).clip(max=0).tolist(), strict=True))
    level_variance = 1 / cases + 1 / controls
    low, high = probability(np.log(rate / (1 - rate)) + np.array([-1.96, 1.96]) * np.sqrt(level_variance))
    outcome = Outcome(
        slope=slope * old.slope,
        intercept=slope * old.intercept + intercept,
        base_rate=rate,
        percentiles=np.percentile(
            probability(after), range(1, 100), weights=stands_for, method="inverted_cdf"
        ).tolist(),
        earlier=course or old.earlier,
        unexplained=None if old.unexplained is None else slope**2 * old.unexplained + level_variance,
        beats_chance=old.beats_chance and discriminates,
    )
    return outcome, Recalibration(
        patients=len(np.unique(patients)),
        cases=cases,
        controls=controls,
        held_out=held_out,
        observed_rate=rate,
        rate_interval=None if prevalence else (low, high),
        mean_risk_before=float(np.average(risks, weights=stands_for)),
        slope=slope,
        intercept=intercept,
        fits_slope=slope != 1,
        level_shift=level_shift(before, status.labels, weights, NO_PRIOR),
    )
