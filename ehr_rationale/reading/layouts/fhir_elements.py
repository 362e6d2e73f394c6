"""FHIR R4's data types: codings, references, dates and quantities."""

import calendar
import datetime as dt
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from ehr_rationale.reading.layouts.fhir_files import Json, Record
from ehr_rationale.vocab import systems

# A concept's codings say the same thing. The event is that of the system that tells us most.
_PREFERRED = (
    systems.ICD10CM,
    systems.ICD9CM,
    systems.ICD10PCS,
    systems.ICD9PROC,
    systems.LOINC,
    systems.RXNORM,
    systems.CVX,
    systems.SNOMED,
    systems.HCPCS,
    systems.NDC,
)
_NO_CODE = ("data-absent-reason", "NullFlavor")
_PARTIAL_DATE = re.compile(r"(\d{4})(?:-(0[1-9]|1[0-2]))?")


class Coding(NamedTuple):
    system: str | None = None
    code: str | None = None
    display: str | None = None
    others: tuple[tuple[str, str], ...] = ()  # the systems and codes of the concept's further codings


def text(value: Any) -> str | None:
    """Some servers write a numeric id or code without its quotes."""
    if isinstance(value, dict | list):
        raise TypeError("a single value is expected")
    return None if value is None else str(value)


def at(element: Json | None, *paths: str) -> Any:
    """The first of the dotted paths that has a value."""
    for path in paths:
        value: Any = element
        for name in path.split("."):
            value = None if value is None else value.get(name)
        if value is not None:
            return value
    return None


def _rank(coding: Coding) -> int:
    return _PREFERRED.index(coding.system) if coding.system in _PREFERRED else len(_PREFERRED)


def coding_of(concept: Json | None) -> Coding:
    codings = []
    for coding in at(concept, "coding") or []:
        system = coding.get("system") or ""
        if coding.get("code") is not None and not system.endswith(_NO_CODE):
            display = coding.get("display") or at(concept, "text")
            codings.append(Coding(systems.system_name(system) if system else None, text(coding["code"]), text(display)))
    best = min(codings, key=_rank, default=Coding())
    others = {(other.system or systems.OTHER, str(other.code)): None for other in codings if other[:2] != best[:2]}
    return best._replace(others=tuple(others))


def codes_in(*concepts: Json | None) -> set[str]:
    """Every code of the concepts, in lower case, for those that are flags such as `refuted`."""
    return {str(coding.get("code")).lower() for concept in concepts for coding in at(concept, "coding") or []}


def latest_moment(value: Any) -> str | None:
    """A year or a month stands for its last day, so that nothing is known sooner than it could have been."""
    moment = text(value)
    partial = _PARTIAL_DATE.fullmatch(moment or "")
    if not partial:
        return moment
    year, month = int(partial[1]), int(partial[2] or 12)
    return f"{partial[1]}-{month:02}-{calendar.monthrange(year, month)[1]}"


def _last_part(url: str) -> str:
    path = url.partition("/_history/")[0]
    return path.removeprefix("urn:uuid:").rpartition("/")[2]


def id_of(record: Record) -> str | None:
    return text(record.resource.get("id")) or (_last_part(record.url) if record.url else None)


def version_of(resource: Json) -> str:
    """Text that sorts a resource's versions, oldest first."""
    updated, number = text(at(resource, "meta.lastUpdated")), text(at(resource, "meta.versionId")) or ""
    seconds = dt.datetime.fromisoformat(updated).timestamp() if updated and updated[:1].isdigit() else 0
    return f"{seconds:020.6f} {number.zfill(20) if number.isdigit() else ''}" if updated or number else ""


def identifier_key(identifier: Json) -> str:
    return f"identifier={identifier.get('system', '')}|{identifier.get('value', '')}"


class References:
    """Resolves the references of one document to ids. A reference by identifier comes out as `identifier_key` does."""

    def __init__(self, document: Iterable[Record]) -> None:
        self._ids = {record.url: id_of(record) for record in document if record.url}

    def id(self, reference: Json | None, kind: str) -> str | None:
        """None where the reference is to another kind of resource, such as a Group in place of a Patient."""
        url = at(reference, "reference")
        if url is None:
            identifier = at(reference, "identifier")
            return identifier_key(identifier) if identifier else None
        if url in self._ids:
            return self._ids[url]
        path, _, search = url.partition("?")
        parts = path.partition("/_history/")[0].split("/")
        if search:
            return search if parts[-1] == kind else None
        return _last_part(path) if len(parts) == 1 or parts[-2] == kind else None
