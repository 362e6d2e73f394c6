"""A row is history from when it was known, and an outcome from when it happened."""

import datetime as dt

import pytest

from ehr_rationale import InputError, plan, prepare
from tests.layouts.cohorts import rows
from tests.reading.test_plan import STUDY, codes, labels
from tests.reading.test_values import dates_in


@pytest.mark.parametrize(
    "names",
    [
        "collection_date,result_date",
        "lab_collect_dttm,lab_result_dttm",
        "date,issued",
        "SPECIMEN_DATE,REPORTED_ON",
        "sample_date,final_dt",
        "Collected,authorised_date",
    ],
)
def test_a_result_is_history_once_reported_and_an_outcome_when_taken(write, names):
    results = "a,2020-12-20,2020-12-21,HB,9 a,2020-12-30,2021-01-02,TROP,4 b,2020-12-20,,HB,9"
    path = write(f"patient_id,{names},lab_name,value {results} b,2021-06-28,2021-07-04,CULTURE,1")
    assert rows(prepare(path, index_date="2021-01-01")) == [("a", "HB", "2020-12-21"), ("b", "HB", "2020-12-20")]
    assert labels(prepare(path, **STUDY | {"outcome": "CULTURE"})) == {"a": 0, "b": 1}


def test_a_result_reported_later_that_day_waits_for_its_hour(write):
    header = "patid,specimen_date,specimen_time,result_date,result_time,lab_loinc,result_num"
    path = write(f"{header} a,2020-01-14,06:00,2020-01-14,11:30,2160-0,1 a,2020-01-14,07:00,2020-01-14,12:30,718-7,9")
    assert rows(prepare(path, index_date="2020-01-14 12:00"), "code", "start_time", "time") == [
        ("2160-0", "06:00:00", "11:30:00")
    ]


@pytest.mark.parametrize("names", ["SVCDATE,ADMDATE,DISDATE", "dx_date,admit_date,discharge_date"])
def test_a_diagnosis_made_in_a_stay_is_known_at_its_end(write, names):
    path = write(f"patient_id,{names},dx1 a,2020-03-19,2020-03-18,2020-03-25,J9600 a,2020-01-15,,,I10")
    assert rows(prepare(path), "code", "start_date", "date") == [
        ("I10", None, "2020-01-15"),
        ("J96.00", "2020-03-18", "2020-03-25"),
    ]


def test_one_stays_discharge_beside_a_whole_history_dates_none_of_it(write):
    path = write("patient_id,date,code,discharge_date a,2015-03-19,4019,2020-03-25 a,2020-01-15,J45,2020-03-25")
    assert rows(prepare(path), "date") == [("2015-03-19",), ("2020-01-15",)]


def test_a_stay_with_no_end_is_an_outcome_and_never_history(write):
    stays = "a,2021-02-01,,IP,I509 b,2020-12-01,,IP,J9600 b,2020-05-14,,OP,I10 b,2020-03-01,2020-03-04,IP,J45"
    found = prepare(write(f"patient_id,admit_date,discharge_date,setting,dx1 {stays}"), **STUDY)
    assert labels(found) == {"a": 1, "b": 0}
    assert codes(found) == ["I10", "J45"]


@pytest.mark.parametrize("spelling", ["2019-02", "02/2019", "Feb 2019", "2019-02-00", "UN-FEB-2019", "2019-02-UN"])
def test_a_month_alone_is_its_last_day(write, spelling):
    assert dates_in(write, spelling, "2003", "2020-05-14") == [
        dt.date(2019, 2, 28),
        dt.date(2003, 12, 31),
        dt.date(2020, 5, 14),
    ]


def test_offsets_count_from_a_nominal_day(write):
    path = write("patient_id,labresultoffset,labname,labresult a,-30,BUN,31 a,0,K,4 a,1439,Na,140 a,1441,BUN,60")
    found = prepare(path, date_format="minutes", index_date="2000-01-02 00:00")
    assert rows(found, "value", "time") == [(140, "23:59:00"), (31, "23:30:00"), (4, "00:00:00")]


def test_a_plan_records_the_format_and_settles_the_next_delivery(write):
    path = write("patient_id;date;code;value a;13/02/2020;HB;9,5")
    saved = plan(path)
    assert (saved["tables"][0]["separator"], saved["tables"][0]["date_format"]) == (";", "%d/%m/%Y")
    write("patient_id;date;code;value a;01/02/2020;HB;9,5")
    assert rows(prepare(path, plan=saved)) == [("a", "HB", "2020-02-01")]


def test_a_plan_of_the_first_kind_opens_and_keeps_its_edits(write):
    path = write("subject_id,itemid,charttime,storetime,valuenum,ill 1,50912,2150-01-14,2150-01-15,1.2,1")
    roles = {"patient_id": "subject_id", "date": "charttime", "value": "derived_value", "label": "ill"}
    coded = [{"column": "derived_code", "kind": "measurement", "system": "ITEMID"}]
    entry = {"file": "claims.csv", "use": "claims", "layout": "MIMIC", "roles": roles, "codes": coded}
    assert rows(prepare(path, plan={"tables": [entry]}), "code", "date", "value", "label") == [
        ("50912", "2150-01-15", 1.2, 1)
    ]


def test_times_in_two_zones_are_not_compared(write):
    header = "patient_id,code,date,index_date"
    with pytest.raises(InputError, match="one time zone"):
        prepare(write(f"{header} a,I10,2020-01-14T09:00:00-08:00,2020-01-14T12:00:00Z"))
    assert codes(prepare(write(f"{header} a,I10,2020-01-14T09:00:00-05:00,2020-07-14T12:00:00-04:00"))) == ["I10"]


@pytest.mark.parametrize("names", ["FROM_DT,THRU_DT", "arrival_date,departure_date"])
def test_a_stay_that_spans_the_index_date_is_no_history(write, names):
    path = write(f"patient_id,{names},dx1 a,2020-12-28,2021-01-04,A419 b,2020-03-20,2020-03-22,E119")
    assert codes(prepare(path, index_date="2021-01-01")) == ["E11.9"]
