"""The rationale is the reason, and the audits would notice if it were not."""

import numpy as np
import polars as pl
import pytest
import torch
from accelerate import Accelerator
from sklearn.metrics import roc_auc_score

from ehr_rationale import evaluate, explain, predict, train
from ehr_rationale.evaluation.faithfulness import faithfulness
from ehr_rationale.model.methods.auditor import Auditor
from ehr_rationale.model.methods.base import Selection
from ehr_rationale.model.methods.full import Full
from ehr_rationale.model.networks.blueprint import Blueprint
from ehr_rationale.settings import resolve
from ehr_rationale.tokens.examples import ID, MARK, UNKNOWN, Splits
from ehr_rationale.tokens.ranking import top_tokens
from ehr_rationale.training.loop import Trainer
from tests.model import toys


def cut_to_rationales(cohort, predicted):
    shown = predicted.select("patient_id", "rationale").explode("rationale").unnest("rationale").explode("dates")
    people = cohort.drop("code", "date").unique().join(predicted, on="patient_id", how="semi")
    return people.join(shown.select("patient_id", "code", date="dates"), on="patient_id", how="left")


def test_the_rationale_alone_gives_the_same_risk(planted, run, predicted):
    again = predict(cut_to_rationales(planted.cohort, predicted), run=run, all_codes=True)
    np.testing.assert_allclose(again["risk"], predicted["risk"], atol=1e-4)


@pytest.mark.parametrize("recipe", ["equation3", "bounded", "vib", "expred"])
def test_the_guarantee_holds_for_every_selecting_method(small, recipe):
    run = train(small.cohort, rationales=small.causes, epochs=2, audit=False, **toys.RECIPES[recipe])
    whole = predict(small.cohort, run=run)
    assert 0 < whole["rationale"].list.len().sum() < whole["history_codes"].sum()
    again = predict(cut_to_rationales(small.cohort, whole), run=run, all_codes=True)
    np.testing.assert_allclose(again["risk"], whole["risk"], atol=1e-4)


def test_the_paper_preset_says_that_the_guarantee_does_not_hold(small, run):
    assert "does not hold" in explain("P000003", run=train(small.cohort, preset="paper", epochs=2)).footer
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


def test_all_codes_warns_past_the_budget(planted, run, caplog):
    predict(planted.cohort.head(500), run=run, all_codes=True)
    assert "more codes than the model's budget" in caplog.text


def test_the_budget_is_a_cap_and_not_a_quota(planted):
    run = train(planted.cohort.filter(pl.col("patient_id") < "P002000"), budget=2, epochs=2, audit=False)
    rationales = predict(planted.cohort, run=run, split="test")["rationale"]
    assert set(rationales.list.len()) == {0, 1, 2}
    assert rationales.explode().struct.field("effect").min() < 0


def test_shuffled_labels_give_chance_and_nearly_empty_rationales(planted):
    people = planted.patients.select("patient_id", pl.col("label").shuffle(seed=0))
    figures = evaluate(train(planted.cohort.drop("label"), patients=people, audit=False))
    assert figures["auc"] == pytest.approx(0.5, abs=0.05)
    assert figures["rationales"]["mean_codes"] < 0.3


def test_the_audit_passes_an_honest_selector(run):
    audit = evaluate(run)["faithfulness"]
    assert not audit["smuggling"]["fires"]
    assert audit["risk_moved_without"] > 0.1 > 10 * abs(audit["sufficiency"])
    assert audit["random_rationale_auc"] < audit["smuggling"]["auditor_auc"] - 0.1


class Smuggler(Full):
    """Sees the telling code 3, hides it, and passes on the news by showing an odd or an even code instead."""

    def survey(self, splits):
        super().survey(splits)
        self.screen.live.fill_(1)

    def stages(self):
        return [self.predictor_stage("Predictor", self.predictor, 4, data=lambda s: Splits(*map(self.rationales, s)))]

    def select(self, examples):
        ids = examples.tokens()[:, ID]
        message = np.repeat(examples.total(ids == 3) > 0, examples.lengths)
        scores = ((ids % 2 == message) & (ids != 3)).astype(np.float32)
        return Selection(top_tokens(examples, scores, 1), scores)


def test_the_audit_fires_on_a_selector_that_smuggles_the_label():
    examples = toys.examples([15] * 1500)
    examples = examples.with_field(MARK, UNKNOWN)
    examples.labels[:] = examples.targets[:] = examples.total(examples.tokens()[:, ID] == 3) > 0
    first, second, test = map(examples.take, np.split(np.arange(1500), [900, 1100]))
    torch.manual_seed(0)
    smuggler = Smuggler(Blueprint.new(resolve({"method": "full", "anchor": False}).training, toys.SPACE))
    Trainer(smuggler, Accelerator()).fit(Splits(first, second))
    auditor = Auditor(smuggler)
    Trainer(auditor, Accelerator()).fit(Splits(first, second))
    assert roc_auc_score(test.labels, np.diff(smuggler.logits(smuggler.rationales(test)))) > 0.9
    assert faithfulness(smuggler, auditor, test, lambda logits: np.diff(logits)[:, 0])["smuggling"]["fires"]
