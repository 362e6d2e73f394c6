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


def test_bounds_and_words_are_counted(caplog):
    spelled = ["<0.01", "haemolysed", "haemolysed", "12 Elm St", "2"]
    assert readings(spelled)["value"].to_list() == [0.01, None, None, None, 2]
    assert "(1 in all) are bounds" in caplog.text
    assert "(3 in all) are not numbers, such as 'haemolysed'" in caplog.text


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
