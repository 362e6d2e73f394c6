"""Fitting a risk's `Outcome` to validation examples."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.calibration import level_shift, platt
from ehr_rationale.metrics.discrimination import Ranking
from ehr_rationale.risk.outcome import Outcome, log_odds
from ehr_rationale.scorecard.scorecard import Scorecard
from ehr_rationale.tokens.examples import SCORE, Examples
from ehr_rationale.tokens.sampling import evidence_weights

CHANCE_SCORE = 2.33  # one model in a hundred that knows nothing passes
LINE_PARAMETERS = 2
# A prior that was learned from few cases errs as further parameters would. These were chosen on simulated cohorts.
FEW_CASES, MOST_ADDED = 300, 8
OTHER_RATE_SCORE = 3.0  # standard errors


class Expected(NamedTuple):
    """What the training patients lead one to expect of the validation examples."""

    risks: Array
    share: float  # training's, of all the evidence on the outcome's rate
    beyond: Array  # what the rivals would add to the log odds


def _pooled_shift(calibrated: Array, val: Examples, expected: Expected) -> float:
    """Validation's rate is that of a few patients. Unless it is clearly another, training's counts too."""
    weights, risks = evidence_weights(val), expected.risks
    excess, variance = weights @ (val.labels - risks), weights @ (risks * (1 - risks))
    if abs(excess) > OTHER_RATE_SCORE * np.sqrt(variance):
        return 0.0
    targets = expected.share * risks + (1 - expected.share) * val.labels
    return level_shift(calibrated, targets, val.weights.astype(float))


def _beats_chance(scores: Array, val: Examples) -> bool:
    """The Mann-Whitney test, counting patients and not their index dates."""
    auc = Ranking(val.labels, scores).areas(val.weights)[0]
    seen = val.take(val.weights > 0)
    cases, controls = (len(np.unique(seen.patients[seen.labels == label])) for label in (1, 0))
    return bool(cases and controls and (auc - 0.5) / np.sqrt((1 / cases + 1 / controls) / 12) > CHANCE_SCORE)


def _unexplained(scorecard: Scorecard, val: Examples, shown: Examples, risks: Array) -> float:
    """What the facts left out would add, how unsure that is, and the error of the calibration itself."""

    def sums(part: Examples) -> Array:
        return np.array([part.total(part.column(SCORE)), scorecard.uncertainty(part)])

    terms, variances = np.concatenate([sums(block) for block in val.blocks()], axis=1) - sums(shown)
    information = max(1e-9, val.weights @ (risks * (1 - risks)))
    parameters = LINE_PARAMETERS + min(FEW_CASES / information, MOST_ADDED)
    return float(terms.var() + variances.mean() + parameters / information)


def _beyond_the_model(expected: Expected, val: Examples) -> float:
    """The variance of what the rivals know and the scorecard cannot say, as far as validation bears it out."""
    weights, risks = evidence_weights(val), expected.risks
    curvature = weights * risks * (1 - risks)
    added = expected.beyond - np.average(expected.beyond, weights=curvature)
    borne_out = added @ (weights * (val.labels - risks)) / max(curvature @ added**2, 1e-9)
    return float(np.clip(borne_out, 0, 1) ** 2 * added.var())


def fit_outcome(
    logits: Array,
    val: Examples,
    shown: Examples,
    *,
    base_rate: float,
    prevalence: float | None,
    scorecard: Scorecard | None,
    expected: Expected | None,
    earlier: Mapping[int, float],
) -> Outcome:
    """`shown` is what the predictor made its `logits` from. `earlier` has the share of cases that came by each day."""
    weights = val.weights.astype(float)
    slope, intercept = platt(log_odds(logits), val.labels, weights, prevalence)
    if expected is not None and prevalence is None:
        intercept += _pooled_shift(slope * log_odds(logits) + intercept, val, expected)
    line = Outcome(slope=slope, intercept=intercept)
    risks, rate = line.risk(logits), np.average(val.labels, weights=weights)
    stands_for = np.ones(len(val))
    if prevalence is not None and 0 < rate < 1:
        stands_for = np.where(val.labels == 1, prevalence / rate, (1 - prevalence) / (1 - rate))
    percentiles = np.percentile(risks, range(1, 100), weights=stands_for, method="inverted_cdf")
    calibrated = line.calibrated(logits)
    unexplained = None
    if scorecard and expected:
        unexplained = _unexplained(scorecard, val, shown, risks) + _beyond_the_model(expected, val)
    shifts = [level_shift(calibrated, share * risks, weights) for share in earlier.values()]
    return Outcome(
        slope=slope,
        intercept=intercept,
        base_rate=prevalence or base_rate,
        percentiles=tuple(percentiles.tolist()),
        earlier=tuple(zip(earlier, np.maximum.accumulate(shifts).clip(max=0).tolist(), strict=True)),
        unexplained=unexplained,
        beats_chance=_beats_chance(risks, val),
    )
