import json
import shutil
from datetime import date

import numpy as np
import polars as pl
import pytest

from benchmarks.confirmation import shuffled
from ehr_rationale import drivers, explain, simulate, train
from ehr_rationale.evaluation.drivers.confirmation import confirmations
from ehr_rationale.evaluation.drivers.reasons import Reasons
from ehr_rationale.risk.outcome import Outcome
from ehr_rationale.runs.run import Run
from ehr_rationale.schema import PREDICTIONS
from ehr_rationale.settings.design import Design
from ehr_rationale.study.cohort import Cohort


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
    return shared_run("recoded", pl.concat([cohort, twin]), encoder="none", audit=False)


def test_what_is_confirmed_is_a_cause_and_pages_are_told(planted, run, found):
    confirmed = set(found.filter("confirmed")["code"])
    assert len(confirmed) >= 10
    assert confirmed <= set(planted.causes["code"])
    opened = Run.open(run)
    codes = opened.tokenizer.vocabulary.table["code"]
    assert {codes[token] for token, held in opened.confirmed.items() if held} == confirmed


def test_every_patient_confirms_more_than_the_test_patients_alone(shared_run):
    sample = simulate(1200, events=10)
    run = shared_run("few", sample.cohort, encoder="none", audit=False)
    on_all, on_test = (set(drivers(run, cohort=own).filter("confirmed")["code"]) for own in (None, sample.cohort))
    assert len(on_all) >= len(on_test) + 2
    assert on_all <= set(sample.causes["code"])


def test_reasons_chosen_for_fitting_noise_are_not_confirmed(small_run):
    """The 30 luckiest of 1,000 idle codes, each in its lucky direction, all pass an ordinary test."""
    rng, count, run = np.random.default_rng(0), 2000, Run.open(small_run)
    labels, has = rng.random(count) < 0.3, rng.random((count, 1000)) < 0.05
    luck = np.array([labels[own].mean() - labels.mean() for own in has.T])
    lucky = np.argsort(-np.abs(luck))[:30]
    codes = pl.DataFrame({"code_system": "local", "code": [f"X{n}" for n in range(1000)], "unit": ""})
    entries = codes.with_columns(effect=0.001 * np.sign(luck)).to_dicts()
    rationales = pl.Series([[entries[n] for n in lucky if own[n]] for own in has], dtype=PREDICTIONS["rationale"])
    predicted = pl.DataFrame({"rationale": rationales, "baseline": 0.3})
    predicted = predicted.with_columns(risk=0.3 + 0.001 * has[:, lucky] @ np.sign(luck[lucky]))
    people = pl.DataFrame({"patient_id": range(count), "label": labels.astype(int), "shard": 0, "index_date": date.min})
    events = pl.LazyFrame(np.argwhere(has).astype(np.uint32), ["example", "code_id"])
    cohort = Cohort(people.with_row_index("example"), codes.with_row_index("code_id"), [events], [], is_dated=False)
    reasons = Reasons.of(cohort, predicted, run.tokenizer, Design())
    nobody, card = reasons.people.clear(), run.card.model_copy(update={"network": "none", "outcome": Outcome()})
    as_held_out = confirmations(reasons, reasons.facts["fact"], reasons.people, nobody, card)
    as_fitted = confirmations(reasons, reasons.facts["fact"], nobody, reasons.people, card)
    assert as_held_out["confirmed"].sum() > 10
    assert len(as_fitted) == 30
    assert not as_fitted["confirmed"].any()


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
    noise = train(shuffled(small.cohort, 0), encoder="none", audit=False)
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
    shown = Run.open(recoded).predictions().select("patient_id", "rationale").explode("rationale").unnest("rationale")
    patient = shown.filter(pl.col("code").is_in(["H35.363", "T78.40XA"])).collect()["patient_id"][0]
    assert "the data cannot tell this from" in explain(patient, run=recoded).to_html(everything=True)


@pytest.mark.parametrize("by", ["code", "category", "ccs"])
def test_no_small_count_is_shown_and_none_can_be_subtracted(run, by):
    found = drivers(run, by=by, min_count=250)
    assert found.select(pl.min_horizontal("shown", "cases", "controls").min()).item() >= 250
    assert found["cases"].has_nulls()
    assert found["cases"].is_null().equals(found["controls"].is_null())
