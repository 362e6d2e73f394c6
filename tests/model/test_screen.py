from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from ehr_rationale.scorecard import fitting, sampling
from ehr_rationale.tokens.examples import ID
from tests.model import toys


def with_cause(examples, rate, rate_with_cause):
    """Token 7 is the cause."""
    has_cause = examples.total(examples.column(ID) == 7) > 0
    labels = np.random.default_rng(1).random(len(examples)) < np.where(has_cause, rate_with_cause, rate)
    return replace(examples, labels=labels.astype(int)), has_cause


def test_a_sampled_screen_keeps_the_cases_and_the_base_rate(monkeypatch):
    examples, has_cause = with_cause(toys.examples([3] * 20_000), 0.01, 0.1)
    monkeypatch.setattr(sampling, "SCREEN_TOKENS", 3 * 2000)
    risks = expit(fitting.fit_screen(examples, toys.SPACE).screen.log_odds(examples))
    assert risks[~has_cause].mean() == pytest.approx(0.01, abs=0.004)
    assert risks[has_cause].mean() == pytest.approx(0.1, abs=0.03)


def test_a_patients_many_index_dates_are_no_more_evidence_than_one():
    once, _ = with_cause(toys.examples([3] * 400), 0.2, 0.6)
    repeated = once.take(np.repeat(np.arange(400), 10))
    strangers = replace(repeated, patients=np.arange(4000))
    expected, found, overfitted = (
        fitting.fit_screen(examples, toys.SPACE).screen.log_odds(once) for examples in (once, repeated, strangers)
    )
    assert np.abs(found - expected).mean() < np.abs(overfitted - expected).mean() / 3


@pytest.mark.parametrize("category", [4, 3], ids=["a category", "every fact"])
def test_a_cause_outlives_a_category_whose_effect_differs_between_sites(category):
    """Tokens 7 to 14 are kinds of 4, and all are kinds of 3. At one site the category goes with the label."""
    rng, ids = np.random.default_rng(0), np.arange(toys.IDS)
    lineage = np.c_[ids, np.where((ids >= 7) & (ids < 15), 4, 3), np.where((ids >= 7) & (ids < 15), 3, 0)]
    space = replace(toys.SPACE, lineage=lineage, unknown=3, is_measured=np.zeros(toys.IDS, bool))
    examples = replace(toys.examples(rng.integers(1, 6, 12_000)), sites=rng.integers(3, size=12_000))
    tokens = examples.column(ID)
    habit = examples.total((lineage[tokens] == category).any(1)) * (examples.sites == 0)
    log_odds = 2 * (examples.total(tokens == 7) > 0) + 0.8 * habit - 2
    examples = replace(examples, labels=(rng.random(12_000) < expit(log_odds)).astype(int))
    screen = fitting.fit_screen(examples, space).screen
    assert screen.weights[7, 0] > 1
    assert (screen.read_as[8:15] == 3).all()
    assert (screen.read_as[15:] != 3).any()
