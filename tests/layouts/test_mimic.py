import pytest

from ehr_rationale import InputError, prepare
from tests.layouts.cohorts import by_patient, rows

FOLDER = "diagnoses_and_procedures_icd"


@pytest.fixture(autouse=True)
def stays(write):
    stays = "1,11,2130-04-13,2130-04-17,FEVER 2,22,2130-04-14,2130-04-18,PAIN"
    write(f"SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,DIAGNOSIS {stays}", f"{FOLDER}/ADMISSIONS.csv")
    write("SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE 1,11,1,0389 2,22,2,3893", f"{FOLDER}/DIAGNOSES_ICD.csv")


def test_admissions_beside_a_file_give_its_days():
    assert rows(prepare(f"{FOLDER}/DIAGNOSES_ICD.csv"), "code", "start_date", "date", "position", "setting") == [
        ("038.9", "2130-04-13", "2130-04-17", 1, "inpatient"),
        ("389.3", "2130-04-14", "2130-04-18", 2, "inpatient"),
    ]


def test_the_files_own_name_tells_procedures_from_diagnoses(write):
    write("SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE 2,22,1,3893", f"{FOLDER}/PROCEDURES_ICD.csv")
    assert [code for (code,) in rows(prepare(FOLDER), "code")] == ["038.9", "38.93", "389.3"]


def test_lab_events_and_their_dictionary(write):
    labs = "1,50912,2130-04-14T06:00:00,1.2,1.2,mg/dL 1,50912,2130-04-14T18:00:00,<0.1,,mg/dL"
    write(f"subject_id,itemid,charttime,value,valuenum,valueuom {labs}", f"{FOLDER}/labevents.csv")
    write("itemid,label,fluid,loinc_code 50912,Creatinine,Blood,2160-0", f"{FOLDER}/d_labitems.csv")
    assert rows(prepare(FOLDER), "value", "time")[:2] == [(0.1, "18:00:00"), (1.2, "06:00:00")]
    assert "50912" not in prepare(FOLDER, exclude_codes="LOINC:2160-0").cohort["code"]


def test_a_shifted_birth_gives_no_age(write, caplog):
    write("subject_id,gender,dob,dod 1,F,1830-04-13, 2,M,2060-01-20,", f"{FOLDER}/PATIENTS.csv")
    assert by_patient(prepare(FOLDER, index_date="2130-05-01"), "age") == {"1": None, "2": 70}
    assert "over 89" in caplog.text


def test_a_procedure_is_known_at_discharge_like_any_billing_code(write):
    header = "subject_id,hadm_id,seq_num,chartdate,icd_code,icd_version"
    write(f"{header} 2,22,1,2130-04-15,3893,9", f"{FOLDER}/procedures_icd.csv")
    assert ("38.93", "2130-04-18", "inpatient") in rows(prepare(FOLDER), "code", "date", "setting")


def test_a_blood_pressure_is_two_readings(write):
    header = "subject_id,chartdate,seq_num,result_name,result_value"
    write(f"{header}\n1,2130-05-20,1,Blood Pressure,150/85\n1,2130-05-20,1,BMI,31.5\n", f"{FOLDER}/omr.csv")
    assert [(code.lower(), value) for code, value in rows(prepare(FOLDER), "code", "value") if value] == [
        ("bmi", 31.5),
        ("blood pressure, diastolic", 85),
        ("blood pressure, systolic", 150),
    ]


def test_years_that_a_spreadsheet_cut_short_are_refused(write):
    write("subject_id,hadm_id,admittime,dischtime 1,11,4/13/64,4/17/64", f"{FOLDER}/ADMISSIONS.csv")
    with pytest.raises(InputError, match="lost their century"):
        prepare(FOLDER)
    assert rows(prepare(FOLDER, date_format="%m/%d/%y"), "date") == [("1964-04-17",)]


def test_a_result_is_known_when_stored_and_words_are_facts(write):
    results = ["1,7,2130-04-14,2130-04-16,POS,,0", "1,8,2130-04-14,2130-04-14,>60,60,0", "1,9,2130-04-14,,5,5,1"]
    path = write(" ".join(["subject_id,itemid,charttime,storetime,value,valuenum,error", *results]), "chartevents.csv")
    assert rows(prepare(path), "code", "date", "value", "comparator") == [
        ("7=Positive", "2130-04-16", None, None),
        ("8", "2130-04-14", 60, ">"),
    ]
