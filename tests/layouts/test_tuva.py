import pytest

from ehr_rationale import prepare
from tests.layouts.cohorts import by_patient, rows

SOURCE = "source_code_type,source_code,source_description"


@pytest.fixture
def claims(write):
    header = (
        "person_id,claim_id,claim_type,claim_start_date,claim_end_date,admission_date,discharge_date,bill_type_code,"
        "revenue_center_code,hcpcs_code,paid_amount,diagnosis_code_type,diagnosis_code_1,diagnosis_code_2"
    )
    lines = [
        "a,1,institutional,2020-01-14,2020-01-31,2020-01-14,2020-02-16,112,0450,,900,icd-10-cm,I5023,N179",
        "a,2,institutional,2020-03-17,2020-03-17,,,131,0450,99284,40,icd-10-cm,R079,",
        "a,2,institutional,2020-03-17,2020-03-17,,,131,0300,,40,icd-10-cm,R079,",
        "a,3,professional,2020-04-18,2020-04-18,,,,,,25,icd-9-cm,V4581,",
        "b,4,institutional,2020-05-02,2020-05-19,2020-05-02,2020-05-19,211,,,10,icd-10-cm,Z7901,",
    ]
    write(" ".join([header, *lines]), "t/medical_claim.csv")
    write("person_id,dispensing_date,ndc_code,paid_amount a,2020-04-18,00093505698,5", "t/pharmacy_claim.csv")


def test_claims_give_setting_position_and_a_stays_days(claims, caplog):
    assert rows(prepare("t"), "code_system", "code", "start_date", "date", "setting", "position") == [
        ("ICD10CM", "I50.23", "2020-01-14", "2020-02-16", "inpatient", 1),
        ("ICD10CM", "N17.9", "2020-01-14", "2020-02-16", "inpatient", 2),
        ("ICD10CM", "R07.9", None, "2020-03-17", "emergency", 1),
        ("ICD10CM", "Z79.01", None, "2020-05-19", None, 1),  # a nursing home
        ("ICD9CM", "V45.81", None, "2020-04-18", "outpatient", 1),
        ("NDC", "00093505698", None, "2020-04-18", None, None),
    ]
    assert "99284" in prepare("t", procedures=True).cohort["code"]
    assert "WARNING" not in caplog.text


def test_each_lines_amount_counts_and_each_visit_counts_once(claims):
    used = [row for row in rows(prepare("t", utilisation=True), "code", "date", "value") if row[0].islower()]
    assert used == [
        ("emergency", "2020-03-17", None),
        ("inpatient", "2020-02-16", 33),
        ("outpatient", "2020-04-18", None),
        ("paid", "2020-02-16", 900),
        ("paid", "2020-03-17", 80),
        ("paid", "2020-04-18", 30),
        ("paid", "2020-05-19", 10),
    ]


def test_eligibility_gives_enrolment_age_and_death(claims, write):
    header = "person_id,gender,birth_date,death_date,death_flag,enrollment_start_date,enrollment_end_date"
    spans = "a,female,1950-02-20,,0,2019-01-01,2020-12-31 b,male,1950-02-20,,0,2020-05-01,2020-12-31"
    write(f"{header} {spans} c,male,1940-02-20,2020-08-15,1,2019-01-01,2020-08-31", "t/eligibility.csv")
    study = prepare("t", index_date="2020-07-01", lookback=365, outcome="@death", horizon=90, data_end="2020-12-31")
    assert by_patient(study, "label") == {"a": 0, "c": 1}
    assert by_patient(study, "age") == {"a": 70, "c": 80}


def test_clinical_tables(write):
    header = "encounter_id,person_id,encounter_type,encounter_start_date,encounter_end_date"
    write(f"{header}\n9,a,acute inpatient,2020-01-14,2020-01-20\n", "t/encounter.csv")
    coded = "a,9,2020-01-14,active,1,local,77,Failure,icd-10-cm,I50.9 a,9,2020-01-14,refuted,2,icd-10-cm,J18.9,,,"
    header = f"person_id,encounter_id,recorded_date,status,condition_rank,{SOURCE},normalized_code_type,normalized_code"
    write(f"{header} {coded}", "t/condition.csv")
    header = "person_id,encounter_id,source_component_type,source_component_code,result,source_units"
    write(f"{header},collection_datetime a,9,loinc,2160-0,1.4,mg/dL,2020-01-15T06:30:00", "t/lab_result.csv")
    write(f"person_id,dispensing_date,prescribing_date,{SOURCE},rxnorm_code a,,2020-01-21,local,5,,310429", "t/rx.csv")
    assert rows(prepare("t"), "code_system", "code", "date", "setting", "position", "value", "time") == [
        ("ICD10CM", "I50.9", "2020-01-20", "inpatient", 1, None, None),
        ("LOINC", "2160-0", "2020-01-15", None, None, 1.4, "06:30:00"),
        ("RXNORM", "310429", "2020-01-21", None, None, None, None),
    ]


def test_appointments_are_known_by_their_columns(claims, write, caplog):
    write("appointment_id,person_id,start_datetime,end_datetime 1,a,2020-06-01,", "t/appointment_seed.csv")
    assert by_patient(prepare("t", index_date="2020-07-01", lookback=365), "code").keys() == {"a", "b"}
    assert "WARNING" not in caplog.text


def test_a_doctors_round_in_hospital_is_neither_a_visit_nor_a_stay(write):
    header = "person_id,claim_id,claim_type,claim_end_date,place_of_service_code,diagnosis_code_1"
    write(f"{header} a,1,professional,2020-01-14,11,I10 a,2,professional,2020-02-14,21,J189", "t/medical_claim.csv")
    assert rows(prepare("t"), "code", "setting") == [("I10", "outpatient"), ("J18.9", None)]
