import csv
import json
from pathlib import Path

import polars as pl
import pytest

from ehr_rationale import explain, predict, report, train, worklist
from ehr_rationale.reports.wording import FOOTER, frequency, percent

HOSTILE = ["[red]x", "<script>alert(1)</script>", "=1+1", "\x1b[31mred"]


@pytest.fixture(scope="module")
def highest(predicted):
    return predicted.sort("risk").row(-1, named=True)


@pytest.mark.parametrize("columns", [80, 120])
def test_the_page_fits_the_width_and_speaks_plainly(run, highest, ehr_rat, columns):
    page = ehr_rat(f"explain {highest['patient_id']} --run {run}", COLUMNS=str(columns)).stdout
    assert max(map(len, page.splitlines())) <= columns
    for expected in ("Much higher than average", "in 100", "raises", "●", "left out", FOOTER):
        assert expected in page
    assert all(reason["code"] in page for reason in highest["rationale"])
    assert not any(jargon in page for jargon in ("CPNS", "logit", "\x1b", "trained on this patient"))


def test_options_list_what_was_left_out_and_add_cpns(run, highest, ehr_rat):
    page = ehr_rat(f"explain {highest['patient_id']} --run {run} --all --technical").stdout
    assert "CPNS" in page
    assert all(entry.code in page for entry in explain(highest["patient_id"], run=run).left_out)


def test_a_training_patient_gets_a_warning(planted, run):
    patient = planted.patients.filter(split="train")["patient_id"][0]
    assert any("trained on this patient" in warning for warning in explain(patient, run=run).warnings)


def test_without_is_the_model_run_again_on_less_history(planted, run, highest):
    patient, code = highest["patient_id"], highest["rationale"][0]["code"]
    page = explain(patient, run=run, without=code.lower().replace(".", ""))
    rest = planted.cohort.filter(pl.col("code") != code, patient_id=patient)
    assert page.risk == pytest.approx(predict(rest, run=run)["risk"][0], abs=1e-5)
    assert page.risk < page.risk_with


def test_the_worklist_is_in_order_of_risk_with_reasons(run):
    found = worklist(run, top=5)
    assert found["risk"].is_sorted(descending=True)
    assert found["reason_1"][0].startswith(explain(found["patient_id"][0], run=run).rationale[0].code)


def test_no_risk_reads_as_certain():
    assert [percent(risk) for risk in (0.0002, 0.034, 0.999)] == ["under 0.1%", "3.4%", "over 99%"]
    assert [frequency(risk) for risk in (0.004, 0.999)] == ["about 4 in 1,000", "about 99 in 100"]


@pytest.mark.parametrize("text", HOSTILE)
def test_users_text_stays_text(small, ehr_rat, text):
    cause = pl.col("code") == "H35.3132"
    patient = small.cohort.filter(cause)["patient_id"][0]
    cohort = small.cohort.with_columns(
        pl.col("patient_id").replace(patient, text),
        code=pl.when(cause).then(pl.lit(text)).otherwise("code"),
        code_system=pl.when(cause).then(pl.lit("local")).otherwise(pl.lit("ICD10CM")),
    )
    run = train(cohort, epochs=1, audit=False, method="full")
    shown = text.replace("\x1b", "\\x1b")
    assert ehr_rat("explain --all", text).stdout.count(shown) >= 2
    assert json.loads(ehr_rat("explain --json", text).stdout)["patient_id"] == text
    for line in ("drivers --out drivers.csv", "worklist --top 999 --out worklist.csv"):
        terminal = ehr_rat(line, COLUMNS="200").stdout
        assert shown in terminal
        assert "\x1b" not in terminal
        with Path(line.split()[-1]).open() as file:
            assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    assert "<script" not in report("report.html", run=run, include=[text]).read_text().lower()
