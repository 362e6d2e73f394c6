import pytest

from ehr_rationale import prepare
from ehr_rationale.errors import InputError
from tests.layouts.cohorts import by_patient, rows

CONDITIONS = "person_id,condition_concept_id,condition_start_date,condition_source_value"
COHORTS = "cohort_definition_id,subject_id,cohort_start_date 1,1,2021-01-01 1,2,2021-01-01 2,1,2021-04-18"
STUDY = {"index_date": "2021-01-01", "horizon": 365, "data_end": "2023-01-01"}


@pytest.fixture
def vocabulary(write):
    names = {
        10: "Bleeding",
        11: 'Bleed of 2" ulcer',
        12: "Gut bleed",
        20: "Hypertension",
        30: "Urine protein",
        31: "Trace",
    }
    lines = [f"{number}\t{name}\tSNOMED\t{number}0003" for number, name in names.items()]
    header = "concept_id\tconcept_name\tvocabulary_id\tconcept_code"
    write("\n".join([header, *lines, "8840\tmilligram per deciliter\tUCUM\tmg/dL\n"]), "o/CONCEPT.csv")
    # Concept 9 is reached only by the far rows: the concepts between are not in the export.
    pairs = "10,11,1 10,12,1 9,11,3 9,12,3 11,11,0"
    write(f"ancestor_concept_id,descendant_concept_id,min_levels_of_separation {pairs}", "o/CONCEPT_ANCESTOR.csv")


def test_concept_ids_stand_in_for_missing_source_values_and_empty_tables_are_harmless(write):
    write(f"{CONDITIONS} 1,320128,2020-01-14, 2,201826.0,2020-02-15,E119 3,0,2020-02-15,", "o/condition_occurrence.csv")
    write("cohort_definition_id,subject_id,cohort_start_date\n", "o/COHORT.csv")
    write("person_id,drug_concept_id,drug_exposure_start_date\n", "o/DRUG_EXPOSURE.csv")
    assert rows(prepare("o"), "code_system", "code") == [("ICD10CM", "E11.9"), ("OMOP", "320128")]


@pytest.mark.parametrize("outcome", ["10", "OMOP:9"])
def test_an_outcome_is_a_concept_with_its_descendants(write, vocabulary, outcome):
    history = " ".join(f"{person},20,2020-01-14,38341003" for person in (1, 2, 3))
    write(f"{CONDITIONS} {history} 1,11,2021-03-01,110003 2,12,2021-03-01,K92.2 3,101,2021-03-01,", "o/c.csv")
    study = prepare("o", outcome=outcome, **STUDY)
    assert by_patient(study, "label") == {"1": 1, "2": 1, "3": 0}
    assert set(study.cohort["code"]) == {"20"}
    assert by_patient(prepare("o", outcome="K92", **STUDY), "label") == {"1": 0, "2": 1, "3": 0}
    assert set(prepare("o", source_codes=True, **STUDY, outcome=outcome).cohort["code"]) == {"38341003"}


def test_measurements_have_values_units_times_and_answers(write, vocabulary):
    header = "person_id,measurement_concept_id,measurement_date,measurement_datetime,value_as_number,"
    results = "1,30,2020-01-14,2020-01-14T09:30:00,1.5,8840,0, 1,30,2020-01-15,,,8840,0,<0.1 1,30,2020-01-16,,,0,31,"
    write(f"{header}unit_concept_id,value_as_concept_id,value_source_value {results}", "o/measurement.csv")
    found = rows(prepare("o"), "code", "value", "unit", "time")
    assert found == [("30", 0.1, "mg/dL", None), ("30", 1.5, "mg/dL", "09:30:00"), ("30=31", None, None, None)]


def test_a_stays_diagnoses_are_dated_by_its_last_day(write):
    header = f"{CONDITIONS},visit_occurrence_id,condition_type_concept_id,condition_status_concept_id"
    coded = "1,0,2020-03-18,J96.00,7,32821,32902 1,0,2020-03-19,I10,7,32840,0 2,0,2020-03-18,E11.9,7,32821,32908"
    write(f"{header} {coded}", "o/condition_occurrence.csv")
    visits = "7,1,9201,03/18/2020,03/25/2020 8,1,9203,04/20/2020,04/20/2020"
    write(f"visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date {visits}", "o/visits.csv")
    assert rows(prepare("o"), "code", "start_date", "date", "setting", "position") == [
        ("E11.9", None, "2020-03-18", None, 2),  # the visit is another person's
        ("I10", None, "2020-03-19", None, None),  # a problem list is known as it is written, and ends no stay
        ("J96.00", "2020-03-18", "2020-03-25", "inpatient", 1),
    ]
    write("cost_event_id,cost_domain_id,total_paid 7,Visit,100 7,Visit,100", "o/cost.csv")
    used = rows(prepare("o", utilisation=True), "code", "value", "date")
    assert {("inpatient", 7, "2020-03-25"), ("emergency", None, "2020-04-20"), ("paid", 200, "2020-03-25")} < set(used)


def test_an_end_date_closes_a_bill_but_not_an_illness(write, caplog):
    header = f"{CONDITIONS},condition_end_date,condition_type_concept_id"
    path = write(f"{header} 1,0,2020-03-18,J96.00,2020-03-25,32810 1,0,2020-03-18,I10,2020-09-01,32817")
    assert rows(prepare(path)) == [("1", "I10", "2020-03-18"), ("1", "J96.00", "2020-03-25")]
    assert "admission" not in caplog.text
    prepare(write(f"{header} 1,0,2020-03-18,J96.00,,38000200"))
    assert "by admission" in caplog.text
    with pytest.raises(InputError, match="by admission"):
        prepare("claims.csv", index_date="2020-03-20")


def test_diagnoses_in_other_tables_stay_diagnoses(write):
    procedures = " ".join(f"1,2019-01-14,{code}" for code in ("Z1231", "J1100", "38.93", "3893"))
    write(f"person_id,procedure_date,procedure_source_value {procedures} 1,2012-01-14,V7612", "o/procedure.csv")
    write("person_id,observation_date,observation_source_value 1,2019-01-14,Z79.4", "o/observation.csv")
    assert set(rows(prepare("o"), "code_system", "code")) == {
        ("ICD10CM", "Z12.31"), ("ICD10CM", "Z79.4"), ("ICD9CM", "V76.12"), ("HCPCS", "J1100"), ("ICD9PROC", "38.93"),
    }  # fmt: skip


def test_birthdays_death_and_observation_periods(write):
    write(f"{CONDITIONS} " + " ".join(f"{person},0,2010-01-20,4019" for person in range(1, 6)), "o/conditions.csv")
    people = "1,8507,1940,12,20 2,0,2010,1,5 3,8532,1950,, 4,8532,1950,1,1 5,8532,1950,1,1"
    write(f"person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth {people}", "o/person.csv")
    write("person_id,death_date 4,2010-02-01", "o/death.csv")
    spans = " ".join(f"{person},2010-01-05,2011-01-01" for person in range(1, 5))
    write(f"person_id,observation_period_start_date,observation_period_end_date {spans}", "o/observation_period.csv")
    study = prepare("o", index_date="2010-03-01", lookback=50)
    assert by_patient(study, "age") == {"1": 69, "2": 0, "3": 59}
    assert by_patient(study, "sex") == {"1": "male", "2": None, "3": "female"}


def test_one_cohort_gives_the_index_dates_and_another_the_outcome(write):
    write(f"{CONDITIONS} 1,0,2020-01-14,I10 2,0,2020-02-15,I10 3,0,2020-02-15,I10", "o/condition_occurrence.csv")
    write(COHORTS, "o/cohort.csv")
    with pytest.raises(InputError, match=r"cohort_definition_id 1 \(2 rows\), 2 \(1 row\)"):
        prepare("o")
    with pytest.raises(InputError, match="no cohort_definition_id 5"):
        prepare("o", cohort_definition_id=5)
    assert rows(prepare("o", cohort_definition_id=2), "patient_id", "index_date") == [("1", "2021-04-18")]
    study = prepare("o", outcome_cohort_id=2, outcome="COHORT:2", horizon=365, data_end="2023-01-01")
    assert by_patient(study, "label") == {"1": 1, "2": 0}


def test_a_label_added_to_an_omop_table_is_read(write):
    assert by_patient(prepare(write(f"{CONDITIONS},label 1,0,2020-01-14,I10,1 2,0,2020-01-14,I10,0")), "label") == {
        "1": 1,
        "2": 0,
    }


def test_a_suspicion_is_no_diagnosis_and_a_concept_is_found_by_its_own_code(write):
    header = "person_id,condition_concept_id,condition_start_date,condition_status_concept_id"
    write(
        f"{header} 1,10,2020-01-14,32902 1,20,2020-01-14,32893 1,20,2020-01-15,32890 1,20,2020-01-16,32899", "o/c.csv"
    )
    write(
        "concept_id,concept_name,vocabulary_id,concept_code 10,A,SNOMED,38341003 20,B,SNOMED,84114007", "o/concept.csv"
    )
    assert rows(prepare("o", exclude_codes="SNOMED:38341003")) == [("1", "20", "2020-01-14")]
