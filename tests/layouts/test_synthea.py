from ehr_rationale import prepare
from tests.layouts.cohorts import by_patient, rows


def test_each_table_has_its_system_and_the_future_stays_out(write):
    coded = "PATIENT,ENCOUNTER,CODE,DESCRIPTION"
    write("Id,BIRTHDATE,DEATHDATE,GENDER a,1950-03-20,,F", "s/patients.csv")
    write(
        f"START,STOP,{coded} 2020-01-14,,a,e,38341003,Hypertension 2022-05-16,,a,f,88805009,Failure", "s/conditions.csv"
    )
    write(f"DATE,{coded},BASE_COST 2020-01-14T10:00:00Z,a,e,140,Influenza,9", "s/immunizations.csv")
    results = (
        "2020-01-14T10:00:00Z,a,e,8302-2,Height,160.5,cm,numeric 2020-01-14T10:00:00Z,a,e,72166-2,Smokes,Never,,text"
    )
    write(f"DATE,{coded},VALUE,UNITS,TYPE {results}", "s/observations.csv")
    stay = "e,2020-01-14T09:00:00Z,2020-01-17T09:00:00Z,a,inpatient,32485007,Admission,900.5"
    write(f"Id,START,STOP,PATIENT,ENCOUNTERCLASS,CODE,DESCRIPTION,TOTAL_CLAIM_COST {stay}", "s/encounters.csv")
    write("Id,PATIENTID,DIAGNOSIS1,SERVICEDATE c,a,38341003,2020-01-14", "s/claims.csv")
    study = prepare("s", index_date="2021-01-01", utilisation=True)
    assert rows(study, "code_system", "code", "value", "date") == [
        ("COST", "paid", 900.5, "2020-01-17"),
        ("CVX", "140", None, "2020-01-14"),
        ("LOINC", "72166-2=Never", None, "2020-01-14"),
        ("LOINC", "8302-2", 160.5, "2020-01-14"),
        ("SNOMED", "32485007", None, "2020-01-17"),
        ("SNOMED", "38341003", None, "2020-01-17"),
        ("VISIT", "inpatient", 3, "2020-01-17"),
    ]
    assert by_patient(study, "age") == {"a": 70}
