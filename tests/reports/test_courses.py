"""Courses, reviews and the risk over time, on cohorts whose risk is known."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from ehr_rationale import compare, drivers, explain, predict
from ehr_rationale.errors import InputError
from ehr_rationale.runs.run import Run

ULCER, ANTICOAGULANT, FAILURE, IDLE = "K25.9", "Z79.01", ("I50.22", "I50.9"), "J30.9"
INDEX, NOON = dt.date(2022, 1, 1), dt.datetime(2022, 1, 2, 12)
STUDY = {"lookback": 730, "gap": 7, "encoder": "none", "audit": False}


@pytest.fixture(scope="module")
def claims():
    """The risk is an anticoagulant that follows an ulcer, heart failure, and age. A third of the events are too old."""
    rng, count, codes = np.random.default_rng(0), 4000, [ULCER, ANTICOAGULANT, *FAILURE, IDLE, "I10", "E78.5"]
    days, has = (
        rng.integers(1, 1100, (count, len(codes))),
        rng.random((count, len(codes))) < [0.8, 0.8, 0.2, 0.2, 0.4, 1, 0.5],
    )
    seen, ages = has & (days > 7) & (days <= 730), rng.integers(40, 90, count)
    course = seen[:, 0] & seen[:, 1] & (days[:, 0] > days[:, 1])
    labels = rng.random(count) < expit(-2.5 + 2.5 * course + 1.5 * seen[:, 2:4].any(1) + (ages - 65) / 20)
    rows = [
        (f"P{n}", codes[k], INDEX - dt.timedelta(int(days[n, k])), INDEX, int(ages[n]), int(labels[n]))
        for n, k in zip(*np.nonzero(has), strict=True)
    ]
    return pl.DataFrame(rows, ["patient_id", "code", "date", "index_date", "age", "label"], orient="row")


@pytest.fixture(scope="module")
def reviewed(claims, shared_run):
    return shared_run("reviewed", claims, concepts={"Heart failure": ["I50"]}, always_consider=[IDLE], **STUDY)


@pytest.fixture(scope="module")
def patient(claims, reviewed):
    """Someone with the course, both codes of the concept, and an event from before the look-back."""
    reasons = Run.open(reviewed).scores().explode("rationale").unnest("rationale").collect()
    wanted = pl.col("pattern").is_not_null().any() & (pl.col("also_recorded_as").list.len() > 0).any()
    old = claims.filter(pl.col("date") < INDEX - dt.timedelta(800))
    return reasons.filter(wanted.over("patient_id")).join(old, on="patient_id")["patient_id"].min()


def test_a_course_is_one_row_with_both_codes_on_the_timeline(claims, reviewed, patient, ehr_rat):
    page, dates = explain(patient, run=reviewed), dict(claims.filter(patient_id=patient)["code", "date"].rows())
    (step,) = [step for step in page.breakdown().steps if step.is_course]
    assert f"{(dates[ANTICOAGULANT] - dates[ULCER]).days} days after" in step.line
    assert ([reason.code for reason in step.reasons], step.verdict) == ([ULCER, ANTICOAGULANT], "✓")
    places = {track.name.split()[0]: track.places for track in page.tracks(page.breakdown())}
    assert places[ULCER] < places[ANTICOAGULANT]
    assert page.to_html().count(step.line) == 1
    drawn = [
        line.split()[0] for line in ehr_rat(f"explain {patient} --run {reviewed}").stdout.splitlines() if "●" in line
    ]
    assert {ULCER, ANTICOAGULANT} <= set(drawn)


def test_a_concept_is_one_row_over_the_patients_own_codes(reviewed, patient):
    page = explain(patient, run=reviewed)
    (step,) = [step for step in page.breakdown().steps if step.name == "Heart failure"]
    assert all(code in step.remarks[0] for code in FAILURE)
    assert explain(patient, run=reviewed, without="heart failure").without == list(FAILURE)


@pytest.mark.parametrize("by", ["code", "category"])
def test_drivers_list_the_course_the_concept_and_what_is_always_considered(reviewed, by):
    found = drivers(reviewed, by=by)
    (course,) = found.drop_nulls("course").to_dicts()
    assert (sorted(course["course_codes"]), course["confirmed"]) == ([ULCER, ANTICOAGULANT], True)
    assert course["effect_low"] < 0.45 < course["effect_high"]
    assert found.filter(code="Heart failure")["confirmed"].to_list() == [True]
    assert found.filter(pl.col("code").str.starts_with("J30"))["confirmed"].to_list() == [False]


def test_a_course_is_not_confirmed_where_only_its_codes_matter(claims, reviewed):
    recent = pl.col("date").is_between(INDEX - dt.timedelta(730), INDEX - dt.timedelta(8))
    codes = (pl.col("code").is_in([ULCER, ANTICOAGULANT]) & recent).sum().over("patient_id")
    luck = pl.col("patient_id").str.tail(1).cast(int)
    other = claims.with_columns(label=(luck < 1 + 3 * codes).cast(int), patient_id="Q" + pl.col("patient_id"))
    assert drivers(reviewed, cohort=other).drop_nulls("course")["confirmed"].to_list() == [False]


def test_each_point_is_what_predict_would_have_said_then(claims, reviewed, patient):
    points = explain(patient, run=reviewed, cohort=claims, over_time=True).over_time
    record = claims.filter(patient_id=patient).drop("label")
    known = {date + dt.timedelta(8) for date in record["date"]}
    assert [point.index_date for point in points] == sorted({day for day in known if day < INDEX} | {INDEX})
    for point in points:
        years = int((INDEX - point.index_date).days / 365.25)
        then = record.with_columns(index_date=point.index_date, age=pl.col("age") - years)
        assert point.risk == pytest.approx(predict(then, run=reviewed, allow_unfamiliar=True)["risk"][0], abs=1e-6)


def test_a_rise_names_its_fact_everywhere(claims, reviewed, patient, ehr_rat):
    page = json.loads(ehr_rat(f"explain {patient} --run {reviewed} --over-time --json").stdout)
    began = claims.filter(patient_id=patient, code=ANTICOAGULANT)["date"][0] + dt.timedelta(8)
    (rise,) = [point for point in page["over_time"] if point["index_date"] == str(began)]
    assert rise["reason"] in [reason["course"] for reason in page["rationale"]]
    assert page["over_time"][-1]["risk"] == pytest.approx(page["risk"])
    terminal = ehr_rat(f"explain {patient} --run {reviewed} --over-time --out page.html", COLUMNS="200").stdout
    assert all(str(began) in text and "look-back" in text for text in (terminal, Path("page.html").read_text()))


def test_two_runs_are_compared_on_the_same_patients_only(claims, reviewed, small_run, shared_run, ehr_rat):
    blind = shared_run("blind", claims.with_columns(pl.col("code").replace(ULCER, "I10")), **STUDY)
    first, second, same = compare(runs=[reviewed, blind, reviewed]).to_dicts()
    assert second["difference_low"] < second["auc"] - first["auc"] < second["difference_high"] < 0
    assert same["difference_low"] == same["difference_high"] == 0
    assert "concepts Heart failure" in ehr_rat(f"compare --run {reviewed} --run {blind}", COLUMNS="400").stdout
    with pytest.raises(InputError, match="not tested on the same patients"):
        compare(runs=[reviewed, small_run])


@pytest.fixture(scope="module")
def stays():
    """Lactate every six hours, and two predictions on one day."""
    rng, count = np.random.default_rng(0), 600
    levels = rng.normal(3, 1, count)
    labels = rng.random(count) < expit(2 * (levels - 4))
    rows = [
        (
            f"S{n}",
            "lactate",
            NOON - dt.timedelta(hours=hours),
            round(levels[n] + rng.normal(0, 0.2), 2),
            index,
            int(labels[n]),
        )
        for n in range(count)
        for hours in (20, 14, 8, 2, -4)
        for index in (NOON, NOON + dt.timedelta(hours=6))
    ]
    return pl.DataFrame(rows, ["patient_id", "code", "date", "value", "index_date", "label"], orient="row")


def test_a_record_of_hours_is_told_in_hours(stays, shared_run):
    run = shared_run("stays", stays, encoder="none", audit=False)
    patient = stays.sort("value")["patient_id"][-1]
    page = explain(patient, run=run, index_date="2022-01-02T12:00", over_time=True)
    assert all(words in page.to_html() for words in ("as of 2022-01-02 12:00", "20 hours before", "2022-01-02 10:00"))
    assert [f"{point.index_date:%H:%M}" for point in page.over_time] == ["16:01", "22:01", "04:01", "10:01", "12:00"]
    assert explain(patient, run=run, index_date="2022-01-02").index_date.hour == 18
    with pytest.raises(InputError, match="2022-01-02 12:00, 2022-01-02 18:00"):
        explain(patient, run=run, index_date="2022-01-02 13:00")
