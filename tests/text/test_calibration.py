import numpy as np
import pytest
from scipy.special import softmax

from ehr_rationale.metrics.class_calibration import slope_and_shifts
from ehr_rationale.risk.outcome import Outcome


@pytest.fixture(scope="module")
def truth():
    """True logits of three classes, and labels drawn from them."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (4000, 3))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize("bias", [(0, 0, 0), (3, 0, -1)])
def test_overconfident_chances_are_put_right_and_shifted_only_if_biased(truth, bias):
    logits, labels = truth
    given = 3 * logits + bias
    slope, shifts = slope_and_shifts(given, labels)
    assert bool(shifts) == any(bias)
    assert Outcome(slope=slope, class_shifts=shifts).chances(given) == pytest.approx(softmax(logits, 1), abs=0.05)


def test_a_faultless_validation_set_does_not_give_certainty():
    labels = np.arange(20) % 2
    logits = np.eye(2)[labels]
    assert 0.75 < Outcome(slope=slope_and_shifts(logits, labels)[0]).chances(logits).max() < 0.99
