"""Lines and their headers, wide tables, and people under two ids."""

import polars as pl
import pytest

from ehr_rationale import InputError, plan, prepare
from ehr_rationale.reading import joins
from ehr_rationale.reading.merging import read_records
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.settings import Settings
from tests.layouts.cohorts import by_patient, rows
from tests.reading.test_plan import CLAIMS, STUDY, codes, labels

VISITS = "1,a,2020-03-01,2020-03-09,IP 2,a,2020-05-14,,OP 3,b,2020-12-28,,IP"


@pytest.mark.parametrize(
    ("own", "theirs"), [("encounter_id", "encounter_id"), ("CLM_NBR", "claim_id"), ("encounter", "id")]
)
def test_lines_take_patient_days_and_setting_from_their_header(write, own, theirs):
    write(f"{theirs},patient_id,admit_date,discharge_date,patient_class {VISITS}", "in/encounters.csv")
    write(f"{own},dx_code 1,I509 1,E119 2,I10 3,J9600 4,J45", "in/lines.csv")
    found = prepare("in", index_date="2021-01-01")
    assert rows(found, "patient_id", "code", "start_date", "date", "setting") == [
        ("a", "E11.9", "2020-03-01", "2020-03-09", "inpatient"),
        ("a", "I10", "2020-05-14", "2020-05-14", "outpatient"),
        ("a", "I50.9", "2020-03-01", "2020-03-09", "inpatient"),
    ]
    assert found.lost_rows.filter(reason="no patient id")["row"].to_list() == [6]
    assert prepare("in", index_date="2021-01-01", plan=plan("in")).cohort.equals(found.cohort)


@pytest.mark.parametrize("key", ["encounter_id", "other"])
def test_dated_diagnoses_wait_for_the_discharge_and_tests_do_not(write, key):
    write(f"encounter_id,patient_id,admit_date,discharge_date,patient_class {VISITS}", "in/stays.csv")
    write(f"{key},patient_id,date,code 1,a,2020-03-02,I509 2,a,2020-05-14,I10 3,b,2020-12-29,J45", "in/dx.csv")
    write("encounter_id,date,test_name,value 1,2020-03-03,HB,9 3,2020-12-29,HB,8", "in/labs.csv")
    assert rows(prepare("in", index_date="2021-01-01")) == [
        ("a", "HB", "2020-03-03"),
        ("a", "I10", "2020-05-14"),
        ("a", "I50.9", "2020-03-09"),
        ("b", "HB", "2020-12-29"),
    ]


def test_lines_may_have_a_title_above_their_header(write):
    write("claim_id,patient_id,date 1,a,2020-01-14", "in/claims.csv")
    assert codes(prepare(write("Diagnoses, claim_id,code 1,I10", "in/lines.csv").parent)) == ["I10"]


def test_a_denied_header_takes_its_lines_unless_it_was_paid_later(write):
    claims = "1,a,2020-01-14,denied 2,a,2020-02-14,denied 2,a,2020-02-14,paid 2,a,2020-02-14,paid"
    write(f"claim_id,patient_id,date,status {claims}", "in/claims.csv")
    assert codes(prepare(write("claim_id,code 1,I509 2,I10", "in/lines.csv").parent)) == ["I10"]


def test_a_key_that_would_multiply_rows_is_refused_and_another_can_be_named(write):
    write("visit_id,ref,patient_id,date 1,x,a,2020-01-14 1,y,b,2020-02-14", "in/visits.csv")
    write("visit_id,parent,code 1,y,I10", "in/lines.csv")
    with pytest.raises(InputError, match="would multiply rows"):
        prepare("in")
    assert rows(prepare("in", column=["lines.csv:key=parent", "visits.csv:key=ref"])) == [("b", "I10", "2020-02-14")]


def test_visits_numbered_for_each_patient_are_joined_by_both(write):
    write("patient_id,visit_no,date a,1,2020-01-14 b,1,2020-02-14", "in/visits.csv")
    write("patient_id,visit_no,code a,1,I10 b,1,J45", "in/lines.csv")
    assert rows(prepare("in")) == [("a", "I10", "2020-01-14"), ("b", "J45", "2020-02-14")]


def test_a_join_in_parts_gives_the_same_cohort(write, ehr_rat, monkeypatch):
    claims = " ".join(f"{n},p{n % 7},2020-01-{13 + n % 15}" for n in range(60))
    write(f"claim_id,patient_id,date {claims}", "in/claims.csv")
    pl.DataFrame({"claim_id": [float(n // 2) for n in range(120)], "code": ["I10", "J45"] * 60}).write_parquet(
        "in/l.parquet"
    )
    whole = prepare("in").cohort
    monkeypatch.setattr(joins, "HEADERS_AT_ONCE", 16)
    ehr_rat("prepare --cohort in --out parts.parquet")
    assert len(whole) == 120
    assert pl.read_parquet("parts.parquet").equals(whole)


@pytest.mark.parametrize("links", ["patient_id,merged_into c,d d,a", "old_patient_id,new_patient_id c,a d,a"])
def test_merged_patients_are_one_person(write, links):
    write(links, "in/merges.csv")
    found = prepare(write(f"{CLAIMS} c,2020-01-14,J45 d,2020-01-15,E119", "in/claims.csv").parent, **STUDY)
    assert labels(found) == {"a": 1, "b": 0}
    assert sorted(found.cohort.filter(patient_id="a")["code"]) == ["E11.9", "I10", "J45"]


def test_a_wide_table_gives_a_reading_for_each_filled_cell(write):
    write(CLAIMS, "in/claims.csv")
    header = "patient_id,date,nurse_id,Temp (°C),bp,glucose,glucose_unit,dipstick"
    write(f"{header}\na,2020-05-01,7,38.5,150/85,<2,mmol/L,POS\na,2020-05-02,7,NA,,,,\n", "in/vitals.csv")
    found = prepare("in")
    assert [row for row in rows(found, "code", "value", "unit") if row[0][0] != "I"] == [
        ("Temp", 38.5, "°C"),
        ("bp, diastolic", 85, None),
        ("bp, systolic", 150, None),
        ("dipstick=Positive", None, None),
        ("glucose", 2, "mmol/L"),
    ]
    assert found.flow.filter(unit="rows")["count"].to_list() == [5, 1, 4]


def test_one_row_for_each_patient_gives_measurements_and_none_of_what_followed(write):
    path = write("id,age,label,pulse,diabetes,los,surv_2m,hospdead a,71,1,88,1,4,0.2,1 b,54,0,64,0,2,0.9,0")
    assert rows(prepare(path), "patient_id", "code", "value")[:2] == [("a", "diabetes", 1), ("a", "pulse", 88)]
    assert set(codes(prepare(path))) == {"diabetes", "pulse"}
    assert by_patient(prepare(path, covariates="pulse"), "pulse") == {"a": 88, "b": 64}


def test_numbers_named_as_codes_are_never_read_as_diagnoses(write):
    path = write("patient_id,date,dx1,pulse,glucose a,2014-05-01,4019,78,151.0 b,2014-05-02,4280,81,250.4")
    found = prepare(path, code_columns="dx1,pulse,glucose").cohort.filter(patient_id="a")
    assert found.select("code", "value").rows() == [("401.9", None), ("glucose", 151), ("pulse", 78)]
    with pytest.raises(InputError, match="ICD-9 codes or the values"):
        prepare(path, code_columns="glucose")
    assert prepare(path, code_columns="glucose", code_system="LAB").cohort["value"].to_list() == [151, 250.4]


@pytest.mark.parametrize(
    ("name", "deaths"),
    [
        ("deaths.csv", "patient_id,date,underlying_cause_of_death b,2021-02-01,I50.9"),
        ("people.csv", "patient_id,sex,date_of_death,cause_of_death_01 a,F,, b,M,2021-02-01,I509"),
    ],
)
def test_a_cause_of_death_is_an_outcome_and_no_history(write, name, deaths):
    write(deaths, f"in/{name}")
    folder = write("patient_id,date,code a,2020-03-14,I10 b,2020-03-15,I10", "in/claims.csv").parent
    assert labels(prepare(folder, **STUDY)) == {"a": 0, "b": 1}
    assert codes(prepare(folder)) == ["I10", "I10"]


@pytest.mark.parametrize("column", ["site", "hospital_id", "FacilityName", "centre"])
def test_a_patients_own_site_is_used_unasked(write, column):
    found = prepare(write(f"patient_id,code,{column} a,I10,north a,J45,north b,I10,south"))
    assert by_patient(found, "site") == {"a": "north", "b": "south"}


@pytest.mark.parametrize("cells", [("north", "south"), ("lung", "lung")])
def test_a_claims_hospital_and_a_part_of_the_body_are_no_patients_site(write, cells):
    path = write(f"patient_id,code,{'site' if 'lung' in cells else 'hospital'} a,I10,{cells[0]} a,J45,{cells[1]}")
    assert not read_records(path, None, None, Settings(), Scratch()).gives("site")


@pytest.mark.parametrize("options", [{}, {"code_columns": "creatinine,culture"}])
def test_a_wide_tables_answers_keep_their_test(write, options):
    path = write("patient_id,date,creatinine,culture\na,2020-01-14,1.0,No growth\nb,2020-01-14,1.4,E. coli\n")
    assert set(prepare(path, **options).cohort["code"]) == {"creatinine", "culture=No growth", "culture=E. coli"}


def test_rows_that_end_with_a_separator_are_read(write):
    closed = write("patient_id|date|code a|2020-01-14|I10| b|2020-01-15|E11.9|", "closed.txt")
    plain = write("patient_id|date|code a|2020-01-14|I10 b|2020-01-15|E11.9", "plain.txt")
    assert prepare(closed).cohort.equals(prepare(plain).cohort)


def test_a_quoted_separator_and_an_empty_last_cell_close_no_row(write):
    path = write('patient_id,date,code,description,value\na,2020-01-14,I10,"Hypertension, essential",\n')
    assert codes(prepare(path)) == ["I10"]


def test_a_plan_whose_deaths_have_gone_is_refused(write):
    folder = write("patient_id,date,code a,2020-01-14,I10 b,2020-01-15,E11.9", "files/claims.csv").parent
    deaths = write("patient_id,death_date a,2020-06-01", "files/deaths.csv")
    saved = plan(folder)
    deaths.unlink()
    with pytest.raises(InputError, match="deaths or enrolment"):
        prepare(folder, plan=saved, index_date="2021-01-01")


@pytest.mark.parametrize("reversal", ["-30", "(30)"])
def test_a_reversed_fill_goes_with_its_reversal(write, reversal):
    fills = f"a,2020-01-14,00093104801,30 a,2020-01-16,00093104801,{reversal} b,2020-01-14,00093104801,30"
    cohort = prepare(write(f"patient_id,fill_date,ndc,quantity {fills}")).cohort
    assert cohort.drop_nulls("code")["patient_id"].to_list() == ["b"]
