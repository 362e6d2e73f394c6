import html
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ehr_rationale import evaluate, explain, predict, report, train
from ehr_rationale.reports.wording import FAILED_AUDIT
from ehr_rationale.rivals.audit import judged, smuggling
from ehr_rationale.runs.cards import read_card
from ehr_rationale.runs.models import load_model
from ehr_rationale.runs.rivals import load_rivals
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


def test_the_auditor_owes_nothing_to_the_screen(small, small_run, model_and_examples):
    model, examples = model_and_examples
    unscreened = train(small.cohort, method="full", screen=False, epochs=1)
    with_screen = load_rivals(small_run / "model").read(model.screen.applied(examples), model.codes.space)
    assert with_screen.std() > 0.1
    np.testing.assert_array_equal(with_screen, load_rivals(unscreened / "model").read(examples, model.codes.space))


def test_a_few_patients_pass_nothing_however_many_index_dates_they_have(model_and_examples):
    _, examples = model_and_examples
    risks, kept = np.random.default_rng(0).random(len(examples)), np.ones(examples.lengths.sum(), bool)
    few = replace(examples, patients=np.arange(len(examples)) % 8)
    assert smuggling(examples, kept, risks, lambda _: risks).verdict == "passed"
    assert smuggling(few, kept, risks, lambda _: risks).verdict == "inconclusive"


def test_a_format_1_auditor_is_not_called_independent(ehr_rat):
    assert evaluate(FORMAT_1)["faithfulness"]["smuggling"]["verdict"] == "inconclusive"
    assert "not independent" in " ".join(ehr_rat(f"evaluate --run {FORMAT_1}").stdout.split())


def test_a_failed_audit_follows_the_model_to_its_readers(small, small_run, monkeypatch, caplog):
    monkeypatch.setattr("ehr_rationale.rivals.audit.judged", lambda *_: judged(0.6, 0.8, 0.2, (0.1, 0.3)))
    monkeypatch.setattr("ehr_rationale.rivals.audit.MIN_CLASS", 1)
    run, patient = train(small.cohort, epochs=1), small.cohort["patient_id"][0]
    assert FAILED_AUDIT in explain(patient, run=run).warnings
    assert FAILED_AUDIT not in explain(patient, run=small_run).warnings
    predict(small.cohort, run=run / "model")
    assert FAILED_AUDIT in caplog.text
    assert FAILED_AUDIT in html.unescape(report("elsewhere.html", run=run, cohort=small.cohort).read_text())


def test_a_format_1_run_that_failed_its_audit_says_so_too(tmp_path):
    summary = shutil.copytree(FORMAT_1, tmp_path / "run") / "summary.json"
    assert not read_card(tmp_path / "run/model").failed_audit
    summary.write_text(summary.read_text().replace('"fires": false', '"fires": true'))
    assert read_card(tmp_path / "run/model").failed_audit
