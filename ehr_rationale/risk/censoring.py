"""Weights under which the patients whose outcome was seen stand for those who left before the horizon.

Each is weighted by the inverse of their chance of staying in view. People leave for reasons, their illness among
them, so that chance comes from a Cox model on a screen fitted to who leaves; where nothing tells who does, it is
Kaplan-Meier's. A death from another cause is an outcome seen: that patient will never be a case.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.scorecard.fitting import fit_screen
from ehr_rationale.tokens.examples import Examples, TokenSpace

LEFT, OUTCOME = 0, 1
MIN_LEAVERS = 50  # and as many who stay, before anything is learned about who leaves
# Nobody weighs more than this many times their Kaplan-Meier weight, or a few would stand for too many.
MAX_WEIGHT_RATIO = 10
SLOPES = np.linspace(0, 2, 41)  # of the log hazard of leaving on its log odds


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

    def _leaving(self, horizon: int, hazards: Array) -> tuple[Array, Array, Array]:
        """[horizon]: how many are lost on each day, their total hazard, and that of those who are seen later."""
        days, is_lost = np.minimum(self.days, horizon), self.is_lost(horizon)
        leavers, leaving = (np.bincount(days, values * is_lost, horizon + 1)[:-1] for values in (1, hazards))
        from_day = np.bincount(days, hazards, horizon + 1)[::-1].cumsum()[::-1]
        return leavers, leaving, from_day[1:]

    def _in_view(self, horizon: int, hazards: Array) -> Array:
        """Each patient's chance of being followed as long as they were. On one day, events come before leaving."""
        leavers, leaving, later = self._leaving(horizon, hazards)
        days, stays = np.flatnonzero(leavers), np.ones(horizon)
        stays[days] = (later[days] / (later + leaving)[days]) ** (leavers[days] / leaving[days])
        baseline = np.r_[1, np.cumprod(stays)]
        return np.asarray(baseline[np.minimum(self.days, horizon - 1)] ** hazards)

    def partial_likelihood(self, horizon: int, log_hazards: Array) -> float:
        """Cox's, in logs, of who was lost."""
        is_lost = self.is_lost(horizon)
        _, leaving, later = self._leaving(horizon, np.exp(log_hazards))
        return float(np.sum(log_hazards[is_lost] - np.log((later + leaving)[self.days[is_lost]])))

    def status(self, horizon: int, log_hazards: Array) -> Status:
        """`log_hazards` are each patient's, of leaving."""
        overall = self._in_view(horizon, np.ones(len(self.days)))
        chances = np.maximum(self._in_view(horizon, np.exp(log_hazards)), overall / MAX_WEIGHT_RATIO)
        weights = np.divide(1, chances, out=np.zeros(len(chances)), where=~self.is_lost(horizon))
        return Status(((self.events == OUTCOME) & (self.days < horizon)).astype(np.int64), weights)


def _log_hazards(examples: Examples, space: TokenSpace, follow_up: FollowUp, horizon: int) -> Array:
    is_lost = follow_up.is_lost(horizon)
    if min(is_lost.sum(), (~is_lost).sum()) < MIN_LEAVERS:
        return np.zeros(len(examples))
    # Someone whose outcome came early had little time to leave, and says little about leaving.
    exposure = np.where(follow_up.events == LEFT, 1, np.minimum(follow_up.days + 1, horizon) / horizon)
    one_site = np.zeros_like(examples.sites)
    leaving = replace(examples, labels=is_lost.astype(np.int64), weights=exposure.astype(np.float32), sites=one_site)
    log_odds = fit_screen(leaving, space).screen.log_odds(examples).astype(float)
    log_odds -= log_odds.mean()
    slope = max(SLOPES, key=lambda slope: follow_up.partial_likelihood(horizon, slope * log_odds))
    return np.asarray(slope * log_odds)


def statuses(
    examples: Examples, space: TokenSpace, follow_up: FollowUp, horizon: int, earlier: Sequence[int] = ()
) -> dict[int, Status]:
    """By each of the earlier days, and then by the horizon."""
    if follow_up.is_lost(horizon)[follow_up.days == follow_up.days.max(initial=0)].any():
        raise InputError(
            f"Nobody is followed for the whole --horizon of {horizon:,} days; the longest follow-up is "
            f"{follow_up.days.max():,}. Choose a shorter horizon."
        )
    log_hazards = _log_hazards(examples, space, follow_up, horizon)
    return {day: follow_up.status(day, log_hazards) for day in (*earlier, horizon)}
