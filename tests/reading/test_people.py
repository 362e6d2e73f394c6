"""A bad date never makes anyone enrolled or alive, and what is said of people is read as it was meant."""

import polars as pl
import pytest

from ehr_rationale import InputError, prepare
from tests.reading.test_plan import CLAIMS, STUDY, labels


def enrolled_to(write, end):
    spans = write(f"patient_id,start_date,end_date a,2020-01-01,2022-01-01 b,2020-01-01,{end}", "spans.csv")
    return labels(prepare(write(CLAIMS), enrolment=spans, **STUDY))


@pytest.mark.parametrize("end", ["2021-13-01", "TBD", "00000000", "1900-01-01", "2019-01-01", "2201-05-05"])
def test_an_impossible_end_is_not_still_enrolled(write, caplog, end):
    assert enrolled_to(write, end) == {"a": 1}
    assert end in caplog.text


@pytest.mark.parametrize("end", ["", "current", "9999-12-31", "2099-12-31", "2079-06-06"])
def test_an_open_end_is(write, end):
    assert enrolled_to(write, end) == {"a": 1, "b": 0}


@pytest.mark.parametrize("death", ["2020-02-30", "deceased", "1900-01-01", "2020-11", "2201-05-05"])
def test_an_impossible_death_is_not_alive(write, death):
    people = write(f"patient_id,birth_date,death_date a,1950-01-20, b,1951-01-20,{death}", "people.csv")
    with pytest.raises(InputError, match="neither known to be alive nor dead"):
        prepare(write(CLAIMS), patients=people, **STUDY)


@pytest.mark.parametrize("text", ["patient_id,deceased a,N b,Y", "patient_id,death_year a, b,2019"])
def test_someone_who_died_on_an_unknown_day_is_no_control(write, text):
    found = prepare(write(CLAIMS), patients=write(text, "people.csv"), **STUDY)
    assert set(found.cohort["patient_id"]) == {"a"}


@pytest.mark.parametrize("born", ["1950", "1950-03", "1950-03-20"])
def test_a_birth_may_be_given_to_the_year_or_month(write, born):
    found = prepare(write(CLAIMS), patients=write(f"patient_id,dob a,{born}", "people.csv"), **STUDY)
    assert found.cohort["age"][0] == 70


def covariate(cells):
    people = pl.DataFrame({"patient_id": [f"p{n:02}" for n in range(len(cells))], "code": "I10", "x": cells})
    return prepare(people, covariates="x").cohort["x"].to_list()


def test_a_covariate_with_a_spoilt_cell_is_still_a_number(caplog):
    assert covariate(["27.5", "#DIV/0!", "unknown", "<15"]) == [27.5, None, None, 15]
    assert "(2 in all) are not numbers" in caplog.text


def test_a_category_has_one_spelling_and_a_code_is_no_number():
    assert covariate(["Care home", "CARE HOME", "Care\u00a0home", "Own"]) == ["Care home"] * 3 + ["Own"]
    assert covariate(["02134", "10001"]) == ["02134", "10001"]


def test_a_group_is_named_as_if_the_header_were_clean(write):
    people = write("patient_id, REGION , Plan\na,West,HMO\nb,East,PPO\n", "people.csv")
    assert {"region", "Plan"} <= set(prepare(write(CLAIMS), patients=people).cohort.columns)


def test_visits_with_no_end_are_not_taken_for_enrolment(write, caplog):
    write(CLAIMS, "in/claims.csv")
    write("visit_id,patient_id,start_date,end_date 1,a,2020-01-14, 2,b,2020-12-20,", "in/bookings.csv")
    assert labels(prepare("in", **STUDY)) == labels(prepare("in/claims.csv", **STUDY))
    assert "bookings.csv was not read" in caplog.text


@pytest.mark.parametrize("other", ["patient_id,sex 007,F", "patient_id,date,ndc 007,2020-01-14,00093505698"])
def test_ids_spelled_two_ways_in_a_folder_are_refused(write, other):
    write(other, "in/other.csv")
    with pytest.raises(InputError, match="leading zeros"):
        prepare(write("patient_id,date,code 7,2020-01-14,I10", "in/claims.csv").parent)


def test_ids_spelled_two_ways_in_one_file_are_two_people(write, caplog):
    assert len(prepare(write("patient_id,code 7,I10 007,I10")).cohort) == 2
    assert "such as 007 and 7" in caplog.text


@pytest.mark.parametrize(
    ("column", "one", "other"),
    [("sex", "F", "M"), ("dob", "1950-01-20", "1990-01-20")],
)
def test_a_family_under_one_id_is_reported(write, caplog, column, one, other):
    prepare(write(f"subscriber,{column},code 1,{one},I10 2,{other},N400"), id_column="subscriber")
    assert not caplog.text
    prepare(write(f"subscriber,{column},code 1,{one},I10 1,{other},N400"), id_column="subscriber")
    assert "histories are merged" in caplog.text


@pytest.mark.parametrize("column", ["member_seq", "DEP_NBR"])
def test_a_family_under_one_id_is_refused_until_its_numbers_join_the_id(write, column):
    path = write(f"member_id,{column},code 1,01,I10 1,02,N400")
    with pytest.raises(InputError, match=f"--column dependant={column}"):
        prepare(path)
    assert prepare(path, column=f"dependant={column}").cohort["patient_id"].to_list() == ["1-1", "1-2"]


def test_the_claims_give_a_two_digit_birth_year_its_century(write):
    claims = write("patient_id,date,code old,2020-02-20,I10 child,2020-02-20,J45 unborn,2021-08-20,P599")
    people = write("patient_id,dob old,02-JUL-25 child,02-JUL-15 unborn,02-JUL-21 well,02-JUL-24", "people.csv")
    found = prepare(claims, patients=people, index_date="2021-01-01").cohort
    assert dict(found.select("patient_id", "age").rows()) == {"old": 95, "child": 5, "well": 96}


@pytest.mark.parametrize(
    ("spelling", "options"),
    [
        ("2020{:02}", {}),
        ("2020-{:02}", {}),
        ("2020-{:02}-15", {}),
        ("2020{:02}", {"column": ["start=elig_month", "end=elig_month"], "date_format": "%Y%m"}),
    ],
)
def test_enrolment_may_be_a_row_for_each_month(write, spelling, options):
    months = [f"{who},{spelling.format(n)}" for who in "ab" for n in range(1, 13) if (who, n) != ("b", 6)]
    write(" ".join(["patient_id,elig_month", *months]), "in/members.csv")
    found = prepare(
        write(CLAIMS, "in/claims.csv").parent, index_date="2021-01-01", lookback=365, enrolment_gap=0, **options
    )
    assert found.cohort["patient_id"].to_list() == ["a"]


def test_a_span_of_months_ends_on_its_last_months_last_day(write):
    spans = write("patient_id,start_month,end_month a,202001,999912 b,202001,202106", "spans.csv")
    assert labels(prepare(write(CLAIMS), enrolment=spans, **STUDY)) == {"a": 1, "b": 0}


def test_a_table_without_an_index_date_keeps_births_and_deaths_and_says_what_it_lacks(write, caplog):
    header = "patient_id,dob,dod,enrol_start,enrol_end"
    write(f"{header} a,1950-01-20,,2019-01-01, b,1940-01-20,2020-06-20,2019-01-01, c,,,2019-01-01,", "in/people.csv")
    table = prepare(write(CLAIMS, "in/claims.csv").parent).cohort
    assert "does not hold enrolment, or the people who have no claim (1)" in caplog.text
    study = prepare(table, **STUDY).cohort
    assert study.select("patient_id", "age").rows() == [("a", 70)]
    assert not {"birth_date", "death_date"} & set(study.columns)


def test_leaving_on_the_eve_of_the_index_date_is_not_blamed_on_the_look_back(write):
    spans = write("patient_id,start_date,end_date a,2019-01-01, b,2019-01-01,2020-12-31", "spans.csv")
    flow = prepare(write(CLAIMS), enrolment=spans, **STUDY).flow
    assert flow.filter("lost", unit="patients")["step"].to_list() == ["not enrolled on the index date"]
