"""An ExplanationOfBenefit or a Claim, as flat rows."""

import datetime as dt
import re
from collections.abc import Iterator
from dataclasses import replace

from ehr_rationale.reading.layouts.fhir_elements import References, at, codes_in, coding_of, latest_moment, text
from ehr_rationale.reading.layouts.fhir_files import Json
from ehr_rationale.reading.layouts.fhir_resources import Entry, blank_entry
from ehr_rationale.reading.layouts.medicare import DENIED
from ehr_rationale.vocab.systems import NDC

_HOSPITAL_BEDS, _EMERGENCY = {"21", "51", "61"}, "23"  # places of service
_NOT_A_HOSPITAL_OR_CLINIC = {"01", "31", "32", "33", "34", "41", "42"}
# Nursing, home health and hospice, by name and by CMS's claim type. Its server calls them all inpatient.
_OTHER_CARE = {"snf", "hha", "hospice", "10", "20", "30", "50"}
_BILLING_YEAR = dt.timedelta(364)


def _is_billing_year(start: str | None, end: str | None) -> bool:
    try:
        return dt.date.fromisoformat((end or "")[:10]) - dt.date.fromisoformat((start or "")[:10]) >= _BILLING_YEAR
    except ValueError:
        return False


def _days(claim: Json) -> tuple[str | None, str | None]:
    """The first and last day of service. Synthea's billable period is the year in which the bill may be sent."""
    start, end = (latest_moment(at(claim, f"billablePeriod.{edge}")) for edge in ("start", "end"))
    paths = ("servicedDate", "servicedPeriod.start", "servicedPeriod.end")
    served = sorted(filter(None, (latest_moment(at(item, path)) for item in claim.get("item") or [] for path in paths)))
    if served and (end is None or _is_billing_year(start, end)):
        return served[0], served[-1]
    return start, end or start or latest_moment(claim.get("created"))


def _supporting(claim: Json, category: str) -> list[Json]:
    return [info for info in claim.get("supportingInfo") or [] if category in codes_in(info.get("category"))]


def _is_denied(claim: Json) -> bool:
    extensions = claim.get("extension") or []
    codes = {part.get("url", "").rpartition("/")[2]: text(at(part, "valueCoding.code")) or "" for part in extensions}
    is_refused = codes.get("carr_clm_pmt_dnl_cd") in DENIED or bool(codes.get("clm_mdcr_non_pmt_rsn_cd", "").strip())
    return is_refused or claim.get("outcome") == "error" or "denied" in codes_in(at(claim, "payment.type"))


def _setting(claim: Json) -> str | None:
    kinds = codes_in(claim.get("subType"), claim.get("type"))
    places = codes_in(*(item.get("locationCodeableConcept") for item in claim.get("item") or []))
    bills = codes_in(*(info.get("code") for info in _supporting(claim, "typeofbill")))
    if kinds & _OTHER_CARE or any(re.fullmatch(r"0?([23]\d|8[12]).", bill) for bill in bills):
        return None
    if "inpatient" in kinds:
        return "inpatient"
    if "pharmacy" in kinds or "pde" in kinds:
        return None
    # A doctor's bill for a day's round is not a stay.
    if places & _HOSPITAL_BEDS and "professional" not in kinds:
        return "inpatient"
    centres = codes_in(*(item.get("revenue") for item in claim.get("item") or []))
    if _EMERGENCY in places or any(re.fullmatch(r"0?(45\d|981)", centre) for centre in centres):
        return "emergency"
    return "outpatient" if "outpatient" in kinds or places - _NOT_A_HOSPITAL_OR_CLINIC else None


def _blank(claim: Json, references: References) -> Entry:
    entry = blank_entry(claim, references)
    entry.start, entry.moment = _days(claim)
    entry.setting, entry.is_coded_at_discharge = _setting(claim), True
    visits = [visit for item in claim.get("item") or [] for visit in item.get("encounter") or []]
    entry.encounter = references.id(visits[0], "Encounter") if visits else None
    if claim.get("use", "claim") != "claim":
        entry.status = "planned"
    elif _is_denied(claim):
        entry.status = "denied"
    return entry


def _diagnoses(claim: Json, blank: Entry, references: References) -> Iterator[Entry]:
    """The one typed as principal comes first. The admitting diagnosis is only a suspicion, and is left out."""
    listed = [(diagnosis, codes_in(*diagnosis.get("type") or [])) for diagnosis in claim.get("diagnosis") or []]
    listed = [(diagnosis, types) for diagnosis, types in listed if types != {"admitting"}]
    listed.sort(key=lambda pair: ("principal" not in pair[1], int(pair[0].get("sequence", 0))))
    for position, (diagnosis, _) in enumerate(listed, 1):
        entry = replace(blank, position=position)
        if reference := diagnosis.get("diagnosisReference"):
            yield entry.referring("diagnosis", "Condition", reference, claim, references)
        else:
            yield entry.coded("diagnosis", coding_of(diagnosis.get("diagnosisCodeableConcept")))


def _services(claim: Json, blank: Entry, references: References) -> Iterator[Entry]:
    for procedure in claim.get("procedure") or []:
        if reference := procedure.get("procedureReference"):
            yield blank.referring("procedure", "Procedure", reference, claim, references)
        else:
            yield blank.coded("procedure", coding_of(procedure.get("procedureCodeableConcept")))
    for item in claim.get("item") or []:
        coding = coding_of(item.get("productOrService"))
        if coding.code:
            yield blank.coded("drug" if coding.system == NDC else "procedure", coding)


def claim_entries(claim: Json, references: References, procedures: bool) -> Iterator[Entry]:
    """A claim with nothing to read is still one row, so that it is counted."""
    blank = _blank(claim, references)
    services = [entry for entry in _services(claim, blank, references) if procedures or entry.kind == "drug"]
    yield from [*_diagnoses(claim, blank, references), *services] or [blank]


def claim_cost(claim: Json, references: References) -> Entry:
    """The claim's days and setting, with what the insurer paid as its value."""
    entry = _blank(claim, references)
    totals = [
        total for total in claim.get("total") or [] if codes_in(total.get("category")) & {"benefit", "paidtoprovider"}
    ]
    amount = at(claim, "payment.amount") or (totals[0].get("amount") if totals else None)
    entry.value, entry.unit = text(at(amount, "value")), text(at(amount, "currency"))
    return entry
