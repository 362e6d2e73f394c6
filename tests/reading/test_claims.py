"""A claim's days and status, and rows that are no claim."""

import datetime as dt

import pytest

from ehr_rationale import prepare
from tests.reading.test_plan import STUDY, codes, labels

REVERSALS = {"status_column": "status", "drop_status": "reversed,denied"}


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("svc_from_dt,svc_thru_dt", {}),
        ("from_date,discharge_date", {}),
        ("CLM_FROM_DT,CLM_THRU_DT", {"date_column": "CLM_THRU_DT"}),
        ("first_dos,last_dos", {"date_column": "last_dos"}),
    ],
)
def test_a_stay_as_an_outcome_is_dated_by_its_first_day(write, names, options):
    rows = "a,2020-12-28,2021-01-04,I509 b,2021-06-27,2021-07-04,I509 c,1900-01-01,2021-02-04,I509"
    assert labels(prepare(write(f"patient_id,{names},dx1 {rows}"), **STUDY, **options)) == {"b": 1, "c": 1}


def test_a_reversal_cancels_one_line_of_its_claim(write):
    lines = [
        "1,a,2020-01-15,I509,PAID,100 1,a,2020-01-15,I509,REVERSED,-100",
        "2,a,2020-02-15,I10,PAID,50 2,a,2020-02-15,I10,REVERSED,-50 2,a,2020-02-15,I10,PAID,40",
        "3,a,2020-03-15,J45,DENIED,0 3,a,2020-03-15,J45,PAID,0",
    ]
    path = write(" ".join(["claim,patient_id,date,code,status,paid_amount", *lines]))
    found = prepare(path, column="claim_id=claim", utilisation=True, **REVERSALS)
    assert codes(found) == ["I10", "J45", "paid", "paid"]
    assert found.cohort["value"].sum() == 40
    assert sorted(found.lost_rows.filter(reason="cancelled by a reversal")["row"]) == [2, 4]


@pytest.mark.parametrize(
    ("code", "options", "advice"),
    [("I509", {}, "--column claim_id=NAME"), ("", {"column": "claim_id=claim"}, "match no line of their claim")],
)
def test_a_line_that_may_have_been_reversed_is_reported(write, caplog, code, options, advice):
    path = write(f"claim,patient_id,date,code,status 1,a,2020-01-15,I509,PAID 1,a,2020-01-15,{code},REVERSED")
    assert codes(prepare(path, **REVERSALS, **options)) == ["I50.9"]
    assert advice in caplog.text


def test_every_unpaid_status_is_named_until_it_is_dropped(write, caplog):
    path = write("patient_id,code,stat a,I10,PAID a,I509,DENIED b,I509,REVERSED b,E119,VOID")
    prepare(path)
    assert "--drop-status 'DENIED,REVERSED,VOID'" in caplog.text
    prepare(path, status_column="stat", drop_status="denied")
    assert "also has 'reversed,void'" in caplog.text


@pytest.mark.parametrize("line", ["TRAILER|2|", "Total||2", "(2 rows affected)", "*** END OF FILE ***", "Row count: 2"])
def test_a_trailer_is_no_patient(write, line):
    found = prepare(write(f"patient_id|date|code\ntotal1|20200114|I10\nTRL2|20200214|J449\n{line}\n"))
    assert found.cohort.select("patient_id", "date").rows() == [
        ("TRL2", dt.date(2020, 2, 14)),
        ("total1", dt.date(2020, 1, 14)),
    ]
    assert found.lost_rows["reason"].to_list() == ["trailer or total"]


@pytest.mark.parametrize(
    ("column", "read"), [("POS_CD", ["outpatient", "inpatient", "emergency", None]), ("bill_type", [None] * 4)]
)
def test_only_places_of_service_give_a_setting_by_number(write, column, read):
    path = write(f"patient_id,code,{column} a,I10,11 b,I10,21 c,I10,23 d,I10,81")
    found = prepare(path, column=f"setting={column}").cohort
    assert [row.get("setting") for row in found.iter_rows(named=True)] == read
