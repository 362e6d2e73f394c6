"""Weights under which the patients whose outcome was seen stand for those who left before the horizon.

Each is weighted by the inverse of their chance of staying in view. People leave for reasons, their illness among
them, so that chance is a Kaplan-Meier estimate among patients whom the screen finds alike in leaving. A death from
another cause is an outcome seen: that patient will never be a case.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.model.prior.fitting import fit_screen
from ehr_rationale.tokens.examples import Examples, TokenSpace

LEFT, OUTCOME = 0, 1
STRATA = (10, 5, 3, 2, 1)
# A stratum must have this many patients, and keep this share in view, or a few would stand for too many.
MIN_PATIENTS, MIN_IN_VIEW = 200, 0.05


class Status(NamedTuple):
    """By some day."""

    labels: Array
    weights: Array


@dataclass(frozen=True)
class FollowUp:
    """The index date is day 0, and a horizon of H covers days 0 to H - 1."""

    days: Array
    events: Array  # LEFT on the last day seen, OUTCOME, or a competing death

    def take(self, rows: Array) -> "FollowUp":
        return FollowUp(self.days[rows], self.events[rows])

    def is_lost(self, horizon: int) -> Array:
        return np.asarray((self.events == LEFT) & (self.days < horizon - 1))

    def in_view(self, days: Array) -> Array:
        """The chance of still being followed on each of these days. On one day, events come before leaving."""
        times, leaving = np.unique(self.days[self.events == LEFT], return_counts=True)
        later = len(self.days) - np.searchsorted(np.sort(self.days), times, side="right")
        staying = np.r_[1, np.cumprod(later / (later + leaving))]
        return np.asarray(staying[np.searchsorted(times, days)])

    def status(self, horizon: int, strata: Array) -> Status:
        weights = np.zeros(len(self.days))
        for stratum in np.unique(strata):
            rows = np.flatnonzero((strata == stratum) & ~self.is_lost(horizon))
            weights[rows] = 1 / self.take(strata == stratum).in_view(np.minimum(self.days[rows], horizon - 1))
        return Status(((self.events == OUTCOME) & (self.days < horizon)).astype(np.int64), weights)


def _strata(examples: Examples, space: TokenSpace, follow_up: FollowUp, horizon: int) -> Array:
    is_lost = follow_up.is_lost(horizon)
    # Someone whose outcome came early had little time to leave, and says little about leaving.
    exposure = np.where(follow_up.events == LEFT, 1, np.minimum(follow_up.days + 1, horizon) / horizon)
    if min(is_lost.sum(), len(examples) - is_lost.sum()) < MIN_PATIENTS // 4:
        return np.zeros(len(examples), np.int64)
    alone = np.zeros_like(examples.sites)
    leaving = replace(examples, labels=is_lost.astype(np.int64), weights=exposure.astype(np.float32), sites=alone)
    scores = fit_screen(leaving, space).screen.log_odds(examples)
    for count in (count for count in STRATA if count * MIN_PATIENTS <= len(examples)):
        strata = np.searchsorted(np.quantile(scores, np.arange(1, count) / count), scores)
        last_day = np.array([horizon - 1])
        if all(follow_up.take(strata == one).in_view(last_day)[0] >= MIN_IN_VIEW for one in np.unique(strata)):
            return strata
    return np.zeros(len(examples), np.int64)


def statuses(
    examples: Examples, space: TokenSpace, follow_up: FollowUp, horizon: int, earlier: Sequence[int] = ()
) -> dict[int, Status]:
    """By each of the earlier days, and then by the horizon."""
    if not follow_up.in_view(np.array([horizon - 1]))[0]:
        raise InputError(
            f"Nobody is followed for the whole --horizon of {horizon:,} days; the longest follow-up is "
            f"{follow_up.days.max():,}. Choose a shorter horizon."
        )
    strata = _strata(examples, space, follow_up, horizon)
    return {day: follow_up.status(day, strata) for day in (*earlier, horizon)}
