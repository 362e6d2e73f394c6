"""What a plan leaves out of a table. It is named in a warning, or is a question where it could change a result."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ehr_rationale.reading.plan.choices import flag_for
from ehr_rationale.reading.plan.code_columns import hints_at_codes
from ehr_rationale.reading.plan.columns import DIAGNOSIS, NONE, READING
from ehr_rationale.reading.plan.measured import may_be_test
from ehr_rationale.reading.plan.names import (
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

MAX_NAMED, MAX_TESTS_NAMED = 6, 100
MAX_COLUMNS_SHOWN = 12
_DATE_WORDS = r"date|time|\b(dos|day|start|end|ts|epoch)\b"
_PERIOD_WORDS = r"^(?!.*\b(birth|death)\b)(.*\b(year|yr|month|period|quarter)\b.*|service|when)$"
_NOT_PEOPLE = r"claim|provider|npi|hosp|site|facility|visit|encounter|stay|admission|plan|payer|group|line|seq"
_INDEX_WORDS = r"\b(index|prediction|anchor|cut ?off|as ?of|baseline|landmark|reference|t 0|cohort|entry)"
_PEOPLE = r"id$|\b(patient|client|customer|individual|subscriber)\b"
_DEPENDANTS = r"(patient|dep|depend[ae]nt) (seq|sequence|suffix|sfx|code|id)( id)?|dep(end[ae]nt)?|suffix|relation.*"
_OFFSET_WORDS = r"offset|\b(days?|hours?|minutes?) (from|start|end|since|before|after|relative)\b|^(rel|study) day$"
_DEATH_WORDS = r"death|\bexpired"
_NEEDED_VALUES = {
    "age": "ages in years", "system": "names of code systems", "setting": "inpatient, outpatient or emergency",
    "value": "numbers", "label": "labels",
}  # fmt: skip


@dataclass(frozen=True)
class Stakes:
    """What the study and the other tables make it matter to have read."""

    makes_labels: bool
    has_index: bool
    has_labels: bool
    lacks_index: bool  # the claims are dated, and nothing says where histories end
    lacks_enrolment: bool  # the study would use it, and no table has it


def lacking(name: str, header: list[str], what: str, remedy: str) -> str:
    shown = ", ".join(header[:MAX_COLUMNS_SHOWN]) + (", ..." if len(header) > MAX_COLUMNS_SHOWN else "")
    # Without a header row, the names would be a patient's record.
    is_record = any(re.search(r"^[^A-Za-z]*\d|^[A-Z]\d\d|[{}]|\d{4}", column) for column in header[:MAX_COLUMNS_SHOWN])
    is_record = is_record and not is_header(header, None)
    listing = "Check that its first row names the columns." if is_record else f"Its columns are: {shown}."
    return f"{name} has no {what} column. {listing} {remedy}"


class Omissions:
    """`settled` has the roles that the user has spoken for, and `accepted` the columns that they have left out."""

    def __init__(self, stated: Stated, sample: Sample, settled: Collection[str], accepted: Collection[str]) -> None:
        self._table, self._use, self._columns = stated.table, stated.use, stated.columns
        self._sample, self._settled = sample, settled
        self._is_by_admission = stated.is_dated_by_admission
        spoken_for = {*self._columns.used(), *accepted}
        self._unused = [name for name in self._table.header if name not in spoken_for and not sample.is_empty(name)]
        self._dates = [name for name in self._unused if self._is_dates(name)]
        self._codes = [] if "codes" in settled else [name for name in self._unused if sample.holds_codes(name)]

    def _is_dates(self, column: str) -> bool:
        could_be = r"\d{4,}(\.\d+)?|.*\d.*[-/ ].*\d.*"  # day numbers, years, or a spelling that needs --date-format
        is_named_so = bool(re.search(_DATE_WORDS, phrase(column)))
        return self._sample.holds_dates(column) or (is_named_so and self._sample.mostly(column, could_be))

    def _periods(self) -> list[str]:
        """Years, months and counts of days, which are no dates but can still lie after an index date."""
        named = [name for name in self._unused if re.search(_PERIOD_WORDS, phrase(name))]
        months = [name for name in self._unused if self._sample.mostly(name, r"(19|20)\d\d[-/]?(0[1-9]|1[0-2])")]
        return months + self._offsets() + [name for name in named if self._sample.mostly(name, r"\d{4,6}|\d{4}\W?Q\d")]

    def _offsets(self) -> list[str]:
        named = [name for name in self._unused if re.search(_OFFSET_WORDS, phrase(name))]
        return [name for name in named if self._sample.mostly(name, r"-?[\d.]+")]

    def _is_open(self, role: str) -> bool:
        return not self._columns.has(role) and role not in self._settled

    def _dates_worded(self, pattern: str) -> list[str]:
        return [column for column in self._dates if re.search(pattern, phrase(column))]

    def _ask(self, role: str, column: str, doubt: str, otherwise: str = "if it is not") -> str:
        return f"{self._table.name} {doubt}. Give {flag_for(role, column)}, or {flag_for(role, NONE)} {otherwise}."

    def _doubtful_id(self) -> list[str]:
        """Columns that could be the patient's, where `id` only numbers the rows."""
        chosen = self._columns.roles.get("patient_id", "")
        if simplified(chosen) != "id" or "patient_id" in self._settled or self._sample.repeats(chosen):
            return []
        named = [name for name in self._unused if re.search(_PEOPLE, phrase(name))]
        others = dict.fromkeys([*named, *filter(self._sample.holds_ids, self._unused)])
        return [name for name in others if self._sample.repeats(name) and not re.search(_NOT_PEOPLE, phrase(name))]

    def _admission(self) -> str | None:
        """The column by which diagnoses are dated, if it is a stay's first day and nothing gives its last."""
        columns = self._columns
        if self._is_by_admission:
            return columns.roles.get("date")
        dates = (columns.roles.get(role, "") for role in ("date", "fallback_date"))
        return next(filter(is_admission, dates), None) if self._may_leak() else None

    def _may_leak(self) -> bool:
        """Whether it has diagnoses, whose dates were guessed, and nothing to give their stays' last days."""
        columns = self._columns
        has_diagnoses = any(column.kind == DIAGNOSIS for column in columns.codes) and not columns.has("value")
        is_guessed = columns.has("date") and "date" not in self._settled
        return has_diagnoses and is_guessed and not (columns.has("end_date") or columns.headers)

    def questions(self, stakes: Stakes) -> Iterator[str]:
        name, is_claims = self._table.name, self._use == Use.CLAIMS
        undating = self._dates or (self._periods() if stakes.has_index else self._offsets() * stakes.has_labels)
        if is_claims and self._is_open("date") and undating:
            column = (self._dates_worded(r"^(?!.*\b(end|paid)\b)") or undating)[0]
            if self._columns.has("setting"):  # then an end is a stay's, when its codes were known
                column = next(filter(is_last_day, self._dates), column)
            doubt = f"has no known date column, but '{column}' looks like one"
            doubt += " (offsets take --date-format minutes, hours or days)" * (column in self._offsets())
            yield self._ask("date", column, doubt, "to read each history as an undated set")
        # A wide, undated table has one row for each patient as a matter of course.
        if (
            is_claims
            and (len(self._columns.codes) == 1 or self._columns.has("date"))
            and (others := self._doubtful_id())
        ):
            own = self._columns.roles["patient_id"]
            yield (
                f"In {name}, '{own}' is different on every row while '{others[0]}' repeats, so it may number rows and "
                f"not patients. Give {flag_for('patient_id', others[0])}, or {flag_for('patient_id', own)}."
            )
        if is_claims and stakes.has_index and (admitted := self._admission()):
            yield (
                f"{name} dates its codes by admission, in '{admitted}'. A stay's diagnoses are known only at "
                "discharge, so one that spans the index date leaks them. Give the discharge date with --date-column or "
                f"in a table of stays, or {flag_for('date', admitted)} if the codes were known on admission."
            )
        for column in self._dependants()[:1] if self._is_open("dependant") else ():
            doubt = (
                f"has several values of '{column}' for one '{self._columns.roles['patient_id']}'. If that is a number "
                "within a family, their histories would be merged"
            )
            yield self._ask("dependant", column, doubt)
        if stakes.lacks_index and self._is_open("index_date"):
            has_labels = not is_claims and self._columns.has("label") and not self._codes
            for column in (self._dates_worded(_INDEX_WORDS) or self._dates * has_labels)[:1]:
                doubt = f"has dates in '{column}'. If that is the index date, later codes would enter the history"
                yield self._ask("index_date", column, doubt)
        for role in filter(self._is_open, ("birth", "death") if stakes.has_index else ()):
            for column in self._dates_worded(_DEATH_WORDS if role == "death" else role)[:1]:
                doubt = f"has dates in '{column}'. If they are of {role}, they change who is in the study"
                yield self._ask(role, column, doubt)
        if stakes.lacks_enrolment and not is_claims and self._is_open("end"):
            yield from self._unread_spans()
        if stakes.makes_labels and self._use in (Use.CLAIMS, Use.SKIP) and (is_claims or self._dates):
            yield from self._unread_outcomes()

    def _unread_spans(self) -> Iterator[str]:
        name, is_unread = self._table.name, self._use == Use.SKIP and self._columns.has("patient_id")
        spans = list(zip(self._dates_worded(r"\bstart\b")[:1], self._dates_worded(r"\bend\b"), strict=False))
        if not spans and is_unread and len(self._dates) == 2:
            spans = [(self._dates[0], self._dates[1])]
        for start, end in spans:
            if not self._sample.holds_stays(start, end):
                yield (
                    f"{name} has spans from '{start}' to '{end}'. If they are enrolment, they change who "
                    f"is in the study. Give {flag_for('start', start)} {flag_for('end', end)}, or "
                    f"{flag_for('end', NONE)} if they are not."
                )
        if not spans and is_unread and re.search(ENROLMENT_FILES, Path(name).name):
            yield (
                f"{name} seems to be enrolment, which changes who is in the study, but has no start and end dates. "
                "Name them with --column start=NAME --column end=NAME, both the same column if each row is a month "
                f"of enrolment, or give {flag_for('end', NONE)} to leave the file out."
            )

    def _unread_outcomes(self) -> Iterator[str]:
        # An admitting diagnosis is a suspicion, which studies leave out.
        for column in [name for name in self._codes if "admission" not in phrase(name)][:1]:
            yield (
                f"{self._table.name} has codes in '{column}' that are not read, and an outcome among them would be "
                "missed. Name the columns to read, with or without it, in --code-columns."
            )

    def _remedies(self) -> Iterator[tuple[str, str]]:
        sample, names = self._sample, self._table.names
        for role, needed in _NEEDED_VALUES.items():
            is_wanted = self._is_open(role) and (self._use == Use.CLAIMS or role in ("age", "label"))
            for column in names.candidates(role)[:1] if is_wanted else ():
                if column in self._unused and phrase(column) != "type":
                    yield column, f"not {needed}; {flag_for(role, column)}"
        if self._is_open("sex"):
            yield from ((name, f"sexes; {flag_for('sex', name)}") for name in self._unused if sample.holds_sexes(name))
        hinted = [] if "codes" in self._settled else filter(hints_at_codes, self._unused)
        codes = [*self._codes, *(name for name in hinted if sample.mostly(name, r"(?=.*\d)[\w.-]{3,}"))]
        codes = codes if self._use in (Use.CLAIMS, Use.SKIP) else []
        yield from ((column, "codes; --code-columns") for column in codes)
        if self._use == Use.CLAIMS and self._is_open("date"):
            yield from (
                (column, "offsets, so every code counts as history; --date-format minutes, hours or days")
                for column in self._offsets()
            )
        if self._use == Use.CLAIMS and self._is_open("system"):
            stating = [name for name in self._unused if any(map(names_a_system, sample.distinct(name)))]
            yield from (
                (name, f"code systems; {flag_for('system', name)}") for name in stating if name not in self._codes
            )
        option = "--date-column" if self._use == Use.CLAIMS or codes else "--index-date-column"
        has_dated_results = self._columns.has("date") and not {"value", "text_value"}.isdisjoint(self._columns.roles)
        for column in self._dates if self._use != Use.ENROLMENT else ():
            if has_dated_results and self._is_open("reported"):
                yield column, f"dates; {flag_for('reported', column)} if a result was not known until then"
            elif self._is_open("date") or not (is_first_day(column) or "date" in self._settled):
                yield column, f"dates; {option} or --column"
        if self._use in (Use.CLAIMS, Use.REGISTER) and "codes" not in self._settled:
            option = "--code-columns" if self._use == Use.CLAIMS else "--covariates"
            is_wide = any(column.kind == READING for column in self._columns.codes)
            yield from ((name, f"numbers; {option}") for name in self._unused if may_be_test(sample, name, is_wide))
        ids = [] if "patient_id" in self._settled else [*names.candidates("patient_id"), *self._doubtful_id()]
        yield from ((column, "ids; --id-column") for column in ids if column in self._unused and phrase(column) != "id")
        if self._use == Use.CLAIMS and self._is_open("value"):
            named = [name for name in self._unused if re.search("result|(?<!source )value", phrase(name))]
            yield from ((name, f"results; {flag_for('value', name)}") for name in named if sample.allows("value", name))

    def _dependants(self) -> list[str]:
        """Columns that tell apart the people who share a subscriber's id."""
        own = self._columns.roles.get("patient_id")
        named = [name for name in self._table.names.matching(_DEPENDANTS) if name in self._unused]
        named = [name for name in named if self._sample.mostly(name, r"\d\d?") or not phrase(name).endswith("id")]
        return [name for name in named if own is not None and self._sample.varies_within(name, own)]

    def _is_dated_early(self) -> bool:
        date, start = (self._columns.roles.get(role, "") for role in ("date", "start_date"))
        is_in_stay = is_first_day(date) or (is_admission(start) and not is_last_day(date))
        return bool(self._admission()) or (is_in_stay and self._may_leak())

    def warnings(self) -> Iterator[str]:
        if self._is_dated_early():
            yield (
                f"{self._table.name} dates its codes by admission, or within a stay. A stay's diagnoses are known "
                "only at discharge, so one that spans the index date leaks them. Give that date with --date-column."
            )
        tests = [column.name for column in self._columns.codes if column.kind == READING]
        if tests and "codes" not in self._settled and not self._columns.has("date"):
            yield (
                f"These columns of {self._table.name} are read as measurements that were known before the outcome: "
                f"{', '.join(tests[:MAX_TESTS_NAMED])}. If some were not, name the others with --code-columns."
            )
        status = None if self._columns.dropped else self._columns.roles.get("status")
        letters = [cell for cell in self._sample.distinct(status) if cell.isalpha()] if status else []
        if status and len(letters) > 1 and all(len(cell) == 1 for cell in letters) and "P" not in letters:
            yield (
                f"{self._table.name} has the statuses {', '.join(letters[:MAX_NAMED])} in '{status}', and all "
                "are kept. If one means denied, reversed or cancelled, name it with --drop-status."
            )
        remedies = dict(self._remedies())
        named = [f"'{column}' ({remedy})" for column, remedy in remedies.items()]
        more = f", and {len(named) - MAX_NAMED:,} more" if len(named) > MAX_NAMED else ""
        listing = ", ".join(named[:MAX_NAMED]) + more
        if self._use == Use.SKIP:
            lack = (
                "codes or facts (see --code-columns)"
                if self._columns.has("patient_id")
                else "patient id (see --id-column)"
            )
            yield f"{self._table.name} was not read: it has no {lack}." + (f" It has {listing}." if named else "")
        elif named:
            yield f"Not read from {self._table.name}: {listing}."
