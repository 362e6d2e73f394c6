import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from ehr_rationale.metrics.calibration import at_thresholds, calibration
from ehr_rationale.metrics.discrimination import Bootstrap
from ehr_rationale.metrics.logistic import Logistic


def scored(count):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=count)
    return labels, (labels + rng.normal(size=count)).round(1)


def test_areas_agree_with_scikit_learn_ties_and_weights_included():
    (labels, scores), weights = scored(300), np.linspace(0, 3, 300)
    draws = Bootstrap(labels, {"a": scores, "b": 2 * scores}, weights=weights)
    found = draws.areas("a")
    assert found.auc == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights))
    assert found.auprc == pytest.approx(average_precision_score(labels, scores, sample_weight=weights))
    assert found.auc_interval[0] < found.auc < found.auc_interval[1]
    assert draws.difference("a", "b") == (0, [0, 0])


def test_repeating_a_patients_rows_does_not_narrow_an_interval():
    labels, scores = scored(200)
    once = Bootstrap(labels, {"a": scores}).areas("a")
    repeated = Bootstrap(np.tile(labels, 12), {"a": np.tile(scores, 12)}, np.tile(np.arange(200), 12)).areas("a")
    assert repeated.auc_interval == pytest.approx(once.auc_interval)


def test_overconfident_risks_have_a_slope_below_one():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(size=20_000)
    labels = (rng.logistic(size=20_000) < log_odds).astype(int)
    assert calibration(labels, expit(2 * log_odds), np.ones(20_000)).slope == pytest.approx(0.5, abs=0.03)


def test_thresholds_known_by_hand():
    (row,) = at_thresholds(np.array([1, 1, 0, 0]), np.array([0.9, 0.1, 0.3, 0.1]), np.ones(4), [0.2])
    assert (row.sensitivity, row.ppv, row.net_benefit) == pytest.approx((0.5, 0.5, 0.25 - 0.25 / 4))


def test_the_regression_agrees_with_scikit_learn_and_its_errors_count_patients():
    labels, scores = scored(400)
    design = np.c_[scores, np.ones(400)]
    expected = LogisticRegression(C=100, fit_intercept=False, tol=1e-10).fit(design, labels).coef_[0]

    def fit(copies):
        rows = np.tile(np.arange(400), copies)
        model = Logistic(sparse.csr_array(design[rows]), labels[rows], np.ones(len(rows)), np.full(2, copies / 100))
        return model.fit(), model.standard_errors(model.fit(), rows)

    assert fit(1)[0] == pytest.approx(expected, abs=1e-5)
    assert fit(10)[1] == pytest.approx(fit(1)[1], rel=0.1)
