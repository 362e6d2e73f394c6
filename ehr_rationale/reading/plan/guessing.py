"""The use and the roles of a table of no known layout. A name suggests a role, and the values may contradict it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import polars as pl

from ehr_rationale.reading.cells.dates import OFFSETS
from ehr_rationale.reading.cells.truth import Sign, is_withdrawn, sign_in
from ehr_rationale.reading.plan import code_columns as coding
from ehr_rationale.reading.plan.choices import chosen_roles
from ehr_rationale.reading.plan.code_columns import asked_for, is_named_for_codes, with_system_column
from ehr_rationale.reading.plan.columns import (
    CLOCKS,
    DRUG,
    ENROLMENT_ROLES,
    GROUP,
    MEASUREMENT,
    PERSON_ROLES,
    READING,
    ROW_ROLES,
    STATUS,
    CodeColumn,
    Columns,
    is_row_role,
)
from ehr_rationale.reading.plan.measured import are_tests, tests_in
from ehr_rationale.reading.plan.names import (
    CARE_ID,
    DEATH_FILES,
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
from ehr_rationale.vocab.systems import OTHER

USUAL_GROUPS = ("race", "ethnicity", "region", "site")
_MOST_STATUSES = 12
MAX_GROUP_VALUES, MAX_GROUP_LENGTH = 20, 100
# These take more than a name.
_DECIDED_APART = ("status", "fallback_date", "end_date", "claim_id", "cost", "key", "is_extra", "dependant")
# A role that means nothing without one of these.
_NEEDS = {
    **{clock: (dated,) for dated, clock in CLOCKS.items()},
    **dict.fromkeys(["unit", "comparator"], ("value", "text_value")),
    "start_date": ("date",), "reported": ("date",), "event": ("followup_days",), "year": ("months",),
}  # fmt: skip
_OLD_ID = "old|retired|former|merged( start)?"
_MONTH = "((enrolment|patient) )?((year|yr) ?)?(month|mo|mth|ym|yyyymm|period)( (id|year|date))?"
_COVERED = r".*\b(enrolment|enrolled|eligible|covered|active|medical|med|status|flag|ind)\b.*"
# A patient may deny these, and the row is true all the same.
_OF_THE_PATIENT = r"smok|tobacco|alcohol|\buse\b|pain|history|symptom|consent|auth|transplant|graft|answer|response"
_FACTS = (
    "label", "index_date", "prediction_time", "split", "age", "sex", "birth", "birth_year", "anchor_age", "death",
    "is_dead", "followup_days", "site", "merged_into",
)  # fmt: skip


def status_roles(columns: Iterable[str], has_values: bool, is_first: bool = True) -> dict[str, str]:
    """The columns whose names say that they tell whether a row is true. A result may well be below zero."""
    signs = {name: sign for name in columns if (sign := sign_in(name)) and not (has_values and sign == Sign.QUANTITY)}
    first = next((name for name, sign in signs.items() if sign == Sign.WORD and is_first), None)
    return {"status" if name == first else STATUS + name: name for name in signs}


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
        for role in sorted(roles, key=lambda role: (role in CLOCKS.values(), role in _NEEDS)):
            if role not in _DECIDED_APART and (role not in _NEEDS or not self.roles.keys().isdisjoint(_NEEDS[role])):
                self.offer(role, self._clocks(role) + self.candidates(role))

    def _clocks(self, role: str) -> list[str]:
        """Such as RESULT_TIME, beside RESULT_DATE."""
        dated = [phrase(self.roles[day]) for day, clock in CLOCKS.items() if clock == role and day in self.roles]
        twins = [name for words in dated for name in self.table.names.matching(words.replace("date", "time"))]
        return [name for name in twins if name not in self.roles.values() and self.sample.allows(role, name)]

    def _date_claims(self, is_by_offset: bool) -> None:
        dates = self.candidates("date")
        if is_by_offset:
            offsets = self.table.names.matching(
                r"(?!.*(stop|end|discharge|order|admit|admission)).*offset|.*(minute|hour|day)s?"
            )
            self.offer("reported", [name for name in offsets if "revised" in name.lower()])
            dates = [name for name in offsets if name not in self.roles.values()]
        has_results = any(self.candidates(role) for role in ("value", "text_value"))
        dates.sort(key=lambda name: (is_first_day(name), has_results and is_last_day(name), self.sample.is_empty(name)))
        self.offer("date", dates)
        if not dates or "date" in self.chosen:
            return
        # Only stays have a discharge date, and a day's claim may have no end. They have another date.
        if self.sample.is_empty(dates[0]):
            self.offer("fallback_date", [name for name in dates[1:] if not self.sample.is_empty(name)])
        elif is_last_day(dates[0]):
            self.offer("fallback_date", [name for name in dates[1:] if not is_admission(name)])
        elif not has_results:
            self.offer(
                "end_date", [end for end in self.candidates("end_date") if self.sample.lies_in_stays(dates[0], end)]
            )

    def _statuses(self) -> None:
        """Unless the user has said which rows to leave out."""
        if self.chosen.get("status", "") is None:
            return
        free = [name for name in self.table.header if name not in {*self.roles.values(), *self._reserved}]
        free = [name for name in free if sign_in(name) != Sign.AMOUNT or not self.sample.holds_dates(name)]
        found = status_roles(free, "value" in self.roles, is_first="status" not in self.roles)
        for name in free:
            cells = self.sample.distinct(name)
            is_open = name not in found.values() and not re.search(_OF_THE_PATIENT, phrase(name))
            if is_open and len(cells) <= _MOST_STATUSES and any(map(is_withdrawn, cells)):
                found["status" if "status" not in {*found, *self.roles} else STATUS + name] = name
        self.roles |= found

    def _first_days(self) -> list[str]:
        """Where claims are dated by their last day, the columns for their first. One may be the fallback date too."""
        last = self.roles.get("date", "")
        twin = re.sub(r"\blast\b", "first", re.sub(r"\bend\b", "start", phrase(last)))
        if twin == phrase(last) and not is_last_day(last):
            return []
        taken = {column for role, column in self.roles.items() if role != "fallback_date"}
        named = [*self.table.names.matching(re.escape(twin)), *filter(is_first_day, self.table.header)]
        return [name for name in named if name not in taken and self.sample.allows("start_date", name)]

    def as_claims(self, reading: Reading, is_header: bool) -> None:
        self._date_claims(is_by_offset=(reading.date_format or "").lower() in OFFSETS)
        if is_header:  # a visit's start and end need no other name
            self.offer(
                "date",
                self.table.names.matching("end( date| time)?") + self.table.names.matching("start( date| time)?"),
            )
            self.offer("date", [self.roles["end_date"]] if "end_date" in self.roles else [])
            self.offer("end_date", [] if is_last_day(self.roles.get("date", "end")) else self.candidates("end_date"))
        self.assign(("patient_id", *PERSON_ROLES, *ROW_ROLES))
        self.offer("start_date", self._first_days())
        self.offer("start_date", [self.roles["date"]] if is_header and {"date", "end_date"} <= {*self.roles} else [])
        self.offer("system", [name for name in self.table.header if self._names_systems(name)])
        self.offer("cost", self.candidates("cost") if reading.utilisation else [])
        self._statuses()
        if reading.drop_status and "status" in self.roles:
            self.roles = {role: name for role, name in self.roles.items() if not role.startswith(STATUS)}
        elif "cost" in self.roles and self.chosen.get("status", "") is not None:
            self.roles |= status_roles([self.roles["cost"]], has_values=False)
        # With costs, a claim's id says that its total is repeated on each line.
        if "cost" not in self.roles and any(role.startswith("status") for role in self.roles):
            self.offer("claim_id", self.table.names.matching("claim( id)?"))

    def _names_systems(self, column: str) -> bool:
        found = [] if column in self.roles.values() else self.sample.distinct(column)
        is_version = simplified(column).startswith("icd") and set(found) <= {"9", "09", "10", "0"} and found != ["0"]
        are_names = (
            all(map(names_a_system, found)) and not self.sample.holds_codes(column) and not is_named_for_codes(column)
        )
        return bool(found) and (is_version or are_names)

    def as_people(self, is_enrolment: bool) -> None:
        self.assign(("patient_id", *PERSON_ROLES, *ENROLMENT_ROLES))
        if "patient_id" not in self.roles:  # a table of merged ids
            old, new = (self.table.names.matching(f"({words})( patient)? id") for words in (_OLD_ID, "new|current"))
            self.offer("patient_id", old)
            self.offer("merged_into", new if old else [])
        is_of_deaths = re.search(DEATH_FILES, Path(self.table.name).name)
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
            is_free = column == self.roles.get("site") or (column not in self.roles.values() and name not in self.roles)
            if column is not None and is_free:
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


def _codes(table: Table, sample: Sample, reading: Reading, roles: dict[str, str], is_alone: bool) -> list[CodeColumn]:
    """Columns of codes; or else the one that names each row's test or drug; or else one column for each test."""
    taken = {name for role, name in roles.items() if role != "description"}
    codes = coding.code_columns(table, sample, taken, reading.code_columns)
    has_results = "value" in roles or "text_value" in roles
    if asked := asked_for([column.name for column in codes], reading.code_columns):
        is_stated = has_results or "system" in roles
        tests = [] if is_stated else are_tests(table, sample, asked, reading.code_system)
        return [CodeColumn(column.name, READING) if column.name in tests else column for column in codes]
    is_of_care = "patient_id" in roles or bool(table.names.matching(CARE_ID))
    if not is_of_care or any(not sample.is_empty(column.name) for column in codes):
        return codes
    if named := coding.named_things(table, sample, taken, MEASUREMENT if has_results else DRUG):
        return named if "date" in roles or is_alone else codes
    if codes or (has_results and not is_alone) or (is_alone and reading.covariates):
        return codes
    is_series = "date" in roles and not (
        is_last_day(roles["date"]) or is_first_day(roles["date"]) or "end_date" in roles
    )
    if "patient_id" in roles and not roles.keys().isdisjoint({"label", "index_date", "death", "followup_days"}):
        is_series &= sample.repeats(roles["patient_id"])
    return [CodeColumn(name, READING) for name in tests_in(table, sample, taken)] if is_series or is_alone else []


def _claims_columns(
    table: Table, sample: Sample, reading: Reading, chosen: Mapping[str, str | None], use: Use | None, is_alone: bool
) -> Columns:
    named_codes = [column for name in reading.code_columns if "*" not in name and (column := table.column(name))]
    found = _Guess(table, sample, chosen, named_codes)
    found.as_claims(reading, use == Use.HEADER)
    found.add_groups(USUAL_GROUPS)
    codes = _codes(table, sample, reading, found.roles, is_alone)
    is_wide = any(column.kind == READING for column in codes)
    if (len(codes) > 1 or is_wide) and "description" not in chosen:
        found.roles.pop("description", None)
    elif codes:
        titles = [name for name in table.header if is_named_for_codes(name) and name != codes[0].name]
        found.offer(
            "description", [name for name in titles if name not in found.roles.values() and sample.is_prose(name)]
        )
    roles = {role: name for role, name in found.roles.items() if name not in (column.name for column in codes)}
    numbered = [column.name for column in codes if sample.mostly(column.name, r"\d{3,5}")]
    if "value" in roles and "system" not in roles and not reading.code_system and not sample.has_blanks(roles["value"]):
        # Test 250 is no diabetes.
        codes = [c._replace(system=OTHER) if c.name in numbered and phrase(c.name) == "code" else c for c in codes]
    return Columns(roles, with_system_column(codes, roles.get("system")), reading.drop_status)


def _is_of_people(table: Table, sample: Sample, columns: Columns, is_alone: bool) -> bool:
    """Whether what would pass for codes or tests are causes of death, or the numbers in a table of enrolment."""
    name = Path(table.name).name
    codes = {column.name for column in columns.codes if column.kind != READING}
    if not codes and (re.search(ENROLMENT_FILES, name) or re.search(DEATH_FILES, name)) and not is_alone:
        return True
    is_of_deaths = columns.has("death") or re.search(DEATH_FILES, name)
    takes_any = columns.has("death") and not (columns.has("date") or columns.has("label") or is_alone)
    causes = {column.name for column in coding.causes_of_death(table, sample, table.header, takes_any)}
    return bool(is_of_deaths and codes) and codes <= causes


def has_header(table: Table, reading: Reading) -> bool:
    """Whether the first row names a patient id or a code column."""
    names_codes = any(map(is_named_for_codes, table.header)) or asked_for(table.header, reading.code_columns)
    return bool(names_codes) or is_header(table.header, reading.id_column)


def guess(
    table: Table, reading: Reading, use: Use | None = None, sample: Sample | None = None, is_alone: bool = False
) -> Stated:
    """`use` is known where the user or the plan gave it. A table `is_alone` where no other has any events."""
    sample, chosen = sample or Sample(table), chosen_roles(table, reading)
    if use in (None, Use.CLAIMS, Use.HEADER):
        columns = _claims_columns(table, sample, reading, chosen, use, is_alone)
        if use or (columns.codes and not _is_of_people(table, sample, columns, is_alone)):
            return Stated(table, use or Use.CLAIMS, columns)
    found = _Guess(table, sample, {role: name for role, name in chosen.items() if not is_row_role(role)}, ())
    found.as_people(is_enrolment=use == Use.ENROLMENT)
    used = [name for role, name in found.roles.items() if role != "site"]
    found.add_groups(_spare_groups(table, sample, used) if use == Use.PATIENTS else USUAL_GROUPS)
    columns = Columns(found.roles)
    says_something = columns.is_enrolment or any(
        role in _FACTS or role in chosen for role in {*found.roles} - {"patient_id"}
    )
    return Stated(table, use or (Use.REGISTER if columns.has("patient_id") and says_something else Use.SKIP), columns)
