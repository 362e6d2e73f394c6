import json
import shutil

import polars as pl
import pytest

from benchmarks.confirmation import shuffled
from ehr_rationale import drivers, simulate, train
from ehr_rationale.runs.run import Run


@pytest.fixture(scope="module")
def found(run):
    return drivers(run)


@pytest.fixture(scope="module")
def recoded(shared_run):
    """One cause is hypertension, half of it in ICD-9. Another is nearly always coded beside a second code."""
    number = pl.col("patient_id").str.tail(4).cast(int)
    cohort = simulate(3000, events=10, signal=2).cohort.with_columns(pl.col("code").replace("F17.210", "I10"))
    is_earlier = (pl.col("code") == "I10") & (number % 2 == 0)
    cohort = cohort.with_columns(
        code=pl.when(is_earlier).then(pl.lit("401.9")).otherwise("code"),
        code_system=pl.when(is_earlier).then(pl.lit("ICD9CM")).otherwise(pl.lit("ICD10CM")),
    )
    twin = cohort.filter(pl.col("code") == "H35.363", number % 50 > 0).with_columns(code=pl.lit("T78.40XA"))
    return shared_run("recoded", pl.concat([cohort, twin]), audit=False)


def test_what_is_confirmed_is_a_cause_and_pages_are_told(planted, run, found):
    confirmed = set(found.filter("confirmed")["code"])
    assert len(confirmed) >= 10
    assert confirmed <= set(planted.causes["code"])
    opened = Run.open(run)
    codes = opened.tokenizer.vocabulary.table["code"]
    assert {codes[token] for token, held in opened.confirmed.items() if held} == confirmed


def test_a_reason_that_fails_on_other_patients_is_not_confirmed(planted, run, found):
    test = planted.cohort.filter(split="test")
    others = test["patient_id"].unique().sort()
    moved = (
        pl.when(code="H35.3132").then(pl.col("patient_id").replace(others, others.shuffle(0))).otherwise("patient_id")
    )
    people = planted.patients.filter(split="test").drop("true_risk")
    here = drivers(run, cohort=test.select("date", "code", patient_id=moved), patients=people)
    row = here.filter(code="H35.3132").row(0, named=True)
    assert not row["confirmed"]
    assert row["effect_low"] < 0.02 < row["effect"]
    assert here["confirmed"].sum() >= 7


def test_shuffled_labels_confirm_nothing(planted, run):
    assert not drivers(run, cohort=shuffled(planted.cohort.filter(split="test"), 0))["confirmed"].any()


def test_a_model_of_noise_says_so(small, caplog):
    noise = train(shuffled(small.cohort, 0), epochs=1, audit=False)
    assert not drivers(noise, min_count=1)["confirmed"].any()
    assert "no better than chance" in caplog.text


def test_patients_it_was_fitted_to_confirm_nothing(planted, run):
    assert not drivers(run, cohort=planted.cohort.filter(split="val"))["confirmed"].any()


def test_fewer_patients_to_check_on_give_wider_intervals(planted, run, found):
    few = planted.cohort.filter(pl.col("patient_id") < "P001500", split="test")
    both = found.join(drivers(run, cohort=few), on="code")
    widths = [(both[f"effect_high{side}"] - both[f"effect_low{side}"]).median() for side in ("", "_right")]
    assert widths[1] > 1.5 * widths[0] > 0.1


def test_a_model_folder_alone_is_tested_on_another_cohort(planted, run, found, ehr_rat):
    shutil.copytree(run / "model", "model")
    planted.cohort.filter(split="test").write_parquet("other.parquet")
    rows = json.loads(ehr_rat("drivers --run model --cohort other.parquet --json").stdout)
    assert {row["code"] for row in rows if row["confirmed"]} == set(found.filter("confirmed")["code"])


def test_a_measurement_has_its_unit_its_trend_and_what_is_typical(measured_run):
    rows = {row["code"].lower(): row for row in drivers(measured_run).to_dicts()}
    sodium, creatinine = rows["sodium"], rows["creatinine"]
    assert sodium["unit"] == "mmol/L"
    assert sodium["low_value"] < sodium["typical"] == pytest.approx(140, abs=1)
    assert sodium["high_value"] > sodium["typical"]
    assert (creatinine["trend"], creatinine["confirmed"]) == ("rising", True)


@pytest.mark.parametrize("by", ["code", "category", "ccs"])
def test_both_icd_eras_are_one_driver(recoded, by):
    found = drivers(recoded, by=by)
    (row,) = found.filter(pl.col("description").str.contains("(?i)hypertension")).to_dicts()
    assert row["share"] == pytest.approx(0.16, abs=0.03)
    assert row["code"].startswith("CCSR" if by == "ccs" else "I10")
    assert row["also_recorded_as"] == (["401.9"] if by == "code" else [])


def test_two_codes_that_go_together_are_said_to(recoded):
    twins = {row["code"]: [twin["code"] for twin in row["twins"]] for row in drivers(recoded).to_dicts()}
    assert twins.get("H35.363") == ["T78.40XA"] or twins.get("T78.40XA") == ["H35.363"]
    assert twins["H35.3132"] == []


@pytest.mark.parametrize("by", ["code", "category", "ccs"])
def test_no_small_count_is_shown_and_none_can_be_subtracted(run, by):
    found = drivers(run, by=by, min_count=250)
    assert found.select(pl.min_horizontal("shown", "cases", "controls").min()).item() >= 250
    assert found["cases"].has_nulls()
    assert found["cases"].is_null().equals(found["controls"].is_null())
