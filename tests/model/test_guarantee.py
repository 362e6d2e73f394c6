"""The predictor is given the page and nothing else.

That is all these tests show. The selector reads the whole history, so its choice of facts could still carry news of
the hidden ones. The last test has such a selector: it keeps the guarantee, and it takes the audit to catch it.
"""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ehr_rationale import TrainingError, evaluate, explain, predict, simulate, train
from ehr_rationale.networks import methods
from ehr_rationale.networks.methods.full import Full
from ehr_rationale.tokens.examples import POSITION, SCORE, Splits
from ehr_rationale.tokens.ranking import top_tokens
from ehr_rationale.tokens.rationalizer import Selection
from tests.model.reasons import cut_to_rationales, shown


def from_pages_alone(cohort, run, predicted):
    return predict(cut_to_rationales(cohort, predicted), run=run, all_codes=True, allow_unfamiliar=True)["risk"]


def test_the_rationale_alone_gives_the_same_risk(planted, run, predicted):
    np.testing.assert_allclose(from_pages_alone(planted.cohort, run, predicted), predicted["risk"], atol=1e-4)


def test_values_and_covariates_that_are_not_shown_do_not_reach_the_predictor(measured, measured_run):
    predicted = predict(measured.cohort, run=measured_run, split="test")
    for code in ("frailty", "housing=care home", "sodium", "creatinine"):
        assert 0 < len(shown(predicted).filter(code=code)) < len(predicted)
    np.testing.assert_allclose(from_pages_alone(measured.cohort, measured_run, predicted), predicted["risk"], atol=1e-4)


def test_the_site_does_not_reach_the_predictor(sited, sited_run):
    predicted = predict(sited.cohort, run=sited_run, split="val")
    np.testing.assert_allclose(from_pages_alone(sited.cohort, sited_run, predicted), predicted["risk"], atol=1e-4)


@pytest.mark.parametrize("recipe", ["equation3", "bounded", "vib", "expred"])
def test_the_guarantee_holds_for_every_selecting_method(few_labs, method_run, recipe):
    run = method_run(recipe)
    whole = predict(few_labs.cohort, run=run)
    assert 0 < whole["rationale"].list.len().sum() < whole["history_codes"].sum()
    np.testing.assert_allclose(from_pages_alone(few_labs.cohort, run, whole), whole["risk"], atol=1e-4)


def test_the_paper_preset_fails_this_test_and_says_so(few_labs, method_run, run):
    paper = method_run("paper")
    whole = predict(few_labs.cohort, run=paper)
    assert (from_pages_alone(few_labs.cohort, paper, whole) - whole["risk"]).abs().max() > 1e-3
    assert "does not hold" in explain("P000003", run=paper).footer
    assert "does not hold" not in explain("P000003", run=run).footer


def test_a_risk_does_not_depend_on_the_rest_of_the_file(planted, run, predicted):
    few = predicted.gather_every(200)
    cohort = planted.cohort.join(few, on="patient_id", how="semi").sample(fraction=1, shuffle=True, seed=0)
    np.testing.assert_allclose(predict(cohort, run=run)["risk"], few["risk"], atol=1e-5)


def test_an_effect_is_the_risk_less_the_risk_without_the_code(planted, run, predicted):
    patient = predicted.filter(pl.col("rationale").list.len() > 2).head(1)
    reason = patient["rationale"][0][0]
    rest = cut_to_rationales(planted.cohort, patient).filter(pl.col("code") != reason["code"])
    without = predict(rest, run=run, all_codes=True)["risk"][0]
    assert reason["effect"] == pytest.approx(patient["risk"][0] - without, abs=1e-4)


def test_the_audit_passes_an_honest_selector(run):
    audit = evaluate(run)["faithfulness"]
    assert not audit["smuggling"]["fires"]
    assert audit["risk_moved_without"] > 0.1 > 10 * abs(audit["sufficiency"])
    assert audit["random_rationale_auc"] < audit["smuggling"]["auditor_auc"] - 0.1


class Smuggler(Full):
    """Hides the telling codes, and passes on their news by showing the newest or the oldest of the others."""

    def stages(self):
        return [self.predictor_stage("Predictor", self.predictor, 4, data=lambda s: Splits(*map(self.rationales, s)))]

    def select(self, examples):
        terms = examples.column(SCORE)
        is_ill = np.repeat(examples.offsets + examples.total(terms) > -1, examples.lengths)
        scores = np.where(is_ill, 1, -1) * examples.column(POSITION) - 1000.0 * (np.abs(terms) > 0.1)
        return Selection(top_tokens(examples, scores, 1), scores)


def test_a_selector_that_smuggles_the_label_keeps_the_guarantee_and_fails_the_audit(monkeypatch):
    monkeypatch.setitem(methods.RECIPES, "vib", Smuggler)
    cohort = simulate(1500, events=20, signal=3).cohort
    with pytest.raises(TrainingError, match="failed its audit"):
        train(cohort, method="vib", out="run")
    assert not Path("run/model/model.json").exists()
    run = train(cohort, resume=True, audit=False, out="run")
    predicted, figures = predict(cohort, run=run, split="test"), evaluate(run)
    np.testing.assert_allclose(from_pages_alone(cohort, run, predicted), predicted["risk"], atol=1e-4)
    assert figures["auc"] > 0.7
