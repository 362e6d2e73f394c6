"""The use and the roles of a table of no known layout. A name suggests a role, and the values may contradict it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import polars as pl

from ehr_rationale.reading.plan.choices import chosen_roles
from ehr_rationale.reading.plan.code_columns import asked_for, code_columns, is_named_for_codes, with_system_column
from ehr_rationale.reading.plan.columns import ENROLMENT_ROLES, GROUP, PERSON_ROLES, ROW_ROLES, Columns
from ehr_rationale.reading.plan.names import (
    CARE_ID,
    ENROLMENT_FILES,
    is_admission,
    is_first_day,
    is_header,
    is_last_day,
    phrase,
    simplified,
)
from ehr_rationale.reading.plan.sample import Sample, names_a_system
from ehr_rationale.reading.plan.stated import Stated, Use
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.tables import Table
from ehr_rationale.settings.reading import Reading

USUAL_GROUPS = ("race", "ethnicity", "region", "site")
MAX_GROUP_VALUES, MAX_GROUP_LENGTH = 20, 100
_ONLY_WHEN_ASKED = ("site", "status", "fallback_date", "claim_id", "cost")
# A role that means nothing without another.
_NEEDS = {
    "unit": "value", "time": "date", "start_date": "date", "start_time": "date", "index_time": "index_date",
    "event": "followup_days", "year": "months",
}  # fmt: skip
_MONTH = "((enrolment|patient) )?((year|yr) ?)?(month|mo|mth|ym|yyyymm|period)( (id|year|date))?"
_COVERED = r".*\b(enrolment|enrolled|eligible|covered|active|medical|med|status|flag|ind)\b.*"
_FACTS = (
    "label",
    "index_date",
    "prediction_time",
    "split",
    "age",
    "sex",
    "birth",
    "birth_year",
    "anchor_age",
    "death",
    "followup_days",
)


def _is_discharge(column: str) -> bool:
    return bool(re.search("disch|dschrg", column.lower()))


class _Guess:
    def __init__(self, table: Table, sample: Sample, chosen: Mapping[str, str | None], reserved: Iterable[str]) -> None:
        self.table, self.sample, self.chosen = table, sample, chosen
        self.roles = {role: column for role, column in chosen.items() if column is not None}
        self._reserved = set(reserved)

    def candidates(self, role: str) -> list[str]:
        # A user's own column, such as a covariate, can have a role as well.
        taken = self._reserved | {column for name, column in self.roles.items() if ":" not in name}
        found = self.table.names.candidates(role)
        return [column for column in found if column not in taken and self.sample.allows(role, column)]

    def offer(self, role: str, columns: list[str]) -> None:
        if columns and role not in self.chosen and role not in self.roles:
            self.roles[role] = columns[0]

    def assign(self, roles: Iterable[str]) -> None:
        for role in sorted(roles, key=_NEEDS.__contains__):
            if role not in _ONLY_WHEN_ASKED and (role not in _NEEDS or _NEEDS[role] in self.roles):
                self.offer(role, self.candidates(role))

    def _date_claims(self) -> None:
        dates = self.candidates("date")
        first_days = [name for name in dates if is_first_day(name)]
        # Beside an admission date that it repeats, `date` is that, and the discharge is the day to go by.
        if any(map(_is_discharge, dates)):
            admissions = list(filter(is_admission, first_days))
            copies = [name for name in dates if any(self.sample.agrees(name, other) for other in admissions)]
            first_days += [name for name in copies if not _is_discharge(name)]
        dates.sort(key=lambda name: (name in first_days, self.sample.is_empty(name)))
        self.offer("date", dates)
        if not dates or "date" in self.chosen:
            return
        # Only stays have a discharge date, and a day's claim may have no end. They have another date.
        if self.sample.is_empty(dates[0]):
            self.offer("fallback_date", [name for name in dates[1:] if not self.sample.is_empty(name)])
        elif is_last_day(dates[0]):
            self.offer("fallback_date", [name for name in dates[1:] if not is_admission(name)])

    def _first_days(self) -> list[str]:
        """Where claims are dated by their last day, the columns for their first. One may be the fallback date too."""
        last = self.roles.get("date", "")
        twin = re.sub(r"\blast\b", "first", re.sub(r"\bend\b", "start", phrase(last)))
        if twin == phrase(last) and not is_last_day(last):
            return []
        taken = {column for role, column in self.roles.items() if role != "fallback_date"}
        named = [*self.table.names.matching(re.escape(twin)), *filter(is_first_day, self.table.header)]
        return [name for name in named if name not in taken and self.sample.allows("start_date", name)]

    def as_claims(self, with_cost: bool) -> None:
        self._date_claims()
        self.assign(("patient_id", *PERSON_ROLES, *ROW_ROLES))
        self.offer("start_date", self._first_days())
        self.offer("system", [name for name in self.table.header if self._names_systems(name)])
        self.offer("cost", self.candidates("cost") if with_cost else [])

    def _names_systems(self, column: str) -> bool:
        found = [] if column in self.roles.values() else self.sample.distinct(column)
        is_version = simplified(column).startswith("icd") and set(found) <= {"9", "09", "10", "0"} and found != ["0"]
        are_names = all(map(names_a_system, found)) and not self.sample.holds_codes(column)
        return bool(found) and (is_version or are_names)

    def as_people(self, is_enrolment: bool) -> None:
        self.assign(("patient_id", *PERSON_ROLES, *ENROLMENT_ROLES))
        is_of_deaths = re.search(r"(?i)death|mortality", Path(self.table.name).name)
        if is_of_deaths and self.roles.keys().isdisjoint({"label", "index_date", "prediction_time"}):
            self.offer("death", [name for name in self.candidates("date") if phrase(name) == "date"])
        if is_enrolment:
            for role in ("start", "end"):
                worded = self.table.names.matching(rf"(.* )?{role}( .*)?")
                self.offer(role, [column for column in worded if self.sample.holds_dates(column)] or worded)
        if self.roles.keys().isdisjoint(ENROLMENT_ROLES) and (months := self._member_months(is_enrolment)):
            self.offer("start", months)
            self.offer("end", months)
            return
        span = [self.roles[role] for role in ("start", "end") if role in self.roles]
        is_guessed = not is_enrolment and "start" not in self.chosen and "end" not in self.chosen
        if is_guessed and (len(span) < 2 or self._are_of_care(*span)):
            self.roles = {role: column for role, column in self.roles.items() if role not in ("start", "end")}

    def _member_months(self, is_enrolment: bool) -> list[str]:
        """The column of months, in a table that has a row for each month in which someone was enrolled."""
        sample, names = self.sample, self.table.names
        # A flag would say that some of the rows are months without cover.
        if "end" in self.chosen or any(map(sample.is_flag, names.matching(_COVERED))):
            return []
        named = names.matching(_MONTH)
        months = [
            name
            for name in named
            if sample.holds_months(name) or ("month" in phrase(name) and sample.holds_dates(name))
        ]
        if not is_enrolment and not re.search(ENROLMENT_FILES, Path(self.table.name).name):
            repeats = "patient_id" in self.roles and sample.repeats(self.roles["patient_id"])
            months = [name for name in months if repeats and "enrolment" in phrase(name)]
        return months if len(months) == 1 else []

    def _are_of_care(self, start: str, end: str) -> bool:
        """Visits with no end yet would pass for open enrolment, if their table did not number them."""
        is_named_for_enrolment = re.search("enrolment|observation period", phrase(start))
        is_numbered = bool(self.table.names.matching(CARE_ID)) and not is_named_for_enrolment
        return is_numbered or self.sample.holds_stays(start, end)

    def add_groups(self, names: Iterable[str]) -> None:
        for name in names:
            column = self.table.column(name)
            if column is not None and column not in self.roles.values() and name not in self.roles:
                self.roles[GROUP + name] = column


def _spare_groups(table: Table, sample: Sample, used: Iterable[str]) -> list[str]:
    """A patients file's other columns that have few values, which makes them groups to report by."""
    unwanted = {*used, "code", "code_system", "date"}
    spare = [name for name in table.header if name not in unwanted and simplified(name) and "_duplicated_" not in name]
    if len(spare) > MAX_GROUP_VALUES:
        return []
    schema = table.frame.collect_schema()
    spare = [name for name in spare if not schema[name].is_nested() and schema[name] not in (pl.Binary, pl.Object)]
    spare = [name for name in spare if len(sample.distinct(name)) <= MAX_GROUP_VALUES and not sample.holds_dates(name)]
    if not spare:
        return []
    columns = pl.selectors.by_name(spare)
    is_few = columns.n_unique().is_between(2, MAX_GROUP_VALUES)
    is_short = columns.cast(pl.String).str.len_chars().max() <= MAX_GROUP_LENGTH
    with naming(table.name):
        verdicts = table.frame.select(is_few & is_short).collect().row(0, named=True)
    found = [name.strip() for name, is_group in verdicts.items() if is_group]
    return [name.lower() if name.lower() in USUAL_GROUPS else name for name in found]


def _claims_columns(table: Table, sample: Sample, reading: Reading, chosen: Mapping[str, str | None]) -> Columns:
    named_codes = [column for name in reading.code_columns if "*" not in name and (column := table.column(name))]
    found = _Guess(table, sample, chosen, named_codes)
    found.as_claims(reading.utilisation)
    codes = code_columns(table, sample, set(found.roles.values()), reading.code_columns)
    if len(codes) > 1 and "description" not in chosen:
        found.roles.pop("description", None)
    elif codes:
        titles = [name for name in table.header if is_named_for_codes(name) and name != codes[0].name]
        found.offer(
            "description", [name for name in titles if name not in found.roles.values() and sample.is_prose(name)]
        )
    found.add_groups(USUAL_GROUPS)
    return Columns(found.roles, with_system_column(codes, found.roles.get("system")), reading.drop_status)


def has_header(table: Table, reading: Reading) -> bool:
    """Whether the first row names a patient id or a code column."""
    names_codes = any(map(is_named_for_codes, table.header)) or asked_for(table.header, reading.code_columns)
    return bool(names_codes) or is_header(table.header, reading.id_column)


def guess(table: Table, reading: Reading, use: Use | None = None, sample: Sample | None = None) -> Stated:
    """`use` is known where the user gave the table as --patients or --enrolment."""
    sample, chosen = sample or Sample(table), chosen_roles(table, reading)
    if use in (None, Use.CLAIMS):
        columns = _claims_columns(table, sample, reading, chosen)
        if use or columns.codes:
            return Stated(table, Use.CLAIMS, columns)
    found = _Guess(table, sample, {role: name for role, name in chosen.items() if role not in ROW_ROLES}, ())
    found.as_people(is_enrolment=use == Use.ENROLMENT)
    found.add_groups(_spare_groups(table, sample, found.roles.values()) if use == Use.PATIENTS else USUAL_GROUPS)
    columns = Columns(found.roles)
    says_something = columns.is_enrolment or any(
        role in _FACTS or role in chosen for role in {*found.roles} - {"patient_id"}
    )
    return Stated(table, use or (Use.REGISTER if columns.has("patient_id") and says_something else Use.SKIP), columns)
