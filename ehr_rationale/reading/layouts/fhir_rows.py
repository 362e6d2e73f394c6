"""One pass over FHIR's files, which leaves flat rows in scratch."""

from collections import Counter, defaultdict
from dataclasses import fields
from operator import attrgetter
from typing import Any

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.layouts import fhir_resources
from ehr_rationale.reading.layouts.fhir_claims import claim_cost, claim_entries
from ehr_rationale.reading.layouts.fhir_elements import References, coding_of, id_of, identifier_key
from ehr_rationale.reading.layouts.fhir_files import Record, documents, has_one_on_each_line
from ehr_rationale.reading.layouts.fhir_resources import Entry
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.files import File
from ehr_rationale.reading.sources.tables import ROW

BATCH_ROWS = 100_000
_FIELDS = [field.name for field in fields(Entry)]
_SCHEMA = pl.Schema(
    {ROW: pl.UInt32()}
    | dict.fromkeys(_FIELDS, pl.String())
    | {"position": pl.Int64()}
    | dict.fromkeys(["is_void", "is_coded_at_discharge"], pl.Boolean())
)
_as_tuple = attrgetter(*_FIELDS)
_ENCOUNTERS, _COSTS, _TARGETS = "Encounter", "cost", "referred to"


class Rows:
    """An NDJSON file is a table with its own line numbers. A folder's bundles are one table, numbered throughout."""

    def __init__(self, delivery: Delivery) -> None:
        self._reading, self._scratch = delivery.reading, delivery.scratch
        self._pending: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._held: dict[str, list[pl.LazyFrame]] = defaultdict(list)
        self._numbered: Counter[str] = Counter()
        self.tables: dict[str, None] = {}  # the names of those that have entries
        self.patients: list[dict[str, str | None]] = []
        self.aliases: dict[str, str] = {}  # other ways of referring to a patient
        self.unread: Counter[str] = Counter()

    def read(self, file: File) -> None:
        is_own_table = file.is_named or file.suffix != ".json" or has_one_on_each_line(file)
        table = file.name if is_own_table else f"{file.path.parent} (bundles)"
        before = self._numbered[table]
        for document in documents(file):
            references = References(document)
            for record in document:
                self._numbered[table] = before + record.row
                try:
                    self._add(record, references, table, before + record.row)
                except (AttributeError, KeyError, TypeError, ValueError) as error:
                    raise InputError(
                        f"Record {record.row} of {file.name} is not a resource as FHIR R4 defines it."
                    ) from error
        if is_own_table:
            self._hold(table)

    def _add(self, record: Record, references: References, table: str, row: int) -> None:
        resource, kind, entries = record.resource, record.resource["resourceType"], []
        if kind in fhir_resources.CLINICAL:
            entries = list(fhir_resources.CLINICAL[kind](resource, references))
        elif kind in ("ExplanationOfBenefit", "Claim"):
            entries = list(claim_entries(resource, references, self._reading.procedures))
            if self._reading.utilisation and kind == "ExplanationOfBenefit":
                self._append(_COSTS, row, claim_cost(resource, references))
        elif kind == "Encounter":
            self._append(_ENCOUNTERS, row, fhir_resources.encounter(resource, references, id_of(record)))
        elif kind == "Patient":
            self._add_patient(record)
        elif kind != "Medication":
            self.unread[kind] += 1
        if kind in ("Condition", "Procedure", "Medication") and not fhir_resources.is_void(resource):
            target = Entry(coded_in=f"{kind}/{id_of(record)}")
            self._append(_TARGETS, row, target.coded(kind, coding_of(resource.get("code"))))
        for entry in entries:
            self.tables[table] = None
            self._append(table, row, entry)

    def _add_patient(self, record: Record) -> None:
        if (patient := id_of(record)) is None:
            return
        self.patients.append({"patient_id": patient, **fhir_resources.patient(record.resource)})
        self.aliases |= {identifier_key(identifier): patient for identifier in record.resource.get("identifier") or []}
        if record.url and record.url.startswith("urn:uuid:"):
            self.aliases[record.url.removeprefix("urn:uuid:")] = patient

    def _append(self, table: str, row: int, entry: Entry) -> None:
        self._pending[table].append((row, *_as_tuple(entry)))
        if len(self._pending[table]) >= BATCH_ROWS:
            self._hold(table)

    def _hold(self, table: str) -> None:
        batch = pl.DataFrame(self._pending.pop(table, []), schema=_SCHEMA, orient="row")
        self._held[table].append(self._scratch.hold(batch.lazy()))

    def frame(self, table: str) -> pl.LazyFrame:
        self._hold(table)
        return (
            pl.concat(self._held[table])
            .with_columns(patient_id=pl.col("patient").replace(self.aliases))
            .drop("patient")
        )

    def encounters(self) -> pl.LazyFrame:
        return self.frame(_ENCOUNTERS).filter(~pl.col("is_void"))

    def costs(self) -> pl.LazyFrame:
        return self.frame(_COSTS).filter(~pl.col("is_void"))

    def targets(self) -> pl.LazyFrame:
        return self.frame(_TARGETS)
