"""From a predictor's logits to what a user is told: a risk by the horizon or earlier, or each class's chance."""

import bisect

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.settings.base import Frozen

RANGE_SCORE = 1.2816  # a range is meant to hold the true risk four times in five


def log_odds(logits: Array) -> Array:
    """[examples]: of the outcome, against not having it."""
    return np.asarray(logits[:, 1].astype(float) - logits[:, 0])


def probability(log_odds: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


class Outcome(Frozen):
    """Fitted on validation examples."""

    slope: float = 1.0
    intercept: float = 0.0
    base_rate: float = 0.5
    percentiles: tuple[float, ...] = ()  # the 1st to the 99th, of validation risks
    # With follow-up times: a day before the horizon, and what it adds to the log odds.
    earlier: tuple[tuple[int, float], ...] = ()
    # The variance of the true log odds about ours, from all but the facts shown. None where it is not known.
    unexplained: float | None = None
    beats_chance: bool = True
    class_shifts: tuple[float, ...] = ()  # for text, what is added to each class's scaled logit

    def calibrated(self, logits: Array) -> Array:
        return self.slope * log_odds(logits) + self.intercept

    def risk(self, logits: Array) -> Array:
        return probability(self.calibrated(logits))

    def chances(self, logits: Array) -> Array:
        """[examples, classes]"""
        scaled = self.slope * logits.astype(float) + (self.class_shifts or 0)
        return np.asarray(np.exp(scaled - np.logaddexp.reduce(scaled, axis=1, keepdims=True)))

    def earlier_risks(self, logits: Array) -> dict[int, Array]:
        return {days: probability(self.calibrated(logits) + shift) for days, shift in self.earlier}

    def risk_range(self, logits: Array, variances: Array) -> tuple[Array, Array]:
        """`variances` are those of each example's shown terms, from the error of fitting. NaN if there is no range."""
        unexplained = np.nan if self.unexplained is None else self.unexplained
        margin = RANGE_SCORE * np.sqrt(self.slope**2 * variances + unexplained)
        with np.errstate(invalid="ignore"):
            return probability(self.calibrated(logits) - margin), probability(self.calibrated(logits) + margin)

    def percentile(self, risk: float) -> int:
        """The share of the cohort, in percent, with a clearly lower risk."""
        return bisect.bisect_left(self.percentiles, risk - 1e-6)
