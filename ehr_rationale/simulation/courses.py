"""Risk that lies in the order and timing of events. The effects are invented and are not clinical facts.

Each course has near misses: as many patients with the same codes, as often, at other times.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.simulation.diagnoses import HISTORY_DAYS

WITH_ALL, WITH_ONE = 0.24, 0.04  # the shares who have all of a course's codes, and each code alone
SOON_DAYS, BURST_DAYS, BURST_COUNT = 60, 90, 3
FOLLOW_UP_VISIT = "Z09"
_SENTENCES = {
    "order": "{1} began after {0}",
    "soon_after": f"{{1}} within {SOON_DAYS} days after {{0}}",
    "no_follow_up": "no {1} after {0}",
    "burst": f"{{0}} {BURST_COUNT} times in {BURST_DAYS} days",
}


class Course(NamedTuple):
    kind: Literal["order", "soon_after", "no_follow_up", "burst"]
    codes: tuple[str, ...]
    effect: float  # log odds

    @property
    def sentence(self) -> str:
        return _SENTENCES[self.kind].format(*self.codes)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        """[patients, events]: days before the index date, or NaN for an event that the patient lacks."""
        width = BURST_COUNT if self.kind == "burst" else 2
        days = rng.integers(1, HISTORY_DAYS + 1, (count, width)).astype(float)
        if reach := {"soon_after": SOON_DAYS, "burst": BURST_DAYS}.get(self.kind):
            is_close = (rng.random(count) < 0.5) & (days[:, 0] > reach)
            steps = rng.integers(1, reach // (width - 1) + 1, (count, width - 1))
            days[is_close, 1:] = (days[:, :1] - steps.cumsum(1))[is_close]
        shares = [WITH_ALL, *[WITH_ONE] * width]
        has = np.vstack([np.ones(width), np.eye(width), np.zeros(width)]).astype(bool)
        return np.where(has[rng.choice(len(has), count, p=[*shares, 1 - sum(shares)])], days, np.nan)

    def _holds(self, days: Array) -> Array:
        later_by = days[:, 0] - days[:, 1]
        if self.kind == "burst":
            are_distinct = (np.diff(np.sort(days)) > 0).all(1)
            return np.asarray(are_distinct & (np.ptp(days, axis=1) <= BURST_DAYS))
        if self.kind == "no_follow_up":
            return np.asarray(~np.isnan(days[:, 0]) & ~(later_by > 0))
        return np.asarray((later_by > 0) & (later_by <= (SOON_DAYS if self.kind == "soon_after" else HISTORY_DAYS)))

    def plant(self, count: int, rng: np.random.Generator) -> tuple[pl.DataFrame, Array]:
        """The events, with `is_cause`, and what they add to each patient's log odds."""
        days = self._draw(count, rng)
        holds, (patients, places) = self._holds(days), np.nonzero(~np.isnan(days))
        codes = np.resize(self.codes, days.shape[1])[places]
        events = pl.DataFrame({"patient": patients, "days": days[patients, places].astype(int), "code": codes})
        is_cause = holds[patients] & (codes != FOLLOW_UP_VISIT)
        return events.with_columns(is_cause=is_cause).unique(maintain_order=True), self.effect * holds


OF_GEOGRAPHIC_ATROPHY = (
    Course("order", ("H43.13", "Z79.01"), 1.8),  # an anticoagulant after a vitreous haemorrhage
    Course("soon_after", ("H35.63", "H54.7"), 2.2),  # loss of sight soon after a retinal haemorrhage
    Course("no_follow_up", ("R94.111", FOLLOW_UP_VISIT), 1.8),  # an abnormal electroretinogram
    Course("burst", ("H57.13",), 1.8),  # eye pain
)


def with_other_codes(codes: Sequence[str]) -> list[Course]:
    spare = iter(codes)
    return [
        course._replace(codes=tuple(code if code == FOLLOW_UP_VISIT else next(spare) for code in course.codes))
        for course in OF_GEOGRAPHIC_ATROPHY
    ]
