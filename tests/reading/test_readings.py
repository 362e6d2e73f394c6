"""Values, units and use of care, as laboratories and payers write them."""

import polars as pl
import pytest

from ehr_rationale import InputError, prepare


def readings(values, units="mg/dL", **options):
    ids = [f"p{number}" for number in range(len(values))]
    rows = {"patient_id": ids, "date": "2020-01-14", "code": "2160-0", "value": values, "unit": units}
    return prepare(pl.DataFrame(rows), **options).cohort


@pytest.mark.parametrize(
    ("spelled", "meant"),
    [
        (["1.25", "1,250.5", "1e3"], [1.25, 1250.5, 1000]),
        (["1,25", "1.250,5", "1 000"], [1.25, 1250.5, 1000]),
        (["<0.01", ">= 60", "\u22122"], [0.01, 60, -2]),
    ],
)
def test_numbers(spelled, meant):
    assert readings(spelled)["value"].to_list() == meant


def test_a_result_keeps_its_bound_and_its_unit():
    found = readings(["<0.01", "≥ 60 mL/min", "85 IU/mL", "less than 5", "7.2 (H)", "12 Elm St", "120/80"], None)
    assert found.select("value", pl.col("comparator").cast(pl.String), "unit").rows() == [
        (0.01, "<", None),
        (60, ">=", "mL/min"),
        (85, None, "IU/mL"),
        (5, "<", None),
        (7.2, None, None),
        (None, None, None),
        (None, None, None),
    ]


def test_an_answer_in_words_is_a_fact_and_a_remark_is_none(caplog):
    spelled = ["POS", "positive", "Neg.", "NOT DETECTED", "1:80", "haemolysed", "haemolysed", "Rang Mrs Lee at 5 pm"]
    answers = [code.partition("=")[2] for code in readings(spelled)["code"]]
    assert answers == ["Positive", "Positive", "Negative", "Not detected", "1:80", "", "", ""]
    assert "(3 in all) are not numbers or answers, such as 'haemolysed'" in caplog.text
    assert readings(spelled, exclude_codes="2160-0").get_column("code").count() == 0


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("comparator,value", (">,60", "=,44")),
        ("RESULT_MODIFIER,RESULT_NUM", ("GT,60", "EQ,44")),
        ("lab_value,lab_value_numeric", (">60,60", "___,44")),
        ("labresulttext,labresult", (">60,", "44,44")),
    ],
)
def test_a_result_may_be_spread_over_columns(write, names, cells):
    found = prepare(
        write(f"patient_id,date,test_name,{names} a,2020-01-14,eGFR,{cells[0]} b,2020-01-14,eGFR,{cells[1]}")
    )
    assert found.cohort.select("code", "value", pl.col("comparator").cast(pl.String)).rows() == [
        ("eGFR", 60, ">"),
        ("eGFR", 44, None),
    ]


@pytest.mark.parametrize(
    ("usual", "odd", "is_filler"),
    [(6, "9999999", True), (6, "-999", True), (6, "999.9", True), (400, "999", False), (6, ">99999", False)],
)
def test_a_filler_is_no_reading(usual, odd, is_filler):
    values = readings([odd, *(str(usual + n) for n in range(8))])["value"]
    assert values.is_null().to_list() == [is_filler] + [False] * 8


def test_spellings_of_one_unit_take_the_commonest():
    assert readings(["1"] * 4, ["K/uL", "10*9/L", "10*9/L", "g/L"])["unit"].to_list() == [*["10*9/L"] * 3, "g/L"]


def test_a_comma_that_could_mean_either_is_asked_about():
    with pytest.raises(InputError, match="--decimal-mark"):
        readings(["1,250", "2"])
    assert readings(["1,250", "2"], decimal_mark=",")["value"].to_list() == [1.25, 2]


def test_a_unit_has_one_spelling_and_two_units_stay_two():
    found = readings(["1", "1", "88", "88"], ["MG/DL", "mg / dl", "µmol/L", "umol/l"])
    assert found["unit"].to_list() == ["mg/dL", "mg/dL", "umol/L", "umol/L"]


def test_visits_stays_and_cost_are_facts_within_the_windows(write):
    path = write(
        """
        patient_id,admit_date,discharge_date,setting,cost,code
        a,2020-03-01,2020-03-05,inpatient,900,I509
        a,2020-04-01,2020-04-01,office,40,I10
        a,2020-04-01,2020-04-01,office,25,E119
        a,2021-04-01,2021-04-01,ER,700,R079
        """
    )
    found = prepare(path, utilisation=True, index_date="2021-01-01").cohort.filter(pl.col("code_system") != "ICD10CM")
    assert found.select("code", "value").rows() == [("paid", 900), ("inpatient", 4), ("paid", 65), ("outpatient", None)]


@pytest.mark.parametrize(
    ("code", "value", "is_read"), [("Na", "140", True), ("Na", "", True), ("NA", "140", True), ("NA", "NA", False)]
)
def test_sodium_is_no_missing_code(write, code, value, is_read):
    found = prepare(write(f"patient_id,code_system,code,value a,LAB,{code},{value} a,LAB,K,4.1")).cohort
    assert (code in found["code"]) == is_read
    assert len(found) == 1 + is_read
