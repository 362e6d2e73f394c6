"""What each FHIR R4 resource says, as flat rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ehr_rationale.reading.cells.truth import is_untrue
from ehr_rationale.reading.layouts.fhir_elements import Coding, References, at, codes_in, coding_of, latest_moment, text
from ehr_rationale.reading.layouts.fhir_files import Json
from ehr_rationale.schema import MAX_FIELD_LENGTH

ALLERGY = "ALLERGY"
_NOT_HANDED_OVER = ("in-progress", "on-hold", "stopped")
_SETTINGS = {
    **dict.fromkeys(["IMP", "ACUTE", "NONAC"], "inpatient"),
    **dict.fromkeys(["AMB", "OBSENC", "SS", "VR", "HH", "PRENC"], "outpatient"),
    "EMER": "emergency",
}
# For each resource that is one dated code: where the code is, and where the date may be.
_CODED = {
    "Procedure": ("code", ("performedPeriod.end", "performedDateTime", "performedPeriod.start")),
    "Immunization": ("vaccineCode", ("occurrenceDateTime", "recorded")),
    "MedicationRequest": ("medicationCodeableConcept", ("authoredOn",)),
    "MedicationDispense": ("medicationCodeableConcept", ("whenHandedOver", "whenPrepared")),
    "MedicationAdministration": ("medicationCodeableConcept", ("effectiveDateTime", "effectivePeriod.start")),
    "MedicationStatement": (
        "medicationCodeableConcept",
        ("dateAsserted", "effectiveDateTime", "effectivePeriod.start"),
    ),
}


@dataclass(slots=True)
class Entry:
    patient: str | None = None
    encounter: str | None = None
    kind: str | None = None
    system: str | None = None
    code: str | None = None
    description: str | None = None
    others: list[list[str]] | None = None  # the system and code of each further coding
    resource: str | None = None  # as Type/id
    version: str | None = None
    coded_in: str | None = None  # the resource that has the code, as Type/id, where this one only refers to it
    moment: str | None = None
    onset: str | None = None  # the date of last resort
    start: str | None = None
    reported: str | None = None
    part_of: str | None = None  # the stay that an encounter is within
    value: str | None = None
    unit: str | None = None
    setting: str | None = None
    position: int | None = None
    status: str | None = None  # why it is not true
    is_coded_at_discharge: bool = False

    def coded(self, kind: str, coding: Coding) -> "Entry":
        others = [list(other) for other in coding.others] or None
        return replace(
            self, kind=kind, system=coding.system, code=coding.code, description=coding.display, others=others
        )

    def referring(self, kind: str, target: str, reference: Json, resource: Json, references: References) -> "Entry":
        """Coded as the `target` resource is, which `resource` either contains or refers to."""
        for contained in resource.get("contained") or []:
            if f"#{contained.get('id')}" == reference.get("reference"):
                return self.coded(kind, Coding() if untrue_status(contained) else coding_of(contained.get("code")))
        return replace(self, kind=kind, coded_in=f"{target}/{references.id(reference, target)}")


def untrue_status(resource: Json) -> str | None:
    """Why the resource records something that has not happened, or was never true."""
    kind, status = resource.get("resourceType"), text(resource.get("status"))
    if resource.get("doNotPerform") is True or (kind == "MedicationDispense" and status in _NOT_HANDED_OVER):
        return "not given"
    flags = [status, text(resource.get("intent")), *sorted(codes_in(resource.get("verificationStatus")))]
    # Most allergies are known only from the patient's word.
    flags = [flag for flag in flags if (kind, flag) != ("AllergyIntolerance", "unconfirmed")]
    return next((flag for flag in flags if flag and is_untrue("status", flag, [], is_result=True)), None)


def blank_entry(resource: Json, references: References, *date_paths: str) -> Entry:
    return Entry(
        patient=references.id(at(resource, "subject", "patient"), "Patient"),
        encounter=references.id(at(resource, "encounter", "context"), "Encounter"),
        moment=latest_moment(at(resource, *date_paths)),
        status=untrue_status(resource),
    )


def condition(resource: Json, references: References) -> Iterator[Entry]:
    """Dated when it was recorded. An onset is often filled in years later, and would let the future in."""
    entry = blank_entry(resource, references, "recordedDate")
    entry.onset = latest_moment(at(resource, "onsetDateTime", "onsetPeriod.end", "onsetPeriod.start"))
    entry.is_coded_at_discharge = "problem-list-item" not in codes_in(*resource.get("category") or [])
    yield entry.coded("diagnosis", coding_of(resource.get("code")))


def allergy(resource: Json, references: References) -> Iterator[Entry]:
    """In a system of its own, so that an allergy to penicillin does not pass for a prescription of it."""
    _, code, name, _ = coding_of(resource.get("code"))
    entry = blank_entry(resource, references, "recordedDate")
    entry.onset = latest_moment(at(resource, "onsetDateTime"))
    yield entry.coded("measurement", Coding(ALLERGY, code, name and f"Allergy: {name}"))


def _answer(part: Json) -> Coding:
    if "valueBoolean" in part:
        answer = "yes" if part["valueBoolean"] else "no"
        return Coding(None, answer, answer)
    return coding_of(part.get("valueCodeableConcept"))


def _result(blank: Entry, part: Json) -> Entry:
    entry = blank.coded("measurement", coding_of(part.get("code")))
    quantity, answer = part.get("valueQuantity") or {}, _answer(part)
    written = text(at(part, "valueInteger", "valueString", *() if answer.code else ["valueCodeableConcept.text"]))
    if quantity.get("value") is not None:
        entry.value = f"{quantity.get('comparator') or ''}{text(quantity['value'])}"
        entry.unit = text(at(quantity, "code", "unit"))
    elif written:
        entry.value = written[:MAX_FIELD_LENGTH]
    elif entry.code and answer.code:
        entry.description = f"{entry.description or entry.code}: {answer.display or answer.code}"
        entry.code = f"{entry.code}={answer.code}"
        entry.others = entry.others and [[system, f"{code}={answer.code}"] for system, code in entry.others]
    return entry


def observation(resource: Json, references: References) -> Iterator[Entry]:
    """A panel such as blood pressure is its components; it is an entry itself only if it has a value too."""
    dates = ("effectiveDateTime", "effectiveInstant", "effectivePeriod.end", "effectivePeriod.start", "issued")
    blank = blank_entry(resource, references, *dates)
    blank.reported = latest_moment(resource.get("issued"))
    components = resource.get("component") or []
    if not components or any(name.startswith("value") for name in resource):
        yield _result(blank, resource)
    for component in components:
        yield _result(blank, component)


def treatment(resource: Json, references: References) -> Iterator[Entry]:
    code_path, date_paths = _CODED[resource["resourceType"]]
    blank = blank_entry(resource, references, *date_paths)
    kind = "procedure" if resource["resourceType"] == "Procedure" else "drug"
    if reference := resource.get("medicationReference"):
        yield blank.referring(kind, "Medication", reference, resource, references)
    else:
        yield blank.coded(kind, coding_of(resource.get(code_path)))


def encounter(resource: Json, references: References, own_id: str | None) -> Entry:
    entry = blank_entry(resource, references, "period.end")
    entry.encounter = own_id
    entry.start = latest_moment(at(resource, "period.start"))
    entry.setting = _SETTINGS.get(str(at(resource, "class.code")).upper())
    entry.part_of = references.id(resource.get("partOf"), "Encounter")
    return entry


def _us_core(resource: Json, topic: str) -> str | None:
    for extension in resource.get("extension") or []:
        if extension.get("url", "").endswith(f"us-core-{topic}"):
            names = (at(part, "valueCoding.display", "valueString") for part in extension.get("extension") or [])
            return text(next(filter(None, names), None))
    return None


def patient(resource: Json) -> dict[str, str | None]:
    born = text(resource.get("birthDate")) or ""
    return {
        "birth": {0: None, 4: None, 7: f"{born}-01"}.get(len(born), born),
        "birth_year": born if len(born) == 4 else None,
        "death": latest_moment(resource.get("deceasedDateTime")),
        "is_dead": "yes" if resource.get("deceasedBoolean") else None,
        "sex": text(resource.get("gender")),
        "race": _us_core(resource, "race"),
        "ethnicity": _us_core(resource, "ethnicity"),
    }


CLINICAL = {
    "Condition": condition,
    "AllergyIntolerance": allergy,
    "Observation": observation,
    **dict.fromkeys(_CODED, treatment),
}
