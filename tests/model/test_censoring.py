"""Weights for those who left give the true rate, on simulated cohorts whose every outcome is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from ehr_rationale import InputError
from ehr_rationale.risk.censoring import LEFT, OUTCOME, FollowUp, status, statuses
from ehr_rationale.tokens.examples import ID
from tests.model import toys

HORIZON, PATIENTS = 365, 6000


def cohort(leaving, seed):
    """Five tokens make a patient ill. `leaving(illness, rng)` gives the last day that each would be seen."""
    examples, rng = toys.examples([6] * PATIENTS, seed), np.random.default_rng(seed)
    illness = examples.total(examples.column(ID) < 8)
    is_case = rng.random(PATIENTS) < expit(1.2 * illness - 2.4)
    outcomes = np.where(is_case, rng.integers(HORIZON, size=PATIENTS), 10**9)
    last_seen = leaving(illness, rng).astype(np.int64)
    follow_up = FollowUp(np.minimum(outcomes, last_seen), np.where(outcomes <= last_seen, OUTCOME, LEFT))
    return replace(examples, context=0 * examples.context), follow_up, is_case.mean()


def error(status, true_rate):
    return np.average(status.labels, weights=status.weights) - true_rate


WAYS_OF_LEAVING = {
    "by chance": lambda illness, rng: rng.exponential(450, PATIENTS),
    "the ill sooner": lambda illness, rng: rng.exponential(800 * np.exp(-0.6 * illness)),
    "the well sooner": lambda illness, rng: rng.exponential(300 * np.exp(0.6 * illness)),
    # Far from the proportional hazards that the weights assume.
    "the ill on one day": lambda illness, rng: np.where(
        rng.random(PATIENTS) < np.where(illness > 1, 0.6, 0.1), 120, rng.exponential(900, PATIENTS)
    ),
}


@pytest.mark.parametrize("way", WAYS_OF_LEAVING)
def test_the_weighted_rate_is_the_true_one_when_half_leave(way):
    errors = []
    for seed in range(3):
        examples, follow_up, true_rate = cohort(WAYS_OF_LEAVING[way], seed)
        assert 0.4 < follow_up.is_lost(HORIZON).mean() < 0.6
        errors.append(error(statuses(examples, toys.SPACE, follow_up, HORIZON)[HORIZON], true_rate))
    assert np.mean(errors) == pytest.approx(0, abs=0.012)


def test_kaplan_meier_alone_is_too_low_when_the_ill_leave_sooner():
    _, follow_up, true_rate = cohort(WAYS_OF_LEAVING["the ill sooner"], seed=0)
    assert error(status(follow_up, HORIZON, np.zeros(PATIENTS)), true_rate) < -0.02


def test_a_horizon_that_nobody_reaches_is_refused():
    examples, follow_up, _ = cohort(lambda illness, rng: rng.integers(200, size=PATIENTS), seed=0)
    with pytest.raises(InputError, match="Nobody is followed"):
        statuses(examples, toys.SPACE, follow_up, HORIZON)
