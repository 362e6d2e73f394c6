import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ehr_rationale import evaluate, predict, train
from ehr_rationale.model.cautions import FAILED_AUDIT, NO_BETTER_THAN_CHANCE, cautions
from ehr_rationale.rivals.audit import judged, smuggling
from ehr_rationale.runs.models import SavedModel, load_model
from ehr_rationale.runs.run import Run

FORMAT_1 = Path(__file__).parents[1] / "product/fixtures/format-1/run"


@pytest.mark.parametrize(
    ("on_whole", "gap", "interval", "verdict"),
    [
        (0.8, 0.002, [-0.01, 0.012], "passed"),
        (0.86, 0.06, [-0.02, 0.14], "inconclusive"),
        (0.8, 0.0, [-0.05, 0.05], "inconclusive"),
        (0.8, None, None, "inconclusive"),
        (0.81, 0.06, [0.01, 0.11], "inconclusive"),
        (0.86, 0.06, [0.01, 0.11], "failed"),
    ],
)
def test_a_pass_rules_out_a_large_gap_and_a_weak_auditor_fails_nobody(on_whole, gap, interval, verdict):
    found = judged(0.8, on_whole, gap, interval)
    assert (found.verdict, found.fires) == (verdict, verdict == "failed")


@pytest.fixture(scope="module")
def model_and_examples(small_run):
    model = load_model(small_run / "model")
    return model, model.codes.examples(Run.open(small_run).cohort)


def test_a_few_patients_pass_nothing_however_many_index_dates_they_have(model_and_examples):
    _, examples = model_and_examples
    risks, kept = np.random.default_rng(0).random(len(examples)), np.ones(examples.lengths.sum(), bool)
    few = replace(examples, patients=np.arange(len(examples)) % 8)
    assert smuggling(examples, kept, risks, lambda _: risks).verdict == "passed"
    assert smuggling(few, kept, risks, lambda _: risks).verdict == "inconclusive"


def test_a_format_1_audit_is_not_called_a_pass(ehr_rat):
    assert evaluate(FORMAT_1)["faithfulness"]["smuggling"]["verdict"] == "inconclusive"
    assert "Audit inconclusive" in " ".join(ehr_rat(f"evaluate --run {FORMAT_1}").stdout.split())


def test_a_scorecard_that_beats_its_auditor_is_saved_and_not_called_a_pass(small, monkeypatch):
    monkeypatch.setattr("ehr_rationale.model.fitting.smuggling", lambda *_: judged(0.6, 0.8, 0.2, (0.1, 0.3)))
    run = Run.open(train(small.cohort, encoder="none"))
    assert run.card.outcome.beats_chance
    assert run.summary["faithfulness"]["smuggling"]["verdict"] == "inconclusive"


def test_a_model_that_is_no_better_than_chance_passes_no_audit_and_every_risk_says_so(small):
    shuffled = small.patients.select("patient_id", label=np.random.default_rng(0).permutation(small.patients["label"]))
    cohort = small.cohort.drop("label").join(shuffled, on="patient_id")
    run = train(cohort)
    assert evaluate(run)["faithfulness"]["smuggling"]["verdict"] == "inconclusive"
    assert predict(cohort, run=run)["caution"].str.starts_with(NO_BETTER_THAN_CHANCE).all()


def test_a_saved_model_that_failed_its_audit_says_so(tmp_path):
    summary = shutil.copytree(FORMAT_1, tmp_path / "run") / "summary.json"
    assert not SavedModel(tmp_path / "run/model").card.failed_audit
    summary.write_text(summary.read_text().replace('"fires": false', '"fires": true'))
    assert FAILED_AUDIT in cautions(SavedModel(tmp_path / "run/model").card)
