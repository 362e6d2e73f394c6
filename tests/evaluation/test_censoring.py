"""Against scikit-survival, and against the simulator's truth."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator
from sksurv.util import Surv

from ehr_rationale import drivers, evaluate
from ehr_rationale.evaluation.performance import risk_groups
from ehr_rationale.metrics.calibration import at_thresholds, calibration
from ehr_rationale.metrics.discrimination import auc
from ehr_rationale.metrics.incidence import aalen_johansen
from ehr_rationale.risk.censoring import FollowUp, status
from ehr_rationale.runs.run import Run

HORIZON = 100_000  # so many days that none is shared, since libraries break ties in different ways


@pytest.fixture(scope="module")
def survival():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-1, 1, 3000)
    outcome, leaving = rng.exponential(np.exp(-log_odds)), rng.exponential(1.5, 3000)
    days = np.unique((np.minimum(outcome, leaving) * HORIZON).astype(int), return_index=True)
    follow_up = FollowUp(days[0] + 1, (outcome < leaving)[days[1]].astype(int))
    return follow_up, expit(log_odds)[days[1]], status(follow_up, HORIZON, np.zeros(len(days[0])))


def test_auc_and_brier_score_agree_with_scikit_survival(survival):
    follow_up, risks, (labels, weights) = survival
    seen, day = Surv.from_arrays(follow_up.events == 1, follow_up.days), HORIZON - 1
    assert (weights == 0).mean() > 0.35
    assert auc(labels, risks, weights) == pytest.approx(cumulative_dynamic_auc(seen, seen, risks, day)[0][0], abs=1e-3)
    assert calibration(labels, risks, weights).brier == pytest.approx(
        brier_score(seen, seen, 1 - risks, day)[1][0], 1e-3
    )


def test_the_rate_and_net_benefit_agree_with_kaplan_meier(survival):
    follow_up, risks, (labels, weights) = survival

    def incidence(rows):
        days, event_free = kaplan_meier_estimator(follow_up.events[rows] == 1, follow_up.days[rows])
        return 1 - event_free[days < HORIZON][-1]

    assert calibration(labels, risks, weights).observed_rate == pytest.approx(incidence(risks > 0))
    flagged, (row,) = risks >= 0.3, at_thresholds(labels, risks, weights, [0.3])
    expected = flagged.mean() * (incidence(flagged) - (1 - incidence(flagged)) * 0.3 / 0.7)
    assert row.net_benefit == pytest.approx(expected, abs=0.01)


def test_with_death_competing_the_rate_is_aalen_and_johansens(followed):
    days, events = (followed.patients[name].to_numpy().astype(int) for name in ("followup_days", "event"))
    times, incidences = cumulative_incidence_competing_risks(events, days)
    expected = incidences[1][times < 365][-1]
    assert aalen_johansen(days, events == 1, events == 0, 365) == pytest.approx(expected)
    labels, weights = status(FollowUp(days, events), 365, np.zeros(len(days)))
    assert np.average(labels, weights=weights) == pytest.approx(expected)


def test_evaluate_finds_what_full_follow_up_would_have(followed, followed_run):
    figures, truth = evaluate(followed_run), followed.patients.filter(split="test")
    risks = Run.open(followed_run).scores().filter(split="test").collect()["risk"]
    trees = pl.read_parquet(followed_run / "baselines.parquet")["trees"]
    assert figures["censored"] > 0.3 * len(truth)
    assert figures["auc"] == pytest.approx(roc_auc_score(truth["label"], risks), abs=0.03)
    assert figures["baselines"]["trees"]["auc"] == pytest.approx(roc_auc_score(truth["label"], trees), abs=0.03)
    for rate in (figures["calibration"]["observed_rate"], trees.mean()):
        assert rate == pytest.approx(truth["label"].mean(), abs=0.04)
    tenths = evaluate(followed_run, min_count=1)["deciles"]
    followed_up = [row for row in tenths if row["aalen_johansen"] is not None]
    assert len(followed_up) >= 8
    assert np.mean([abs(row["observed"] - row["aalen_johansen"]) for row in followed_up]) < 0.03


def test_no_group_of_risk_has_a_rate_that_counts_a_few_cases():
    labels = [number in (3, *range(150, 165), *range(450, 495)) for number in range(500)]
    scores = pl.DataFrame({"patient_id": range(500), "risk": range(500), "label": labels, "weight": 1.0})
    groups = risk_groups(scores.cast({"label": pl.Int8}), "risk", min_count=11)
    assert [(len(group), group["label"].sum()) for group in groups] == [(200, 16), (300, 45)]


def test_drivers_count_those_who_left_as_neither_cases_nor_controls(followed, followed_run):
    found = drivers(followed_run, top=5).drop_nulls("cases")
    assert (found["cases"] + found["controls"] < 0.8 * found["shown"]).all()
    assert found["confirmed"].any()
    assert set(found["code"]) <= set(followed.causes["code"])
