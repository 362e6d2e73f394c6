"""A measurement's scale: its quantiles among training patients, which turn any reading into a normal score.

Ranks make a skewed lab and a bounded score look alike, and leave an outlier no pull.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from ehr_rationale.arrays import Array

SCORES = np.linspace(-2.75, 2.75, 23)
SHARES = np.array([NormalDist().cdf(score) for score in SCORES])
# A reading this many whole ranges beyond the scale is a typing error or a placeholder, such as a pH of 735.
ABSURD_RANGES = 20


@dataclass(frozen=True)
class Scale:
    quantiles: Array  # at SHARES

    @classmethod
    def fit(cls, readings: Array, lowest: Array, highest: Array, min_patients: int) -> "Scale":
        """`lowest` and `highest` have each patient's own. A shared model must name no one's extreme value, however
        often it was measured, so the scale ends at values that `min_patients` people have reached."""
        tail = min(0.5, min_patients / len(lowest))
        ends = sorted([np.sort(lowest)[min_patients - 1], np.sort(highest)[-min_patients]])
        return cls(np.quantile(readings, SHARES.clip(tail, 1 - tail)).clip(*ends))

    @property
    def typical(self) -> float:
        return float(self.quantiles[len(SCORES) // 2])

    @property
    def limits(self) -> tuple[float, float]:
        """Readings outside these are absurd."""
        low, high = float(self.quantiles[0]), float(self.quantiles[-1])
        margin = ABSURD_RANGES * (high - low or abs(high) or 1)
        return max(low - margin, 0 if low > 0 else -np.inf), high + margin

    @cached_property
    def knots(self) -> tuple[Array, Array]:
        """Rising values, and their scores. One that many share, such as a full Glasgow score, takes their middle."""
        distinct, level = np.unique(self.quantiles, return_inverse=True)
        shares = [(SHARES[level == number][[0, -1]]).mean() for number in range(len(distinct))]
        return distinct, np.interp(shares, SHARES, SCORES)

    def scores(self, values: Array) -> Array:
        return np.where(np.isnan(values), np.nan, np.interp(values, *self.knots))
