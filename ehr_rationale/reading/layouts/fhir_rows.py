"""One pass over FHIR's files, which leaves flat rows in scratch."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.cells.truth import is_withdrawn
from ehr_rationale.reading.layouts import fhir_resources
from ehr_rationale.reading.layouts.fhir_claims import claim_cost, claim_entries
from ehr_rationale.reading.layouts.fhir_elements import References, at, coding_of, id_of, identifier_key, version_of
from ehr_rationale.reading.layouts.fhir_files import Json, Record, documents, has_one_on_each_line
from ehr_rationale.reading.layouts.fhir_resources import Entry
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.files import File
from ehr_rationale.reading.sources.tables import ROW

BATCH_ROWS = 100_000
_FIELDS = [field.name for field in fields(Entry)]
_SCHEMA = pl.Schema(
    {ROW: pl.UInt32()}
    | dict.fromkeys(_FIELDS, pl.String())
    | {"position": pl.Int64(), "others": pl.List(pl.List(pl.String)), "is_coded_at_discharge": pl.Boolean()}
)
_as_tuple = attrgetter(*_FIELDS)
_ENCOUNTERS, _COSTS, _TARGETS = "Encounter", "cost", "referred to"
_MOST_LEVELS = 4  # of encounters within encounters


class _Page(NamedTuple):
    table: str
    entries: int
    total: int
    has_next: bool


class Rows:
    """An NDJSON file is a table with its own line numbers. A folder's bundles are one table, numbered throughout."""

    def __init__(self, delivery: Delivery) -> None:
        self._reading, self._scratch = delivery.reading, delivery.scratch
        self._pending: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._held: dict[str, list[pl.LazyFrame]] = defaultdict(list)
        self._numbered: Counter[str] = Counter()
        self.tables: dict[str, None] = {}  # the names of those that have entries
        self.patients: list[dict[str, str | None]] = []
        self._pages: dict[str, list[_Page]] = defaultdict(list)  # of searches, by the kind of resource sought
        self.aliases: dict[str, str] = {}  # other ways of referring to a patient
        self.unread: Counter[str] = Counter()

    def read(self, file: File) -> None:
        is_own_table = file.is_named or file.suffix != ".json" or has_one_on_each_line(file)
        table = file.name if is_own_table else f"{file.path.parent} (bundles)"
        before = self._numbered[table]
        for document in documents(file):
            references = References(document)
            for record in document:
                self._numbered[table] = before + record.row - (record.resource["resourceType"] == "Bundle")
                try:
                    self._add(record, references, table, before + record.row)
                except (AttributeError, KeyError, TypeError, ValueError) as error:
                    raise InputError(
                        f"Record {record.row} of {file.name} is not a resource as FHIR R4 defines it."
                    ) from error
        if is_own_table:
            self._hold(table)

    def _add(self, record: Record, references: References, table: str, row: int) -> None:
        resource, kind, own_id = record.resource, record.resource["resourceType"], id_of(record)
        found: list[tuple[str, Entry]] = []
        if kind in fhir_resources.CLINICAL:
            found = [(table, entry) for entry in fhir_resources.CLINICAL[kind](resource, references)]
        elif kind in ("ExplanationOfBenefit", "Claim"):
            found = [(table, entry) for entry in claim_entries(resource, references, self._reading.procedures)]
            if self._reading.utilisation and kind == "ExplanationOfBenefit":
                found.append((_COSTS, claim_cost(resource, references)))
        elif kind == "Encounter":
            found = [(_ENCOUNTERS, fhir_resources.encounter(resource, references, own_id))]
        elif kind == "Patient":
            self._add_patient(record, references)
        elif kind == "Bundle":
            self._add_page(resource, table)
        elif kind != "Medication":
            self.unread[kind] += 1
        status = fhir_resources.untrue_status(resource)
        if kind in ("Condition", "Procedure", "Medication"):
            target = Entry(coded_in=f"{kind}/{own_id}", status=status)
            found.append((_TARGETS, target.coded(kind, coding_of(resource.get("code")))))
        # Without versions, a retraction is the later of two.
        version = version_of(resource) + "!" * is_withdrawn(status or "")
        for name, entry in found:
            entry.resource, entry.version = own_id and f"{kind}/{own_id}", version
            self.tables |= {table: None} if name == table else {}
            self._append(name, row, entry)

    def _add_patient(self, record: Record, references: References) -> None:
        if (patient := id_of(record)) is None:
            return
        links = [
            (link.get("type"), references.id(link.get("other"), "Patient"))
            for link in record.resource.get("link") or []
        ]
        own = {"patient_id": patient, **fhir_resources.patient(record.resource), "version": version_of(record.resource)}
        self.patients.append(own | {"merged_into": dict(links).get("replaced-by")})
        replaced = [other for kind, other in links if kind == "replaces" and other]
        self.patients += [dict.fromkeys(own) | {"patient_id": other, "merged_into": patient} for other in replaced]
        self.aliases |= {identifier_key(identifier): patient for identifier in record.resource.get("identifier") or []}
        if record.url and record.url.startswith("urn:uuid:"):
            self.aliases[record.url.removeprefix("urn:uuid:")] = patient

    def _add_page(self, bundle: Json, table: str) -> None:
        has_next = any(link.get("relation") == "next" for link in bundle.get("link") or [])
        page = _Page(table, len(bundle["entry"]), int(bundle.get("total") or 0), has_next)
        self._pages[str(at(bundle["entry"][0], "resource.resourceType"))].append(page)

    def refuse_missing_pages(self) -> None:
        for kind, pages in self._pages.items():
            entries, total = sum(page.entries for page in pages), max(page.total for page in pages)
            if entries < total or all(page.has_next for page in pages):
                raise InputError(
                    f"{pages[0].table} has only some pages of a search for {kind}"
                    f"{f': {entries:,} of {total:,} resources' * (entries < total)}. People would seem not to have "
                    "the rest. Save every page in one folder, or use a bulk export."
                )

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

    def current(self, tables: Iterable[str]) -> dict[str, pl.LazyFrame]:
        """With the status `superseded` where another of them has a later version of the resource."""
        frames, keys = {table: self.frame(table) for table in tables}, ["patient_id", "resource"]
        if not frames:
            return {}
        versions = pl.concat(frames.values()).drop_nulls("resource").filter(pl.col("version") != "")
        latest = self._scratch.hold(versions.group_by(keys).agg(latest=pl.max("version")))
        status = pl.when(pl.col("version") < pl.col("latest")).then(pl.lit("superseded")).otherwise("status")
        return {
            table: frame.join(latest, keys, "left", nulls_equal=True).with_columns(status=status)
            for table, frame in frames.items()
        }

    def _standing(self, table: str) -> pl.LazyFrame:
        return self.current([table])[table].filter(pl.col("status").is_null())

    def encounters(self) -> pl.LazyFrame:
        """One that is part of a stay, such as a spell in intensive care, has that stay's days."""
        own = self._scratch.hold(self._standing(_ENCOUNTERS).unique("encounter", keep="last"))
        shared = ["setting", "start", "moment", "part_of"]
        stays = own.filter(setting="inpatient").select(pl.col(shared).name.prefix("stay_"), part_of="encounter")
        within = own
        for _ in range(_MOST_LEVELS):
            is_part = pl.col("stay_setting").is_not_null()
            taken = (pl.when(is_part).then(f"stay_{name}").otherwise(name).alias(name) for name in shared)
            within = within.join(stays, on="part_of", how="left").with_columns(taken)
            within = within.drop(f"stay_{name}" for name in shared)
        return self._scratch.hold(within)

    def costs(self) -> pl.LazyFrame:
        return self._standing(_COSTS)

    def targets(self) -> pl.LazyFrame:
        return self._standing(_TARGETS)
