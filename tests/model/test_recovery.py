"""Trained on a simulated cohort, the default method finds what was planted, and nothing where nothing was."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from ehr_rationale import RationaleModel, drivers, evaluate, histories, predict, simulate, train
from ehr_rationale.runs.run import Run
from ehr_rationale.simulation.sites import SHORTCUTS
from tests.model.reasons import f1, shown


def test_the_default_recovers_the_causes_and_matches_the_regression(planted, run, predicted):
    figures = evaluate(run)
    assert f1(predicted, planted.causes) > 0.85
    assert figures["baselines"]["regression"]["difference"] > 0
    labelled = predicted.join(planted.patients, on="patient_id")
    assert figures["auc"] == pytest.approx(roc_auc_score(labelled["label"], labelled["risk"]), abs=1e-4)
    assert figures["calibration"]["slope"] == pytest.approx(1, abs=0.2)


def test_it_holds_when_proxies_stop_following_their_causes(run):
    shifted = simulate(6000, events=40, signal=1.5, shifted=True)
    assert f1(predict(shifted.cohort, run=run), shifted.causes) > 0.85


def test_drivers_are_the_causes_and_name_their_proxies(planted, run):
    found = drivers(run, top=12)
    assert set(found["code"]) <= set(planted.causes["code"])
    assert "H43.813" in found.filter(code="H35.3132")["proxies"][0].struct.field("code")


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_symptom_is_shown_when_recent_and_seldom_when_old(seed):
    """Each seed draws another cohort as well as other weights."""
    cohort = simulate(5000, events=10, signal=1.5, seed=seed).cohort
    X, y = histories(cohort)
    carriers = cohort.filter(code="H53.60").group_by("patient_id")
    carriers = carriers.agg(days=(pl.col("index_date") - pl.col("date")).min().dt.total_days())
    predicted = RationaleModel(seed=seed).fit(X, y).rationales(X.join(carriers, on="patient_id", how="semi"))
    carriers = carriers.join(shown(predicted).filter(code="H53.60"), on="patient_id", how="left")
    recent, old = (carriers.filter(when)["effect"] for when in (pl.col("days") < 300, pl.col("days") > 600))
    assert recent.is_not_null().mean() > 0.9
    assert old.is_not_null().mean() < 0.5
    assert old.fill_null(0).abs().mean() < recent.fill_null(0).mean() / 4


def test_shuffled_labels_give_chance_and_nearly_empty_rationales(planted):
    X, y = histories(planted.cohort)
    y = np.random.default_rng(0).permutation(y)
    predicted = RationaleModel().fit(X[:4000], y[:4000]).rationales(X[4000:])
    assert roc_auc_score(y[4000:], predicted["risk"]) == pytest.approx(0.5, abs=0.05)
    assert predicted["rationale"].list.len().mean() < 0.3


def test_prevalence_corrects_a_case_control_sample(planted):
    cohort = planted.cohort.filter(pl.col("patient_id") < "P002000")
    run = train(cohort, prevalence="2%", epochs=1, audit=False)
    assert evaluate(run)["calibration"]["mean_risk"] == pytest.approx(0.02, abs=0.007)


def risks_with(run, code, unit, courses):
    """Of patients who are alike but for one lab's two readings."""
    rows = [
        (f"{number}", code, unit, date, value)
        for number, course in enumerate(courses)
        for date, value in zip(("2023-01-01", "2023-10-01"), course, strict=True)
    ]
    cohort = pl.DataFrame(rows, schema=["patient_id", "code", "unit", "date", "value"], orient="row")
    cohort = cohort.with_columns(code_system=pl.lit("LAB"), age=75, frailty=4.2, housing=pl.lit("own home"))
    return predict(cohort, run=run, index_date="2023-11-01", allow_unfamiliar=True)["risk"].to_list()


def test_a_u_shaped_effect_is_recovered(measured_run):
    low, typical, high = risks_with(measured_run, "sodium", "mmol/L", [(133.0, 133.0), (140.0, 140.0), (147.0, 147.0)])
    assert min(low, high) > 3 * typical


def test_a_trend_is_recovered_though_the_last_reading_is_the_same(measured_run):
    falling, steady, rising = risks_with(measured_run, "creatinine", "mg/dL", [(1.5, 1.0), (1.0, 1.0), (0.67, 1.0)])
    assert rising > 2 * steady > 4 * falling


def test_labs_without_an_effect_are_seldom_shown(measured_run):
    codes = shown(Run.open(measured_run).predictions().collect())["code"]
    assert codes.is_in(["albumin", "calcium", "haemoglobin", "platelets"]).mean() < 0.03
    assert codes.is_in(["sodium", "creatinine", "hba1c"]).mean() > 0.25


def test_a_sites_habits_are_dropped_and_the_model_then_holds_at_a_new_site(sited, sited_run):
    X, y = histories(sited.cohort.drop("site"))
    is_new = X["split"] == "test"
    unaware = RationaleModel().fit(X.filter(~is_new), y[~is_new]).rationales(X.filter(is_new))
    aware = predict(sited.cohort.drop("site"), run=sited_run, split="test")
    assert set(SHORTCUTS.values()) <= set(shown(unaware)["code"])
    assert not set(SHORTCUTS.values()) & set(shown(aware)["code"])
    assert f1(aware, sited.causes) > 0.8
    assert roc_auc_score(y[is_new], aware["risk"]) > roc_auc_score(y[is_new], unaware["risk"]) + 0.01


def test_with_raising_only_every_reason_raises_the_risk(measured):
    X, y = histories(measured.cohort.filter(pl.col("patient_id") < "P002000"))
    predicted = RationaleModel(raising_only=True).fit(X[:1500], y[:1500]).rationales(X[1500:])
    assert min(shown(predicted)["effect"].min(), shown(predicted)["contribution"].min()) > 0
    assert (predicted["risk"] >= predicted["baseline"]).all()
    assert roc_auc_score(y[1500:], predicted["risk"]) > 0.8


def test_with_follow_up_the_mean_risk_is_the_true_one_though_the_ill_leave_early(followed, followed_run):
    predicted, people = Run.open(followed_run).predictions().collect(), followed.patients
    true = people["true_risk"].mean()
    is_case = (people["event"] == 1) & (people["followup_days"] < 365)
    assert is_case.mean() < true - 0.05
    assert predicted["risk"].mean() == pytest.approx(true, abs=0.025)
    assert np.corrcoef(predicted["risk"], people["true_risk"])[0, 1] > 0.9
    by_day = predicted.select(pl.selectors.starts_with("risk_by_day"), "risk").to_numpy()
    assert by_day.shape[1] == 4
    assert (np.diff(by_day) >= 0).all()


def test_a_range_holds_the_true_risk_about_four_times_in_five(planted, predicted):
    both = predicted.join(planted.patients, on="patient_id")
    assert 0.65 < both["true_risk"].is_between(both["risk_low"], both["risk_high"]).mean() < 0.97
