from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from ehr_rationale.model.networks import screen
from ehr_rationale.tokens.examples import ID
from tests.model import toys


def test_a_sampled_screen_keeps_the_cases_and_the_base_rate(monkeypatch):
    examples = toys.examples([3] * 20_000)
    has_cause = examples.total(examples.tokens()[:, ID] == 7) > 0
    labels = np.random.default_rng(1).random(len(examples)) < np.where(has_cause, 0.1, 0.01)
    monkeypatch.setattr(screen, "MAX_TOKENS", 3 * 2000)
    fitted = screen.Screen(toys.SPACE.lineage)
    fitted.fit(replace(examples, labels=labels.astype(int)), adaptive=True)
    assert fitted.effects.argmax() == 7
    assert expit(fitted.baseline[-1].item()) == pytest.approx(0.01, abs=0.004)
