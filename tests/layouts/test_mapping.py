"""What a user says beats a layout, and a column that a layout does not know is not passed over in silence."""

import pytest

from ehr_rationale import prepare
from ehr_rationale.api.preparing import plan
from ehr_rationale.errors import InputError
from tests.layouts.cohorts import by_patient, rows

# Each has the code I10 on 2020-01-14.
TABLES = {
    "OMOP": ("person_id,condition_concept_id,condition_start_date,condition_source_value", "1,0,2020-01-14,I10"),
    "MIMIC": ("subject_id,hadm_id,dischtime,icd_code,icd_version", "1,7,2020-01-14,I10,10"),
    "Medicare": ("BENE_ID,CLM_THRU_DT,ICD_DGNS_CD1", "1,20200114,I10"),
    "Tuva": ("person_id,claim_type,claim_end_date,diagnosis_code_1", "1,professional,2020-01-14,I10"),
    "Synthea": ("START,PATIENT,ENCOUNTER,SYSTEM,CODE,DESCRIPTION", "2020-01-14,1,7,ICD10,I10,Hypertension"),
}


@pytest.fixture(params=TABLES)
def table_with(request, write):
    def save(**added):
        header, row = TABLES[request.param]
        path = write(f"{header},{','.join(added)} {row},{','.join(added.values())}")
        assert plan(path)["tables"][0]["layout"] == request.param
        return path

    return save


def test_any_role_can_be_mapped(table_with):
    path = table_with(who="p9", known="2020-02-20", place="emergency", ill="yes", g="F")
    options = {"id_column": "who", "date_column": "known", "label_column": "ill", "column": ["setting=place", "sex=g"]}
    found = rows(prepare(path, **options), "patient_id", "code", "date", "setting", "label", "sex")
    assert found == [("p9", "I10", "2020-02-20", "emergency", 1, "female")]


def test_an_added_column_of_codes_is_named_and_can_be_read(table_with, caplog):
    path = table_with(other="E11.9")
    prepare(path)
    assert "'other' (codes; --code-columns)" in caplog.text
    with pytest.raises(InputError, match="codes in 'other'"):
        prepare(path, outcome="E11", index_date="2020-01-01", horizon=5)
    assert rows(prepare(path, code_columns="other"), "code") == [("E11.9",)]


def test_an_added_date_that_may_be_the_index_date_must_be_settled(table_with):
    path = table_with(baseline_dt="2020-01-13")
    with pytest.raises(InputError, match="--index-date-column 'baseline_dt'"):
        prepare(path)
    assert str(by_patient(prepare(path, index_date_column="baseline_dt"), "index_date")["1"]) == "2020-01-13"


def test_a_plan_passed_back_changes_nothing(table_with):
    path = table_with(remark="none")
    written = plan(path)
    assert written["tables"][0]["unused"][-1] == "remark"
    assert prepare(path, plan=written).cohort.equals(prepare(path).cohort)


def test_the_plan_does_not_call_a_column_unused_that_a_code_comes_from(write):
    entry = plan(write(" ".join(TABLES["OMOP"])))["tables"][0]
    assert "condition_source_value" in entry["drawn_on"]
    assert "unused" not in entry
