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
    [
        ("I509", {"column": "claim_id=none"}, "--column claim_id=NAME"),
        ("", {"column": "claim_id=claim"}, "match no line of their claim"),
    ],
)
def test_a_line_that_may_have_been_reversed_is_reported(write, caplog, code, options, advice):
    path = write(f"claim,patient_id,date,code,status 1,a,2020-01-15,I509,PAID 1,a,2020-01-15,{code},REVERSED")
    assert codes(prepare(path, **REVERSALS, **options)) == ["I50.9"]
    assert advice in caplog.text


@pytest.mark.parametrize(
    ("column", "true", "untrue"),
    [
        ("claim_status", "PAID", "DENIED"),
        ("state", "Paid", "Reversed"),
        ("pay_status", "P", "D"),
        ("status", "final-paid", "final-denied"),
        ("claim_frequency_code", "1", "8"),
        ("verification", "confirmed", "refuted"),
        ("diagnosis_certainty", "Confirmed", "Suspected"),
        ("dx_type", "final", "admitting"),
        ("DX_SOURCE", "FI", "AD"),
        ("OrderStatus", "completed", "entered-in-error"),
        ("procedure_status", "done", "Planned"),
        ("mar_action", "Given", "Not_Given"),
        ("is_deleted", "false", "true"),
        ("denied", "0", "1"),
        ("cancel_reason", "", "duplicate"),
        ("void_date", "", "2020-05-01"),
        ("rule_out_flag", "N", "Y"),
        ("is_valid", "T", "F"),
        ("quantity", "30", "-30"),
    ],
)
def test_a_row_that_is_not_true_is_left_out_and_counted(write, column, true, untrue):
    path = write(f"patient_id,date,code,{column} a,2020-01-14,I10,{true} b,2020-01-15,I509,{untrue}")
    found = prepare(path)
    assert codes(found) == ["I10"]
    assert found.lost_rows.select("row", "reason").rows() == [(3, "left out by status")]
    assert codes(prepare(path, column="status=none")) == ["I10", "I50.9"]


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("smoking", "denied"),
        ("admission_type", "planned"),
        ("status", "pending"),
        ("status", "not_denied"),
        ("status", "plan_paid"),
        ("remark", "colostomy_reversal"),
    ],
)
def test_a_word_about_something_else_leaves_a_row_true(write, column, cell):
    assert codes(prepare(write(f"patient_id,code,{column} a,I10,{cell}"))) == ["I10"]


def test_an_untrue_status_is_found_however_late_it_comes(write):
    assert codes(prepare(write("patient_id,code,status" + " a,I10,paid" * 2500 + " a,I509,void"))) == ["I10"]


def test_the_users_own_statuses_replace_the_known_ones(write, caplog):
    path = write("patient_id,code,stat a,I10,P a,I509,D b,J45,REVERSED")
    assert codes(prepare(path, drop_status="D")) == ["I10", "J45"]
    assert "also has 'reversed'" in caplog.text


@pytest.mark.parametrize("column", ["days_supply", "paid_amount"])
def test_a_negative_line_takes_the_latest_like_one_with_it(write, column):
    fills = [("01-14", 30), ("02-14", 30), ("02-16", -30), ("03-14", 30)]
    rows = " ".join(f"a,2020-{day},00093104801,{size}" for day, size in fills)
    found = prepare(write(f"patient_id,fill_date,ndc,{column} {rows}")).cohort
    assert found["date"].dt.month().to_list() == [1, 3]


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
