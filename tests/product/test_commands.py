import datetime as dt
import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from ehr_rationale import explain, predict, train


def test_from_simulate_to_a_page_with_no_other_option(ehr_rat):
    ehr_rat("simulate --patients 300 --events 20 --out data/ga.parquet")
    trained = ehr_rat("train --cohort data/ga.parquet")
    for expected in ("Rows read", "Regression on codes", "LightGBM on everything", "Number of codes alone"):
        assert expected in trained.stdout
    assert "Log OCPNS" in ehr_rat("evaluate").stdout
    page = ehr_rat("explain P000003")
    assert "Patient P000003" in page.stdout
    assert "Using the run in runs/" in page.stderr
    assert f"{json.loads(ehr_rat('evaluate --json').stdout)['auc']:.3f}" in trained.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "There is no file"),
        ("", "is empty"),
        ("patient_id,code,label", "no rows"),
        ("who,code,label a,I10,1", "--id-column"),
        ("patient_id,code a,I10", "no label column"),
        ("patient_id,code,label a,I10,1 b,I10,1", "one class only"),
    ],
)
def test_bad_input_gets_one_paragraph_and_leaves_nothing(ehr_rat, write, content, message):
    if content is not None:
        write(content)
    (error,) = [
        line for line in ehr_rat("train --cohort claims.csv", fails=True).stderr.splitlines() if "Error" in line
    ]
    assert message in error
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain P000003", "no finished run"),
        ("evaluate --run nowhere", "no run in nowhere"),
        ("explain P00003 --run {run}", "Did you mean P000003"),
        ("explain P000003 --run {run} --without Q99", "has no code Q99"),
        ("predict --run {run} --cohort a.csv --out a.csv", "also an input"),
        ("train --cohort a.csv --budget 2.5", "whole number"),
        ("train --resume", "no unfinished run"),
    ],
)
def test_mistakes_name_their_remedy(ehr_rat, run, write, line, message):
    write("patient_id,code\na,I10", "a.csv")
    assert message in ehr_rat(line.format(run=run), fails=True).stderr


def test_help_and_a_saved_page_do_not_load_torch(run):
    program = (
        "import sys; from ehr_rationale.cli.main import cli\n"
        f"for line in (['--help'], ['explain', 'P000003', '--run', {str(run)!r}]): cli(line, standalone_mode=False)\n"
        "assert not {'torch', 'sklearn', 'transformers'} & set(sys.modules)"
    )
    assert "Patient P000003" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_twenty_patients_train(small):
    run = train(small.cohort.filter(pl.col("patient_id") < "P000020"))
    assert 0 < explain("P000003", run=run).risk < 1


def test_no_history_and_unseen_codes_are_flagged_and_scored(run, write):
    rows = "late,I10,2024-06-01 odd,A00.0,2023-06-01 kin,H35.3133,2023-06-01"
    found = predict(write(f"patient_id,code,date {rows}"), run=run, index_date="2024-01-01")
    assert found["patient_id"].to_list() == ["kin", "late", "odd"]
    assert found["thin_history"].all()
    assert found["unseen_codes"].to_list() == [1, 0, 1]
    assert found["risk"][0] > found["risk"][1] == pytest.approx(found["risk"][2])


@pytest.fixture(scope="module")
def designed(small, tmp_path_factory):
    claims, out = small.cohort.drop("label", "index_date"), tmp_path_factory.mktemp("designed") / "run"
    design = {"outcome": "H35.3132", "index_date": "2022-06-01", "horizon": 200, "lookback": 400, "gap": 30}
    return train(claims, epochs=1, audit=False, exclude_codes="Z01", out=out, **design)


def test_predict_applies_the_look_back_and_gap_but_no_follow_up_rule(designed, write):
    rows = "a,I10,2029-12-20 a,E66.9,2029-06-01 a,Z96.1,2025-01-01 a,Z01.00,2029-06-01 a,H35.3132,2029-07-01"
    page = explain("a", run=designed, cohort=write(f"patient_id,code,date {rows}"), index_date="2030-01-01")
    assert [entry.code for entry in page.history] == ["E66.9", "H35.3132"]


def test_predict_on_the_day_after_an_extract_scores_all_its_living_members(designed, write, caplog):
    write("patient_id,code,date ill,I10,2029-06-01 dead,I10,2029-06-01", "extract/claims.csv")
    members = [
        f"{who},2020-01-01,2029-12-31,{died}" for who, died in [("ill", ""), ("well", ""), ("dead", "2029-07-01")]
    ]
    write(" ".join(["patient_id,start_date,end_date,death_date", *members]), "extract/members.csv")
    assert predict("extract", run=designed, index_date="2030-01-01")["patient_id"].to_list() == ["ill", "well"]
    assert "Leaving out 1 patient:" in caplog.text


def test_meds_evaluation_accepts_the_predictions(planted, run, ehr_rat):
    from meds_evaluation.evaluate import evaluate_binary_classification

    planted.cohort.head(20_000).with_columns(pl.col("patient_id").str.replace("P", "1")).write_parquet("c.parquet")
    ehr_rat(f"predict --run {run} --cohort c.parquet --meds --out meds.parquet")
    figures = evaluate_binary_classification(pl.read_parquet("meds.parquet"))
    assert figures["samples_equally_weighted"]["roc_auc_score"] > 0.75


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_long_history_keeps_its_newest_events_and_any_loss_is_reported(small, preset, caplog):
    run, today = train(small.cohort, preset=preset, epochs=1, audit=False), dt.date(2024, 1, 1)
    days = [today - dt.timedelta(back) for back in range(1, 1501)]
    history = pl.DataFrame({"patient_id": "long", "code": "H35.3132", "date": days, "index_date": today})
    (reason,) = predict(history, run=run, all_codes=True)["rationale"][0]
    assert max(reason["dates"]) == days[0]
    assert len(reason["dates"]) == (511 if preset == "paper" else 1500)
    assert ("989 older events are not read" in caplog.text) == (preset == "paper")


def test_a_mistyped_command_does_not_repeat_a_password(ehr_rat):
    said = ehr_rat("prepare postgresql://analyst:s3cret@localhost/cdm --out cohort.csv", fails=True).stderr
    assert "unexpected extra argument" in said
    assert "s3cret" not in said
