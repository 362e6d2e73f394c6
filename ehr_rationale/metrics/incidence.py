"""The share who have the outcome by a horizon, when some leave and some die of other causes."""

import numpy as np

from ehr_rationale.arrays import Array


def aalen_johansen(days: Array, is_outcome: Array, is_censored: Array, horizon: float) -> float:
    """Over the time before `horizon`. With no competing event, it is one less Kaplan and Meier's estimate."""
    times, day = np.unique(days, return_inverse=True)
    at_risk = np.bincount(day)[::-1].cumsum()[::-1]
    event_free = np.cumprod(1 - np.bincount(day, ~is_censored) / at_risk)
    added = np.r_[1, event_free[:-1]] * np.bincount(day, is_outcome) / at_risk
    return float(added[times < horizon].sum())
