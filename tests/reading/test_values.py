"""Ids, labels and dates as people type them."""

import datetime as dt

import polars as pl
import pytest

from ehr_rationale import InputError, prepare


def dates_in(write, *spellings, **options):
    rows = "".join(f'p{n},I10,"{text}"\n' for n, text in enumerate(spellings))
    return prepare(write("patient_id,code,date\n" + rows), **options).cohort["date"].to_list()


def test_ids_that_are_equal_as_numbers_are_different_patients(write):
    cohort = prepare(write("patient_id,code 007,I10 7,I10 1E5,I10 100000,I10")).cohort
    assert cohort["patient_id"].to_list() == ["007", "100000", "1E5", "7"]


def test_an_id_from_a_float_column_loses_its_decimal(write):
    from_frame = prepare(pl.DataFrame({"patient_id": [31251999.0], "code": ["I10"]})).cohort
    from_text = prepare(write("patient_id,code 31251999.0,I10")).cohort
    assert from_frame["patient_id"].to_list() == from_text["patient_id"].to_list() == ["31251999"]


def test_ids_that_a_spreadsheet_rounded_are_refused(write):
    with pytest.raises(InputError, match="spreadsheet has rounded"):
        prepare(write("patient_id,code 1.23457E+15,I10"))


def test_ids_that_lost_their_zeros_in_one_file_are_refused(write):
    with pytest.raises(InputError, match="leading zeros"):
        prepare(write("patient_id,code 007,I10"), patients=write("patient_id,label 7,1", "people.csv"))


@pytest.mark.parametrize("pair", ["case control", "yes no", "True False", "1.0 0.0", "1.00e+00 0.00e+00", "Y N"])
def test_the_case_is_one(write, pair):
    case, control = pair.split()
    assert prepare(write(f"patient_id,code,label a,I10,{case} b,I10,{control}")).cohort["label"].to_list() == [1, 0]


def test_other_labels_need_the_case_named(write):
    path = write("patient_id,code,label a,I10,dead b,I10,alive")
    with pytest.raises(InputError, match="--case-label"):
        prepare(path)
    assert prepare(path, case_label="Dead").cohort["label"].to_list() == [1, 0]


def test_two_labels_for_one_index_date_name_the_patient(write):
    with pytest.raises(InputError, match="Patient b has two labels"):
        prepare(write("patient_id,code,label a,I10,1 b,I10,0 b,E119,1"))


@pytest.mark.parametrize(
    "spelling",
    [
        "2015-05-30", "20150530", "30-May-2015", "30MAY2015", "5/30/2015", "30.05.2015", "2015/5/30", "May 30, 2015",
        "2015-05-30 23:59:00", "2015-05-30T00:00:00Z", "5/30/15 1:05 PM", "30MAY2015:00:00:00", " 2015-05-30 ",
    ],
)  # fmt: skip
def test_date_spellings(write, spelling):
    assert dates_in(write, spelling) == [dt.date(2015, 5, 30)]


def test_day_and_month_are_never_guessed(write):
    with pytest.raises(InputError, match="--date-format"):
        dates_in(write, "01/02/2020", "03/04/2020")
    assert dates_in(write, "01/02/2020", date_format="%d/%m/%Y") == [dt.date(2020, 2, 1)]
    assert dates_in(write, "01/02/2020", "13/02/2020")[0] == dt.date(2020, 2, 1)


def test_day_and_month_in_both_orders_are_refused(write):
    with pytest.raises(InputError, match="both orders"):
        dates_in(write, "13/02/2020", "02/13/2020")


def test_day_numbers_in_text_need_their_kind(write):
    with pytest.raises(InputError, match="--date-format sas"):
        dates_in(write, "21915")
    assert dates_in(write, "21915", date_format="sas") == [dt.date(2020, 1, 1)]
    assert dates_in(write, "43831", date_format="excel") == [dt.date(2020, 1, 1)]


def test_an_impossible_date_and_a_missing_id_are_shown_by_row(write, caplog):
    found = prepare(write("patient_id,code,date a,I10,2020-01-05 a,E119,2020-02-31 ,I10,2020-01-06 b,I10,2020-01-07"))
    assert found.cohort["code"].to_list() == ["I10", "I10"]
    assert sorted(found.lost_rows.select("row", "reason").rows()) == [
        (3, "missing or impossible date"),
        (4, "no patient id"),
    ]
    assert "row 3 of" in caplog.text


def test_an_unreadable_index_date_does_not_let_the_future_in(write):
    rows = "patient_id,code,date,index_date a,I10,2020-01-05,2021-01-01 b,I10,2022-01-05,2021-02-31"
    assert prepare(write(rows)).cohort["patient_id"].to_list() == ["a"]


def test_age_comes_from_the_birth_date_on_the_index_date(write):
    people = write("patient_id,dob,gender,index_date a,1950-06-02,F,2020-06-01 b,1950-06-01,M,2020-06-01", "people.csv")
    cohort = prepare(write("patient_id,code,date a,I10,2019-01-01"), patients=people).cohort
    assert cohort.select("age", "sex").rows() == [(69, "female"), (70, "male")]


def test_events_coded_as_r_codes_them_are_refused(write):
    with pytest.raises(InputError, match="censored"):
        prepare(write("patient_id,code,followup_days,event a,I10,40,1 b,I10,50,2"), horizon=30)


def test_a_state_is_no_column_of_ids(write):
    assert len(prepare(write(",patient_id,date,code,state 0,a,2021-06-15,I10,WA 1,b,2021-06-15,I10,ID")).cohort) == 2
