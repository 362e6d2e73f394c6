"""Fitting a risk's `Outcome` to validation examples."""

from collections.abc import Mapping

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.calibration import level_shift, platt
from ehr_rationale.metrics.discrimination import Ranking
from ehr_rationale.model.censoring import Status
from ehr_rationale.model.outcome import Outcome, log_odds
from ehr_rationale.model.prior.screen import Screen
from ehr_rationale.tokens.examples import ID, SCORE, Examples

CHANCE_SCORE = 2.33  # one model in a hundred that knows nothing passes


def _beats_chance(scores: Array, val: Examples) -> bool:
    """The Mann-Whitney test, counting patients and not their index dates."""
    auc = Ranking(val.labels, scores).areas(val.weights)[0]
    seen = val.take(val.weights > 0)
    cases, controls = (len(np.unique(seen.patients[seen.labels == label])) for label in (1, 0))
    return bool(cases and controls and (auc - 0.5) / np.sqrt((1 / cases + 1 / controls) / 12) > CHANCE_SCORE)


def _unexplained(screen: Screen, val: Examples, shown: Examples, risks: Array) -> float:
    """What the facts left out would add, how unsure that is, and the error of the calibration itself."""

    def sums(part: Examples) -> Array:
        return np.array([part.total(part.column(SCORE)), part.total(screen.variances[part.column(ID)])])

    terms, variances = np.concatenate([sums(block) for block in val.blocks()], axis=1) - sums(shown)
    return float(terms.var() + variances.mean() + 2 / max(1e-9, val.weights @ (risks * (1 - risks))))


def fit_outcome(
    logits: Array,
    val: Examples,
    shown: Examples,
    *,
    base_rate: float,
    prevalence: float | None,
    screen: Screen | None,
    earlier: Mapping[int, Status],
) -> Outcome:
    """`shown` is what the predictor made its `logits` from."""
    weights = val.weights.astype(float)
    slope, intercept = platt(log_odds(logits), val.labels, weights, prevalence)
    line = Outcome(slope=slope, intercept=intercept)
    risks, rate = line.risk(logits), np.average(val.labels, weights=weights)
    stands_for = np.ones(len(val))
    if prevalence is not None and 0 < rate < 1:
        stands_for = np.where(val.labels == 1, prevalence / rate, (1 - prevalence) / (1 - rate))
    percentiles = np.percentile(risks, range(1, 100), weights=stands_for, method="inverted_cdf")
    calibrated = line.calibrated(logits)
    at_horizon = level_shift(calibrated, val.labels, weights)
    shifts = [level_shift(calibrated, *status) - at_horizon for status in earlier.values()]
    return Outcome(
        slope=slope,
        intercept=intercept,
        base_rate=prevalence or base_rate,
        percentiles=tuple(percentiles.tolist()),
        earlier=tuple(zip(earlier, np.maximum.accumulate(shifts).clip(max=0).tolist(), strict=True)),
        unexplained=None if screen is None else _unexplained(screen, val, shown, risks),
        beats_chance=_beats_chance(risks, val),
    )
