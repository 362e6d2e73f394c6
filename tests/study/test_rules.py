"""What a study says when its rules and the data do not fit, and dates that cannot be right."""

import re
from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from ehr_rationale import InputError, prepare, simulate
from ehr_rationale.api.inputs import Claims
from ehr_rationale.settings import Settings, resolve
from ehr_rationale.study import building, histories
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.description import describe_study, outcome_name
from ehr_rationale.study.flow import Flow

CLAIMS = "patient_id,date,code a,2020-03-14,I10 a,2021-02-14,I50.9 b,2020-03-15,E11.9 c,2020-03-16,I10"
ONSET = {"outcome": "I50", "index_date": "2021-01-01", "horizon": 90, "data_end": "2022-01-01"}


def table(text):
    return pl.read_csv("\n".join(text.split()).encode(), infer_schema=False)


def by_patient(prepared, column="label"):
    return dict(prepared.cohort.select("patient_id", column).rows())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": "@x", "definitions": {"x": {"codes": "I10", "setting": "inpatient"}}}, "needs a setting column"),
        ({"include": "@x", "definitions": {"x": {"codes": "I10", "position": 1}}}, "needs a position column"),
        ({"exclude": "@x", "definitions": {"x": {"codes": "I10", "above": 1}}}, "needs a value column"),
        ({"outcome": "@death"}, "needs dates of death"),
        ({"min_age": 65}, "need an age"),
        ({"outcome": "@x", "definitions": {"x": {"codes": "I50", "count": 2}}}, "Nobody meets --outcome @x"),
        ({"outcome": "@faliure", "definitions": {"failure": ["I50"]}}, "@faliure is not among.*@failure"),
        ({"definitions": {"x": ["@y"], "y": ["@x"]}}, "defined by itself"),
        ({"definitions": {"x": {"codes": "I10", "apart": 30}}}, "needs a count"),
        ({"definitions": {"x": {"codes": "I10", "seting": "inpatient"}}}, "definitions.x has no key 'seting'"),
        ({"only_listed": True}, "--patients"),
        ({"include": "nowhere.txt"}, "cannot read nowhere.txt"),
    ],
)
def test_a_rule_that_cannot_be_applied_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        prepare(table(CLAIMS), **ONSET | options)


def test_each_rule_has_a_line_and_one_that_matches_nothing_is_reported(caplog):
    found = prepare(table(CLAIMS), **ONSET, include="I10", exclude="@lung", definitions={"lung": ["J44"]})
    lines = found.flow.filter("lost", unit="patients").select("step", "count").rows()
    assert lines == [("not included: no I10", 1), ("excluded: has @lung", 0)]
    assert "Rule 1 of @lung matches nothing" in caplog.text


def test_a_washout_that_takes_most_patients_is_named(caplog):
    assert by_patient(prepare(table(CLAIMS), **ONSET | {"outcome": "I10"})) == {"b": 0}
    assert "--washout 0" in caplog.text


def test_a_limit_holds_in_one_unit_only(caplog):
    labs = table("patient_id,code,code_system,value,unit a,glucose,LAB,200,mg/dL b,glucose,LAB,200,mmol/L")
    labs = pl.concat([labs, table("patient_id,code,code_system,value,unit c,glucose,LAB,200,")])
    rule = {"codes": "glucose", "above": 126}
    with pytest.raises(InputError, match="needs a unit"):
        prepare(labs, include="@high", definitions={"high": rule})
    found = prepare(labs, include="@high", definitions={"high": rule | {"unit": "MG/DL"}})
    assert found.cohort["patient_id"].to_list() == ["a"]
    assert "passes over readings in no unit and mmol/L" in caplog.text


@pytest.mark.parametrize("text", ["I50\n\nI11.0\n", '\ufeffDescription,Code\n"Failure, heart",I50\nWith it,I11.0\n'])
def test_a_code_list_is_saved_without_its_file(tmp_path, text):
    path = tmp_path / "failure.csv"
    path.write_text(text, encoding="utf-8")
    saved = resolve({"outcome": path, "horizon": 9, "definitions": {"x": {"codes": path}}}).model_dump_json()
    path.unlink()
    design = Settings.model_validate_json(saved).design
    assert design.outcome == design.definitions["x"][0].codes == ("I50", "I11.0")


def test_people_missing_from_the_patients_file_are_named_or_left_out(caplog):
    listed = table("patient_id,age a,50 b,60")
    assert set(by_patient(prepare(table(CLAIMS), patients=listed, **ONSET))) == {"a", "b", "c"}
    assert "keeps 1 patient not in --patients" in caplog.text
    assert set(by_patient(prepare(table(CLAIMS), patients=listed, only_listed=True, **ONSET))) == {"a", "b"}


def test_a_list_of_patients_may_come_in_parts():
    parts = [table("patient_id,label a,1 b,0 c,0"), table("patient_id,label d,0")]
    assert by_patient(prepare(table(CLAIMS), patients=parts)) == {"a": 1, "b": 0, "c": 0, "d": 0}


def test_nobody_unborn_or_dead_is_kept_though_labels_are_given():
    people = table(
        "patient_id,label,birth_date,death_date a,1,1950-01-02,2021-01-01 b,0,2021-01-02, c,1,1950-01-02,2020-12-31"
    )
    assert by_patient(prepare(table(CLAIMS), patients=people, index_date="2021-01-01")) == {"a": 1}


@pytest.mark.parametrize(
    ("columns", "values", "age"),
    [
        ("birth_date", "1950-03-02", 70),
        ("birth_date", "1950-03-01", 71),
        ("birth_date", "1885-03-01", None),
        ("birth_date,age", "1900-01-01,59", 59),
        ("birth_date,age", "1970-01-01,80", 80),
        ("birth_year", "2021", 0),
    ],
)
def test_ages(columns, values, age):
    people = table(f"patient_id,{columns} a,{values}")
    cohort = prepare(table(CLAIMS), patients=people, index_date="2021-03-01").cohort
    assert cohort.row(0, named=True).get("age") == age


def test_an_outcome_with_a_placeholder_date_is_not_prevalent(caplog):
    claims, people = table(f"{CLAIMS} b,1900-01-01,I50.9 c,1940-05-05,I50.9"), table("patient_id,birth_year c,1955")
    found = prepare(claims, patients=people, **ONSET)
    assert by_patient(found) == {"a": 1, "b": 0, "c": 0}
    assert "placeholder or before birth: 2" in caplog.text


@pytest.mark.parametrize(
    ("strays", "message"),
    [
        ("c,2099-12-31,R05", "complete only to 2021-02-14"),
        ("c,2026-06-30,R05", "complete only to 2021-02-14"),
        ("b,2077-01-05,R05 c,2079-03-04,R05", "yet to come"),
    ],
)
def test_a_stray_date_makes_nobody_a_control(strays, message):
    with pytest.raises(InputError, match=f"{message}.*--data-end"):
        prepare(table(f"{CLAIMS} {strays}"), **ONSET | {"data_end": None})


def test_labels_keep_their_own_index_dates():
    claims = table(CLAIMS).with_columns(index_date=pl.lit("2021-01-01"), label=pl.col("patient_id") == "a")
    for later in ({"index_date": "2021-06-01"}, {"index_codes": "I50"}):
        with pytest.raises(InputError, match="index dates of their own"):
            Claims(claims).read(resolve(later), Flow(), needs_labels=True)


@pytest.mark.parametrize(
    ("side", "met"),
    [
        (
            "above",
            {
                ">",
            },
        ),
        ("at_least", {">", ">=", ""}),
        ("below", {"<"}),
        ("at_most", {"<", "<=", ""}),
    ],
)
def test_a_bound_keeps_a_limit_only_if_all_that_it_allows_does(side, met):
    bounds = ["<", "<=", "", ">=", ">"]
    labs = pl.DataFrame(
        {"patient_id": range(5), "code": "egfr", "code_system": "LAB", "value": [f"{b}60" for b in bounds]}
    )
    found = prepare(labs, include="@x", definitions={"x": {"codes": "egfr", side: 60}})
    assert {bounds[int(who)] for who in found.cohort["patient_id"]} == met


def test_an_outcome_needs_a_limit_in_each_of_its_units(caplog):
    labs = table("patient_id,date,code,value,unit a,2021-02-01,glucose,200,mg/dL b,2021-02-01,glucose,11,mmol/L")
    labs, rule = labs.with_columns(code_system=pl.lit("LAB")), {"codes": "glucose", "above": 126, "unit": "mg/dL"}
    study = ONSET | {"outcome": "@high"}
    with pytest.raises(InputError, match="readings in mmol/L"):
        prepare(labs, **study, definitions={"high": rule})
    caplog.clear()
    both = [rule, rule | {"above": 7, "unit": "mmol/L"}]
    assert by_patient(prepare(labs, **study, definitions={"high": both})) == {"a": 1, "b": 1}
    assert "passes over" not in caplog.text


def test_follow_up_columns_make_the_label():
    claims = table("patient_id,code,label,followup_days,event a,I10,0,29,1 b,I10,1,30,1 c,I10,1,3,0 d,I10,1,,")
    assert by_patient(prepare(claims, horizon=30)) == {"a": 1, "b": 0, "c": None}
    assert by_patient(prepare(claims)) == {"a": 0, "b": 1, "c": 1, "d": 1}


@pytest.mark.parametrize(
    ("rows", "values"),
    [
        ("2020-01-01T09:00,7 2020-01-01T08:00,5 2020-01-01T09:00,7 2020-01-01T10:00,7", [5, 7, 7]),
        ("2020-01-01,7 2020-01-01,5 2020-01-01,5 2020-01-01,7", [7, 5, 7]),
    ],
    ids=["timed", "in file order"],
)
def test_readings_of_one_day_stay_apart(rows, values):
    readings = table(f"date,value {rows}").with_columns(
        patient_id=pl.lit("a"), code=pl.lit("HR"), code_system=pl.lit("LAB")
    )
    assert prepare(readings).cohort["value"].to_list() == values


def test_the_whole_record_prepares_to_itself_and_is_saved(tmp_path):
    cohort = simulate(40, events=10, measurements=True, sites=3, censored=0.2).cohort
    cohort = cohort.with_columns(
        ward=pl.col("patient_id").str.tail(1).replace_strict({"0": "east"}, default="west"),
        weight=pl.col("age") + 0.5,
        setting=pl.lit("inpatient"),
        position=2,
        start_date=pl.col("date").dt.offset_by("-2d"),
    )
    options = {"covariates": "ward,weight", "site_column": "site", "time_to_event": True, "horizon": 365}
    once = prepare(cohort, **options).cohort
    assert set(cohort.columns) <= set(once.columns)
    assert_frame_equal(prepare(once, **options).cohort, once)
    read = Claims(once).read(resolve(options), Flow())
    read.save(tmp_path)
    loaded = Cohort.load(tmp_path, read.flow, read.is_dated)
    assert_frame_equal(next(loaded.parts()).events, next(read.parts()).events)
    assert loaded.codes.filter(code_system="COVARIATE")["code"].to_list() == ["ward=east", "ward=west", "weight"]


def test_many_index_dates_are_cut_into_small_shards_up_to_a_limit(monkeypatch):
    days = np.datetime64("2020-01-01") + np.arange(200)
    claims = pl.DataFrame({"patient_id": "a", "date": days, "code": "I10"})
    monkeypatch.setattr(building, "SHARD_ENTRIES", 1000)
    options = {"index_codes": "I10", "index_every": True}
    sizes = [len(part.events) for part in Claims(claims).read(resolve(options), Flow()).parts()]
    assert (sum(sizes), max(sizes) < 1500) == (200 * 201 // 2, True)
    monkeypatch.setattr(histories, "MAX_EVENTS_OVER_INDEX_DATES", 10_000)
    with pytest.raises(InputError, match="shorter --lookback"):
        prepare(claims, **options)


def test_the_study_in_words():
    rules = {"heart_failure": {"codes": "I50", "setting": "outpatient", "count": 2, "apart": 30}}
    design = resolve({"outcome": "@heart_failure", "horizon": 1826, "min_age": 65, "definitions": rules}).design
    cohort = Claims(table(CLAIMS)).read(resolve(ONSET), Flow())
    said = " ".join(sentence for sentences in describe_study(design, cohort).values() for sentence in sentences)
    assert not re.search("enrol|stay|died", said)
    for words in ("65 or older", "heart failure within 5 years", "2 outpatient claims at least 30 days apart"):
        assert words in said
    names = [
        outcome_name(resolve({"outcome": codes, "horizon": 1}).design) for codes in ("I50", "@death", "I60-I69,G45")
    ]
    assert names == ["heart failure (I50)", "death", "a code under I60-I69 or G45"]


BOTH_ERAS = (
    "patient_id,date,code a,2014-03-01,4019 a,2015-06-01,4280 b,2014-03-01,4019 b,2015-12-01,I50.9 c,2014-03-01,4019"
)


@pytest.mark.parametrize("option", ["outcome", "exclude", "include_ever", "exclude_codes"])
@pytest.mark.parametrize(("named", "missed"), [("I50", "428.0"), ("428", "I50.9")])
def test_a_list_of_one_icd_era_is_refused_on_claims_of_both(option, named, missed):
    study = {"outcome": "I50,428", "index_date": "2015-01-01", "horizon": 365, "data_end": "2016-06-01"}
    with pytest.raises(InputError, match=f"one ICD era.*{missed}"):
        prepare(table(BOTH_ERAS), **study | {option: named})
    if option == "outcome":
        assert by_patient(prepare(table(BOTH_ERAS), **study)) == {"a": 1, "b": 1, "c": 0}
        assert sum(by_patient(prepare(table(BOTH_ERAS), **study | {option: [named, "@one_era"]})).values()) == 1


@pytest.mark.parametrize(
    "rows",
    ["exclude I50,FALSE I11,TRUE", "Included I50,1 I11,0", "isExcluded I50, I11,Y", "use I50,include I11,exclude"],
)
def test_a_code_list_may_mark_rows_as_excluded(write, rows):
    assert resolve({"include": write(f"code,{rows}")}).design.include == ("I50",)
    with pytest.raises(InputError, match=r"excludes I50\.1 from under"):
        resolve({"include": write(f"code,{rows.replace('I11', 'I50.1')}")})


@pytest.mark.parametrize(
    ("low", "high", "limit", "is_refused"),
    [(37, 98.6, 38.5, True), (1, 88, 1.5, True), (5.5, 99, 126, True), (40, 90, 60, False), (37, 39.5, 38.5, False)],
)
def test_a_limit_is_refused_where_one_name_has_two_scales(low, high, limit, is_refused):
    values = np.repeat([low, high], 30) * np.random.default_rng(0).normal(1, 0.01, 60)
    labs = pl.DataFrame({"patient_id": range(60), "code": "x", "code_system": "LAB", "value": values})
    with pytest.raises(InputError, match="two scales") if is_refused else nullcontext():
        assert len(prepare(labs, include="@high", definitions={"high": {"codes": "x", "above": limit}}).cohort) == 30
