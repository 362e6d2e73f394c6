import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ehr_rationale import InputError, predict, train, worklist
from ehr_rationale.exports import write_frames
from tests.service.conftest import FORMAT_1, first, with_lab

STUDY = FORMAT_1.with_name("format-1-methods")


@pytest.fixture(scope="module")
def worsened(month, scored):
    """A patient at low risk, and the month with a high HbA1c for them."""
    patient = scored.filter(pl.col("risk").is_between(0.1, 0.2))["patient_id"][0]
    reading = month.filter(patient_id=patient).head(1)
    reading = reading.with_columns(
        date=pl.col("index_date") - dt.timedelta(1),
        code=pl.lit("hba1c"),
        code_system=pl.lit("LAB"),
        value=pl.lit(9.5),
        unit=pl.lit("%"),
    )
    return patient, pl.concat([first(month, 100), reading])


@pytest.mark.parametrize("name", ["earlier.parquet", "earlier.csv", "earlier.csv.gz"])
def test_since_lists_who_is_newly_at_high_risk_and_by_which_fact(worsened, model, scored, tmp_path, name):
    patient, later = worsened
    write_frames([scored], tmp_path / name)
    (row,) = worklist(model, cohort=later, since=name, threshold=0.25).to_dicts()
    assert (row["patient_id"], row["earlier_risk"]) == (patient, scored.filter(patient_id=patient)["risk"].item())
    (fact,) = row["new_facts"]
    assert "hba1c 9.5" in fact.lower()


def test_a_newcomer_at_high_risk_is_listed_and_nobody_who_was_there_already(month, model, scored, ehr_rat):
    newcomer = scored.head(100).sort("risk")["patient_id"][-1]
    first(month, 100).write_csv("now.csv")
    scored.filter(pl.col("patient_id") != newcomer).write_parquet("earlier.parquet")
    shown = ehr_rat(f"worklist --run {model} --cohort now.csv --since earlier.parquet --out list.csv").stdout
    assert newcomer in shown
    assert pl.read_csv("list.csv").select("patient_id", "earlier_risk").rows() == [(newcomer, None)]


def test_an_unchanged_month_lists_nobody(month, model, scored):
    assert worklist(model, cohort=first(month, 100), since=scored).is_empty()


def test_a_since_file_may_have_been_through_a_spreadsheet(month, model, scored):
    write_frames([scored], Path("earlier.csv"))
    saved = pl.read_csv("earlier.csv").rename(str.upper).write_csv(separator=";", decimal_comma=True)
    Path("earlier.csv").write_text(saved + ";;;\n\n")
    assert worklist(model, cohort=first(month, 100), since="earlier.csv").is_empty()


def test_ids_that_match_nobody_are_warned_of(month, model, scored, caplog):
    worklist(model, cohort=first(month, 20), since=scored.with_columns(pl.col("patient_id") + "x"))
    assert "None of these patients" in caplog.text


@pytest.mark.parametrize("spoil", [lambda rows: rows.drop("rationale"), lambda rows: rows.with_columns(risk=35)])
def test_a_since_file_that_predict_did_not_write_is_refused(month, model, scored, spoil):
    with pytest.raises(InputError, match="as `predict` wrote it"):
        worklist(model, cohort=month, since=spoil(scored))


def test_a_value_is_given_with_its_unit_and_what_is_typical(month, model):
    listed = worklist(model, cohort=with_lab(first(month, 1), "hba1c", value=pl.lit(9.5)))
    assert any("9.5" in reason and "typical" in reason for reason in listed.select("^reason.*$").row(0) if reason)


def test_those_outside_the_study_are_marked_by_predict_and_left_off_the_list(caplog):
    files = {"run": STUDY / "study", "cohort": STUDY / "raw.parquet", "index_date": "2022-09-01"}
    rows = predict(**files)
    inside, outside = rows.filter(pl.col("outside_study").is_null()), rows.drop_nulls("outside_study")
    assert set(outside["outside_study"]) == {"had the outcome already"}
    assert set(worklist(top=len(rows), **files)["patient_id"]) == set(inside["patient_id"])
    assert f"leaves out {len(outside)} patients" in caplog.text


def test_predict_leaves_out_and_counts_those_no_longer_enrolled(ehr_rat):
    people = pl.read_parquet(STUDY / "raw.parquet").select(pl.col("patient_id").unique().sort())
    end = pl.when(pl.int_range(pl.len()) < 7).then(pl.lit("2022-06-30")).otherwise(pl.lit("2022-12-31"))
    people.with_columns(start_date=pl.lit("2010-01-01"), end_date=end).write_csv("spans.csv")
    command = f"predict --run {STUDY}/study --cohort {STUDY}/raw.parquet --index-date 2022-09-01"
    assert "Leaving out 7 patients" in ehr_rat(f"{command} --enrolment spans.csv --out risks.csv").stderr
    assert pl.read_csv("risks.csv")["patient_id"].equals(people["patient_id"][7:])


def test_index_dates_are_shown_where_they_differ_and_can_be_limited(run, ehr_rat):
    listed = worklist(run, from_date="2023-09-01", top=1000)
    assert listed["index_date"].min() >= dt.date(2023, 9, 1) > worklist(run, top=1000)["index_date"].min()
    assert str(listed["index_date"][0]) in ehr_rat(f"worklist --run {run} --from-date 2023-09-01").stdout
    with pytest.raises(InputError, match="from_date"):
        worklist(run, from_date="soon")


@pytest.mark.parametrize("name", ["earlier.parquet", "earlier.csv"])
def test_another_models_since_file_is_refused(small, small_run, month, model, name):
    write_frames([predict(first(small.cohort, 5), run=small_run)], Path(name))
    for since in (name, small_run / "predictions.parquet"):
        with pytest.raises(InputError, match="another model's risks"):
            worklist(model, cohort=month, since=since)


def test_a_readmission_list_has_only_the_living_whose_thirty_days_are_still_running(caplog):
    rng, end = np.random.default_rng(0), dt.date(2023, 12, 31)
    stays = pl.DataFrame({"patient_id": rng.integers(400, size=3000), "ago": rng.integers(500, size=3000)})
    stays = stays.select(
        pl.format("P{}", "patient_id").alias("patient_id"),
        date=end - pl.duration(days="ago"),
        code=rng.choice(["I50.9", "J44.9", "E11.9"], len(stays)),
    )
    last = stays.group_by("patient_id").agg(pl.max("date")).sort("patient_id")
    recent = last.filter(pl.col("date") > end - dt.timedelta(30))
    dead = recent.filter(pl.col("date") < end - dt.timedelta(5))["patient_id"].head(6)
    people = last.select("patient_id", death_date=pl.when(pl.col("patient_id").is_in(dead.implode())).then(end))
    codes = {"outcome": ["I50", "J44", "E11"], "index_codes": ["I50", "J44", "E11"]}
    run = train(stays, patients=people, **codes, index_every=True, horizon=30, encoder="none")
    due = set(recent["patient_id"]) - set(dead)
    assert set(worklist(run, cohort=stays, patients=people, top=400)["patient_id"]) == due
    assert "6 patients known to have died" in caplog.text
    assert set(worklist(run, top=400)["patient_id"]) <= due
    assert len(worklist(run, cohort=stays, patients=people, top=400, from_date="2020-01-01")) == len(last) - 6
    assert worklist(run, cohort=stays, threshold=0.999, out="nobody.html").is_empty()
