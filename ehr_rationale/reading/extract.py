"""A vendor's files, sorted into claims, facts about people, and enrolment."""

from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading import meds
from ehr_rationale.reading.columns import NONE, simplified
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources import Source
from ehr_rationale.reading.tables import Input, Inputs, Table, files_in, listed, open_table
from ehr_rationale.settings import Settings
from ehr_rationale.settings.reading import Reading
from ehr_rationale.vocab.terminology import Terminology

PERSON_ROLES = ("label", "index_date", "split", "age", "sex", "birth", "birth_year", "anchor_age", "death")
USUAL_GROUPS = ("race", "ethnicity", "region", "site")
MAX_GROUP_VALUES = 20


@dataclass
class Extract:
    claims: list[Source] = field(default_factory=list)
    patients: list[Source] = field(default_factory=list)  # named by the user: everyone in them is in the cohort
    registers: list[Source] = field(default_factory=list)  # found among the claims: they add facts
    enrolment: list[Source] = field(default_factory=list)
    terminology: Terminology = field(default_factory=Terminology)
    plan: dict[str, Any] = field(default_factory=dict)  # how each file was read, ready for JSON
    is_population: bool = False  # where outcomes come from claims, people in a register count even with no claim

    def all(self) -> list[Source]:
        return list(dict.fromkeys([*self.claims, *self.patients, *self.registers, *self.enrolment]))

    def gives(self, role: str) -> bool:
        return any(source.has(role) for source in self.all())


def _is_enrolment(source: Source) -> bool:
    return source.has("start", "end") or source.has("months")


def _missing(source: Source, what: str, option: str) -> InputError:
    shown = ", ".join(source.header[:12]) + (", ..." if len(source.header) > 12 else "")
    return InputError(f"{source.name} has no {what} column. Its columns are: {shown}. Name it with {option}.")


@dataclass
class _Opener:
    reading: Reading
    scratch: Scratch
    groups: list[str]

    def source(self, table: Table, groups: list[str] | None = None) -> Source:
        return Source(table, self.reading, self.scratch, [*self.groups, *(groups or [])])

    def tables(self, item: Input) -> list[Table]:
        is_folder = isinstance(item, str | Path) and Path(item).is_dir()
        if not is_folder:
            return [open_table(item, self.reading, self.scratch)]
        files = [path for path in files_in(Path(str(item))) if not path.stem.upper().startswith(("LICENSE", "README"))]
        return [open_table(path, self.reading, self.scratch) for path in files]

    def identified(self, table: Table, groups: list[str] | None = None) -> Source:
        source = self.source(table, groups)
        if not source.has("patient_id"):
            raise _missing(source, "patient_id", "--id-column")
        return source

    def dated_by_stay(self, table: Table, others: list[Table]) -> Table:
        """MIMIC's codes have no date of their own. They are known at the stay's discharge."""
        source = self.source(table)
        if source.has("date") or not source.has("stay") or not source.columns.codes or self.reading.date_column:
            return table
        beside = sorted(Path(table.name).parent.glob("[Aa][Dd][Mm][Ii][Ss][Ss][Ii][Oo][Nn][Ss].*"))
        for other in [*others, *(open_table(path, self.reading, self.scratch) for path in beside[:1])]:
            stays = self.source(other)
            if stays.has("stay", "date") and not stays.columns.codes:
                roles, key = stays.columns.roles, pl.col(source.columns.roles["stay"]).cast(pl.String).str.strip_chars()
                dates = other.frame.select(
                    __stay=pl.col(roles["stay"]).cast(pl.String).str.strip_chars(), date=roles["date"]
                )
                joined = table.frame.with_columns(__stay=key).join(dates.unique("__stay"), on="__stay", how="left")
                return replace(table, frame=joined.drop("__stay"))
        raise InputError(
            f"{table.name} has no dates: in MIMIC they are in the admissions table. Put that file beside it, "
            f"or give --date-column {NONE}."
        )


def _spare_columns(source: Source) -> list[str]:
    """A patients file's other columns that have few values, which makes them groups to report by."""
    spare = [name for name in source.header if name not in source.columns.used() and simplified(name)]
    return [name for name in spare if name not in ("code", "code_system")]


def gather(
    cohort: Inputs,
    patients: Inputs | None,
    enrolment: Inputs | None,
    settings: Settings,
    scratch: Scratch,
    demanded: Reading | None = None,
) -> Extract:
    """`demanded` is the part of the reading that the user asked for this time, where the rest comes from a run."""
    site = [] if settings.design.split_by in ("patient", "time") else [settings.design.split_by]
    opener = _Opener(settings.reading, scratch, list(dict.fromkeys([*settings.reading.groups, *site])))
    extract, items, people = Extract(is_population=bool(settings.design.outcome)), listed(cohort), listed(patients)
    if len(items) == 1 and meds.is_dataset(items[0]):
        events, facts = meds.read_dataset(Path(str(items[0])), people)
        extract.claims = [opener.source(events)]
        extract.patients, people = [opener.source(table) for table in facts.cohort], facts.other_patients
        extract.registers = [opener.source(table) for table in facts.registers]
    else:
        _sort(extract, [table for item in items for table in opener.tables(item)], opener)
    for table in (table for item in people for table in opener.tables(item)):
        spare = _spare_columns(opener.identified(table))
        counts = table.frame.select(pl.col(spare).n_unique()).collect().row(0, named=True) if spare else {}
        few = [name for name, count in counts.items() if 1 < count <= MAX_GROUP_VALUES]
        extract.patients.append(opener.source(table, few if len(spare) <= MAX_GROUP_VALUES else None))
    for source in (opener.identified(table) for item in listed(enrolment) for table in opener.tables(item)):
        if not _is_enrolment(source):
            raise InputError(f"{source.name} needs the columns start_date and end_date, one row for each span.")
        extract.enrolment.append(source)
    extract.enrolment += filter(_is_enrolment, extract.patients)
    _check_options(extract, demanded or settings.reading, site)
    return extract


def _sort(extract: Extract, tables: list[Table], opener: _Opener) -> None:
    skipped = []
    for table in tables:
        source = opener.source(opener.dated_by_stay(table, tables), list(USUAL_GROUPS))
        if source.has("patient_id") and source.columns.codes:
            source.check_dates()
            extract.claims.append(source)
        elif source.has("patient_id") and (_is_enrolment(source) or any(map(source.has, PERSON_ROLES))):
            extract.registers.append(source)
            extract.enrolment += [source] if _is_enrolment(source) else []
        elif not source.has("stay", "date"):
            skipped.append(source)
    if not extract.claims:
        if not tables:
            raise InputError("No claims file was given. Give --cohort FILE.")
        first = opener.identified(tables[0])
        raise _missing(first, "code", "--code-columns")
    for source in skipped:
        log.warning("%s was not read: it has no patient id with codes or facts (see --code-columns).", source.name)


def _check_options(extract: Extract, reading: Reading, site: list[str]) -> None:
    """An option that names a column which no file has is a mistake, not a reason to fall back in silence."""
    present = {simplified(name) for source in extract.all() for name in source.header}
    named = {name: value for name, value in reading if name.endswith("_column") and value not in (None, NONE)}
    for option, column in [
        *named.items(),
        *(("groups", g) for g in reading.groups),
        *(("covariates", c) for c in reading.covariates),
        *(("split_by", g) for g in site),
    ]:
        if simplified(column) not in present:
            raise _missing(extract.claims[0], f"'{column}'", f"--{option.replace('_', '-')}, as the file spells it")
    chosen = [column.name for source in extract.claims for column in source.columns.codes]
    for pattern in reading.code_columns:
        if not any(fnmatchcase(name.strip().casefold(), pattern.casefold()) for name in chosen):
            raise _missing(extract.claims[0], f"'{pattern}'", "--code-columns, as the file spells it")
