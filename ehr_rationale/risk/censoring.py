"""Weights under which the patients whose outcome was seen stand for those who left before the horizon.

Each is weighted by the inverse of their chance of staying in view. People leave for reasons, their illness among
them, so that chance comes from a Cox model on a scorecard fitted to who leaves; where nothing tells who does, it is
Kaplan-Meier's. The end of the data cuts off the ill and the well alike, so it has a chance of its own, which is always
Kaplan-Meier's. A death from another cause is an outcome seen: that patient will never be a case.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.scorecard.fitting import plain_log_odds
from ehr_rationale.study.description import period
from ehr_rationale.study.follow_up import LEFT, OUTCOME, FollowUp
from ehr_rationale.tokens.examples import Examples, TokenSpace

__all__ = ["LEFT", "OUTCOME", "FollowUp", "Status", "status", "statuses"]
MIN_LEAVERS = 50  # and as many who stay, before anything is learned about who leaves
# Nobody weighs more than this many times their Kaplan-Meier weight, or a few would stand for too many.
MAX_WEIGHT_RATIO = 10
SLOPES = np.linspace(0, 2, 41)  # of the log hazard of leaving on its log odds


class Status(NamedTuple):
    """By some day."""

    labels: Array
    weights: Array


class _Leaving:
    """Who was lost at each distinct time of follow-up. At one time, events come first and the end of the data last."""

    def __init__(self, follow_up: FollowUp, horizon: float, at_end: bool = False) -> None:
        is_lost = follow_up.is_lost(horizon)
        is_cut = is_lost & (False if follow_up.is_at_end is None else follow_up.is_at_end)
        self.is_lost = is_cut if at_end else is_lost & ~is_cut
        self._steps = 2 * np.unique(follow_up.days, return_inverse=True)[1] + is_cut

    def _totals(self, hazards: Array) -> tuple[Array, Array]:
        """[times]: the hazards of those lost then, and of those who are seen later."""
        from_then = np.bincount(self._steps, hazards)[::-1].cumsum()[::-1]
        return np.bincount(self._steps, hazards * self.is_lost), np.r_[from_then[1:], 0]

    def in_view(self, hazards: Array) -> Array:
        """Each patient's chance of being followed as long as they were."""
        leavers, (leaving, later) = np.bincount(self._steps, self.is_lost), self._totals(hazards)
        times, stays = np.flatnonzero(leavers), np.ones(len(leavers))
        stays[times] = (later[times] / (later + leaving)[times]) ** (leavers[times] / leaving[times])
        return np.asarray(np.r_[1, np.cumprod(stays)][self._steps] ** hazards)

    def partial_likelihood(self, log_hazards: Array) -> float:
        """Cox's, in logs."""
        leaving, later = self._totals(np.exp(log_hazards))
        return float(np.sum(log_hazards[self.is_lost] - np.log((later + leaving)[self._steps[self.is_lost]])))


def status(follow_up: FollowUp, horizon: float, log_hazards: Array) -> Status:
    """`log_hazards` are each patient's, of leaving."""
    leaving, alike = _Leaving(follow_up, horizon), np.ones(len(log_hazards))
    chances = np.maximum(leaving.in_view(np.exp(log_hazards)), leaving.in_view(alike) / MAX_WEIGHT_RATIO)
    chances *= _Leaving(follow_up, horizon, at_end=True).in_view(alike)
    weights = np.divide(1, chances, out=np.zeros(len(chances)), where=~follow_up.is_lost(horizon))
    return Status(follow_up.is_case(horizon).astype(np.int64), weights)


def _log_hazards(examples: Examples, space: TokenSpace, follow_up: FollowUp, horizon: float) -> Array:
    leaving = _Leaving(follow_up, horizon)
    is_lost = leaving.is_lost
    if min(is_lost.sum(), (~is_lost).sum()) < MIN_LEAVERS:
        return np.zeros(len(examples))
    # Someone whose outcome came early, or whose data ended, had little time to leave, and says little about leaving.
    exposure = np.where(is_lost, 1, np.minimum(follow_up.seen_for / horizon, 1))
    one_site = np.zeros_like(examples.sites)
    leavers = replace(examples, labels=is_lost.astype(np.int64), weights=exposure.astype(np.float32), sites=one_site)
    log_odds = plain_log_odds(leavers, space).astype(float)
    log_odds -= log_odds.mean()
    slope = max(SLOPES, key=lambda slope: leaving.partial_likelihood(slope * log_odds))
    return np.asarray(slope * log_odds)


def statuses(
    examples: Examples, space: TokenSpace, follow_up: FollowUp, horizon: float, earlier: Sequence[float] = ()
) -> dict[float, Status]:
    """By each of the earlier days, and then by the horizon."""
    if not follow_up.reaches(horizon):
        raise InputError(f"Nobody is followed for the whole --horizon of {period(horizon)}. Choose a shorter horizon.")
    log_hazards = _log_hazards(examples, space, follow_up, horizon)
    return {day: status(follow_up, day, log_hazards) for day in (*earlier, horizon)}
