"""Known layouts need no options."""

import datetime as dt

import polars as pl
import pytest

from ehr_rationale import InputError, prepare


def events(found):
    return [(who, code, str(day)) for who, code, day in found.cohort.select("patient_id", "code", "date").rows()]


def test_desynpuf_with_enrolment_by_the_year(write):
    claims = write(
        """
        DESYNPUF_ID,CLM_FROM_DT,CLM_THRU_DT,ADMTNG_ICD9_DGNS_CD,ICD9_DGNS_CD_1,ICD9_DGNS_CD_2,ICD9_DGNS_CD_3,ICD9_PRCDR_CD_1
        A1,20080410,20080418,7802,0389,,V4581,3893
        A1,20090301,20090302,7802,4280,,,
        B2,20080101,20080102,7802,4019,,,
        """,
        "synpuf/inpatient.csv",
    )
    people = "DESYNPUF_ID,BENE_BIRTH_DT,BENE_SEX_IDENT_CD,BENE_HI_CVRAGE_TOT_MONS A1,19400101,2,12 B2,19400101,1,"
    write(people + "12", "synpuf/DE1_0_2008_Beneficiary.csv")
    write(people + "5", "synpuf/DE1_0_2009_Beneficiary.csv")
    assert len(prepare(claims).cohort) == 4
    assert "38.93" in prepare(claims, procedures=True).cohort["code"]
    study = prepare(claims.parent, outcome="428", index_date="2009-01-01", lookback=365, horizon=365)
    assert events(study) == [("A1", "038.9", "2008-04-18"), ("A1", "V45.81", "2008-04-18")]
    assert study.cohort.select("label", "age", "sex").row(0) == (1, 69, "female")


def test_medicare_research_files(write):
    path = write(
        "BENE_ID|CLM_THRU_DT|ICD_DGNS_CD1|ICD_DGNS_VRSN_CD1|ICD_DGNS_CD2|ICD_DGNS_VRSN_CD2|LINE_NUM "
        "-10|30-May-2015|E8342|0|E8342|9|1 -10|30-May-2015|E8342|0|E8342|9|2"
    )
    assert events(prepare(path)) == [("-10", "E83.42", "2015-05-30"), ("-10", "E834.2", "2015-05-30")]


def test_omop_with_its_cohort_and_observation_periods(write):
    conditions = "person_id,condition_concept_id,condition_start_date,condition_source_value"
    folder = write(
        f"{conditions} 1,9,2009-01-02,4019 1,9,2010-03-01,4280 2,9,2009-01-02,4019", "omop/conditions.csv"
    ).parent
    write("person_id,gender_concept_id,year_of_birth 1,8507,1940 2,8532,1950", "omop/person.csv")
    write("cohort_definition_id,subject_id,cohort_start_date 7,1,2010-01-01 7,2,2010-01-01", "omop/cohort.csv")
    periods = "person_id,observation_period_start_date,observation_period_end_date"
    write(f"{periods} 1,2008-01-01,2010-12-31 2,2008-01-01,2010-02-01", "omop/observation_period.csv")
    study = prepare(folder, outcome="428", horizon=180)
    assert events(study) == [("1", "401.9", "2009-01-02"), ("2", "401.9", "2009-01-02")]
    assert study.cohort.select("label", "sex", "age").rows() == [(1, "male", 69), (None, "female", 59)]


def test_mimic_is_dated_by_discharge(write):
    codes = write("subject_id,hadm_id,seq_num,icd_code,icd_version 5,20,1,V270,9 5,21,1,I10,10", "diagnoses_icd.csv")
    with pytest.raises(InputError, match="admissions"):
        prepare(codes)
    stays = "5,20,2150-03-01 10:00:00,2150-03-10 09:00:00\n5,21,2151-01-01 10:00:00,2151-01-02 09:00:00\n"
    write("subject_id,hadm_id,admittime,dischtime\n" + stays, "admissions.csv")
    assert events(prepare(codes)) == [("5", "V27.0", "2150-03-10"), ("5", "I10", "2151-01-02")]


def test_a_stay_that_spans_the_index_date_is_not_input(write, caplog):
    stay = prepare(
        write("patient_id,admit_date,discharge_date,dx1 a,2020-03-01,2020-03-10,I10"), index_date="2020-03-03"
    )
    assert stay.cohort.select(pl.col("^code$").drop_nulls()).is_empty()
    assert "admission" not in caplog.text
    admitted = write("patient_id,admit_date,dx1 a,2020-03-01,I10")
    with pytest.raises(InputError, match="dates its codes by admission"):
        prepare(admitted, index_date="2020-03-03")
    assert prepare(admitted, index_date="2020-03-03", date_column="admit_date").cohort["code"].to_list() == ["I10"]


def test_diagnoses_procedures_and_drugs_from_several_files(write):
    files = [
        write("member_id,service_date,diag1 a,2020-01-01,I10", "dx.csv"),
        write("member_id,service_date,cpt a,2020-01-02,99213", "px.csv"),
        write("member_id,fill_date,ndc a,2020-01-03,00093104801", "rx.csv"),
    ]
    assert prepare(files).cohort["code_system"].to_list() == ["ICD10CM", "HCPCS", "NDC"]


def test_meds_prediction_times_are_inclusive(tmp_path):
    def at(hour):
        return dt.datetime(2020, 1, 1, hour)

    rows = [(None, "GENDER//F"), (dt.datetime(1950, 1, 1), "MEDS_BIRTH"), (at(12), "ICD10CM//E119"), (at(13), "LAB//7")]
    tables = {
        "data/train/0": pl.DataFrame(rows, schema=["time", "code"], orient="row"),
        "labels/0": pl.DataFrame({"prediction_time": [at(12)], "boolean_value": [True]}),
        "metadata/subject_splits": pl.DataFrame({"split": ["tuning"]}),
    }
    for name, table in tables.items():
        table.with_columns(subject_id=1).write_parquet(tmp_path / f"{name}.parquet", mkdir=True)
    found = prepare(tmp_path).cohort.select("code", "label", "split", "age", "sex")
    assert found.rows() == [("E11.9", 1, "val", 70, "female")]
