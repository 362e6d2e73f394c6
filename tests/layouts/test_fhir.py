import json

import pytest

from ehr_rationale import prepare
from ehr_rationale.errors import InputError
from tests.layouts.cohorts import by_patient, rows

ICD, SNOMED, LOINC = "http://hl7.org/fhir/sid/icd-10-cm", "http://snomed.info/sct", "http://loinc.org"


def concept(code, system=ICD):
    return {"coding": [{"system": system, "code": code}]}


def resource(kind, patient="Patient/a", **elements):
    return {"resourceType": kind, "subject": {"reference": patient}, **elements}


def condition(code, **elements):
    return resource("Condition", **{"code": concept(code), "recordedDate": "2020-01-14"} | elements)


@pytest.fixture
def export(write):
    return lambda *resources: write("".join(json.dumps(item) + "\n" for item in resources), "f/all.ndjson").parent


def test_conditions_are_dated_when_recorded_and_void_ones_are_left_out(export):
    both = {"coding": [*concept("44054006", SNOMED)["coding"], *concept("E119")["coding"]]}
    folder = export(
        condition("I10", onsetDateTime="2001", patient="https://example.org/fhir/Patient/a/_history/2"),
        condition("I50.9", verificationStatus=concept("refuted")),
        condition("I21.9", verificationStatus=concept("entered-in-error")),
        condition("J44.9", patient="Group/a"),
        resource("Condition", code=both, onsetDateTime="2019-02"),
    )
    assert rows(prepare(folder)) == [("a", "E11.9", "2019-02-28"), ("a", "I10", "2020-01-14")]


def test_a_claim_gives_a_stays_days_positions_and_cost(export):
    diagnoses = [
        {"sequence": number, "diagnosisCodeableConcept": concept(code), "type": [concept(kind)]}
        for number, (code, kind) in enumerate([("R079", "admitting"), ("E119", "other"), ("I509", "principal")], 1)
    ]
    stay = {"billablePeriod": {"start": "2020-02-10", "end": "2020-02-15"}, "subType": concept("inpatient")}
    claim = resource("ExplanationOfBenefit", diagnosis=diagnoses, payment={"amount": {"value": 70}}, **stay)
    folder = export(claim, claim | {"status": "cancelled", "billablePeriod": {"end": "2020-03-15"}})
    assert rows(prepare(folder), "code", "position", "start_date", "date", "setting") == [
        ("E11.9", 2, "2020-02-10", "2020-02-15", "inpatient"),
        ("I50.9", 1, "2020-02-10", "2020-02-15", "inpatient"),
    ]
    assert rows(prepare(folder, utilisation=True), "code", "value")[2:] == [("inpatient", 5), ("paid", 70)]


def test_bundles_with_components_and_references_by_url(write):
    part = {"code": concept("8480-6", LOINC), "valueQuantity": {"value": 141, "code": "mm[Hg]"}}
    when = {"patient": "urn:uuid:1", "effectiveDateTime": "2020-01-14T23:30:00-05:00"}
    entries = [
        {"resourceType": "Patient", "id": "a", "birthDate": "1950-03-20", "gender": "female"},
        {"resourceType": "Medication", "code": concept("860975", "http://www.nlm.nih.gov/research/umls/rxnorm")},
        resource("Observation", code=concept("85354-9", LOINC), component=[part], **when),
        resource(
            "Observation", code=concept("72166-2", LOINC), valueCodeableConcept=concept("8517006", SNOMED), **when
        ),
        resource("MedicationAdministration", medicationReference={"reference": "urn:uuid:2"}, **when),
    ]
    listed = [{"fullUrl": f"urn:uuid:{number}", "resource": entry} for number, entry in enumerate(entries, 1)]
    write(json.dumps({"resourceType": "Bundle", "entry": listed}, indent=1), "f/a.json")
    study = prepare("f", index_date="2020-01-15")
    assert rows(study, "code", "value", "unit", "time") == [
        ("72166-2=8517006", None, None, "23:30:00"),
        ("8480-6", 141, "mmHg", "23:30:00"),
        ("860975", None, None, "23:30:00"),
    ]
    assert by_patient(study, "age") == {"a": 69}


def test_someone_deceased_with_no_date_is_not_alive_later(export):
    dead = {"resourceType": "Patient", "id": "a", "deceasedBoolean": True}
    folder = export(dead, condition("I10"), condition("I10", patient="Patient/b"))
    assert set(prepare(folder, index_date="2021-01-01").cohort["patient_id"]) == {"b"}


@pytest.mark.parametrize(
    "line", ['{"resourceType": "Condition", "note": "secret', '{"resourceType": "Condition", "code": "secret"}']
)
def test_a_broken_record_is_named_and_not_shown(write, line):
    with pytest.raises(InputError, match=r"(Line|Record) 2 of") as refusal:
        prepare(write(f"{json.dumps(condition('I10'))}\n{line}\n", "Condition.ndjson"))
    assert "secret" not in str(refusal.value)


def encounter(name, start, end=None, **elements):
    period = {"start": start} | ({"end": end} if end else {})
    return resource("Encounter", id=name, period=period, **{"class": {"code": "IMP"}}, **elements)


def test_a_diagnosis_is_known_when_its_whole_stay_ends(export):
    folder = export(
        encounter("stay", "2020-01-13", status="in-progress", meta={"versionId": "9"}),
        encounter("stay", "2020-01-13", "2020-01-30T09:30:00Z", meta={"versionId": "10"}),
        encounter("ward", "2020-01-13", "2020-01-20", partOf={"reference": "Encounter/stay"}),
        encounter("bed", "2020-01-13", "2020-01-15", partOf={"reference": "Encounter/ward"}),
        encounter("open", "2020-02-13"),
        condition("J96.00", encounter={"reference": "Encounter/bed"}),
        condition("I50.9", encounter={"reference": "Encounter/open"}, recordedDate="2020-02-13"),
        resource("Observation", code=concept("718-7", LOINC), effectiveDateTime="2020-02-28", issued="2020-03-02"),
    )
    assert rows(prepare(folder, index_date="2020-03-01"), "code", "date", "time") == [
        ("J96.00", "2020-01-30", "09:30:00")
    ]


def test_what_is_suspected_planned_or_superseded_is_left_out(export):
    drug = {"medicationCodeableConcept": concept("860975", "rxnorm"), "authoredOn": "2020-01-14"}
    folder = export(
        condition("I10", id="1", meta={"lastUpdated": "2020-01-14T10:00:00+05:00"}),
        condition("I11.9", id="1", meta={"lastUpdated": "2020-01-14T09:00:00Z"}),
        condition("C34.90", id="2"),
        condition("C34.90", id="2", verificationStatus=concept("entered-in-error")),
        condition("I26.99", verificationStatus=concept("provisional")),
        resource("MedicationRequest", status="active", intent="plan", **drug),
    )
    found = prepare(folder)
    assert rows(found, "code") == [("I11.9",)]
    assert found.lost_rows["reason"].to_list() == ["left out by status"] * 5


def test_every_coding_counts_for_a_list_and_one_is_the_event(export):
    codings = [("84114007", SNOMED), ("428.0", "http://hl7.org/fhir/sid/icd-9-cm"), ("I50.9", ICD)]
    folder = export(condition("I10"), condition("") | {"code": {"coding": [concept(*c)["coding"][0] for c in codings]}})
    assert rows(prepare(folder), "code") == [("I10",), ("I50.9",)]
    for code in ("SNOMED:84114007", "428", "I50"):
        assert rows(prepare(folder, exclude_codes=code), "code") == [("I10",)]


@pytest.mark.parametrize(
    "care",
    [{"type": concept("HHA")}, {"supportingInfo": [{"category": concept("typeofbill"), "code": concept("0211")}]}],
)
def test_home_care_and_nursing_are_no_hospital_stay(export, care):
    diagnoses = [{"sequence": 1, "diagnosisCodeableConcept": concept("I509")}]
    claim = {"diagnosis": diagnoses, "billablePeriod": {"end": "2020-02-15"}, "subType": concept("inpatient")}
    assert "setting" not in prepare(export(resource("ExplanationOfBenefit", **claim, **care))).cohort


def test_a_search_is_read_only_with_all_its_pages(write):
    def page(name, code, *links):
        bundle = {"resourceType": "Bundle", "type": "searchset", "entry": [{"resource": condition(code)}]}
        return write(json.dumps(bundle | {"link": [{"relation": link} for link in links]}), f"f/{name}.json").parent

    with pytest.raises(InputError, match="only some pages"):
        prepare(page(1, "I10", "self", "next"))
    assert rows(prepare(page(2, "J45", "self")), "code") == [("I10",), ("J45",)]


def test_a_patient_who_replaces_another_has_both_records(export):
    link = [{"type": "replaces", "other": {"reference": "Patient/old"}}]
    folder = export({"resourceType": "Patient", "id": "a", "link": link}, condition("I10", patient="Patient/old"))
    assert rows(prepare(folder)) == [("a", "I10", "2020-01-14")]
