"""The scorecard's parts, each against a truth that is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from ehr_rationale.facts.review import Review
from ehr_rationale.scorecard.fitting import fit_scorecard
from ehr_rationale.scorecard.interactions import fit_interactions
from ehr_rationale.scorecard.posterior import Problem, fit_posterior
from ehr_rationale.tokens import sampling
from ehr_rationale.tokens.examples import ID, Splits
from tests.model import toys

PLAIN = replace(toys.SPACE, is_measured=np.zeros(toys.IDS, bool))


def fitted(examples, space=PLAIN, teacher=None, val=None):
    nothing = np.zeros(toys.IDS, bool)
    review = Review(nothing, ~nothing, *[nothing] * 5)
    return fit_scorecard(Splits(examples, val or examples), space, review, teacher=teacher)


def regression(effects, count=4000, seed=0, **given):
    """Columns that one example in five has, with these true effects."""
    rng = np.random.default_rng(seed)
    columns, none = rng.random((count, len(effects))) < 0.2, np.zeros(len(effects), int)
    labels = (rng.random(count) < expit(columns @ effects - 1)).astype(int)
    problem = Problem(
        np.ones((count, 1)), sparse.csc_array(columns, dtype=np.float32), none, none, none > 0, labels,
        np.ones(count), np.zeros(count),
    )  # fmt: skip
    return replace(problem, **given)


def test_the_posterior_finds_a_few_effects_among_many_columns_and_leaves_the_rest_at_zero():
    effects = np.r_[1.2, -1.0, 0.7, np.zeros(200)]
    problem = regression(effects)
    found = fit_posterior(problem)
    oracle = LogisticRegression(C=1e6).fit(problem.columns[:, :3].toarray(), problem.labels)
    np.testing.assert_allclose(found.means[:3], oracle.coef_[0], atol=0.06)
    assert found.chances[:3].min() > 0.99
    assert np.abs(found.means[3:]).mean() < 0.005


def test_the_posteriors_variance_is_its_error():
    effects = np.random.default_rng(1).normal(0, 0.3, 150)
    found = fit_posterior(regression(effects))
    assert np.mean((found.means - effects) ** 2 / found.variances) == pytest.approx(1, abs=0.3)


def test_a_weight_keeps_its_sign_and_a_certain_one_stays_in():
    given = {"signs": np.array([0, 1, 1, 1]), "is_certain": np.array([False, False, False, True])}
    found = fit_posterior(regression(np.array([-1.0, -1.0, 1.0, 0.0]), **given))
    assert found.means[0] < -0.8 < 0.8 < found.means[2]
    assert -1e-3 < found.means[1] < 0.02
    assert found.means[3] > 0.01


def test_a_pair_that_is_worse_than_its_sum_is_found_and_no_other():
    examples = toys.examples([6] * 30_000)
    ids = examples.column(ID)
    examples = examples.keep(
        np.isin(np.arange(len(ids)), np.unique(examples.owners() * toys.IDS + ids, return_index=True)[1])
    )
    ids = examples.column(ID)
    has = {token: examples.total(ids == token) for token in (5, 6, 7)}
    terms = np.isin(ids, [5, 6, 7]) * np.float32(0.8)
    additive = examples.total(terms) - 2
    labels = np.random.default_rng(0).random(len(examples)) < expit(additive + 1.0 * has[5] * has[6])
    examples = replace(examples, labels=labels.astype(int))
    found, _ = fit_interactions(examples, terms, additive, toys.IDS)
    added = examples.total(terms * (found.together(examples, ids, terms) - 1))
    assert added[(has[5] * has[6] * (1 - has[7])) > 0].mean() == pytest.approx(1, abs=0.25)
    assert abs(added[(has[5] * has[7] * (1 - has[6])) > 0].mean()) < 0.15


def test_a_teacher_is_heeded_only_if_it_knows_more():
    effects, everyone = np.random.default_rng(2).normal(0, 0.3, toys.IDS), toys.examples([6] * 9000)

    def truth(examples):
        return examples.total(effects[examples.column(ID)]) - 1

    everyone = replace(everyone, labels=(np.random.default_rng(3).random(9000) < expit(truth(everyone))).astype(int))
    train, val = everyone.take(np.arange(1000)), everyone.take(np.arange(1000, 9000))
    alone, taught, misled = (fitted(train, val=val, teacher=one) for one in (None, truth, lambda some: -truth(some)))
    assert (taught.is_taught, misled.is_taught) == (True, False)
    assert np.std(taught.log_odds(val) - truth(val)) < np.std(alone.log_odds(val) - truth(val)) / 2


def with_cause(examples, rate, rate_with_cause):
    """Token 7 is the cause."""
    has_cause = examples.total(examples.column(ID) == 7) > 0
    labels = np.random.default_rng(1).random(len(examples)) < np.where(has_cause, rate_with_cause, rate)
    return replace(examples, labels=labels.astype(int)), has_cause


def test_a_sampled_scorecard_keeps_the_cases_and_the_base_rate(monkeypatch):
    examples, has_cause = with_cause(toys.examples([3] * 20_000), 0.01, 0.1)
    monkeypatch.setattr(sampling, "MOST_TOKENS", 3 * 2000)
    risks = expit(fitted(examples).log_odds(examples))
    assert risks[~has_cause].mean() == pytest.approx(0.01, abs=0.004)
    assert risks[has_cause].mean() == pytest.approx(0.1, abs=0.03)


def test_a_patients_many_index_dates_are_no_more_evidence_than_one():
    once, _ = with_cause(toys.examples([3] * 400), 0.2, 0.6)
    repeated = once.take(np.repeat(np.arange(400), 10))
    strangers = replace(repeated, patients=np.arange(4000))
    expected, found, overfitted = (fitted(examples).log_odds(once) for examples in (once, repeated, strangers))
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
    log_odds = 2 * (examples.total(tokens == 7) > 0) + 1.0 * habit - 2
    examples = replace(examples, labels=(rng.random(12_000) < expit(log_odds)).astype(int))
    scorecard = fitted(examples, space).scorecard
    assert scorecard.weights[7, 0] > 1
    assert (scorecard.read_as[8:15] == 3).all()
    assert (scorecard.read_as[15:] != 3).any()
