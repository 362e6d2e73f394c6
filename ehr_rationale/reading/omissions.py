"""What a plan leaves out of a table. It is named in a warning, or is a question where it could change a result."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ehr_rationale.reading.choices import flag_for
from ehr_rationale.reading.columns import NONE
from ehr_rationale.reading.names import is_first_day, phrase, simplified
from ehr_rationale.reading.sample import Sample
from ehr_rationale.reading.stated import Stated, Use

MAX_NAMED = 6
MAX_COLUMNS_SHOWN = 12
_DATE_WORDS = r"date|time|\b(dos|day|start|end)\b"
_INDEX_WORDS = r"\b(index|prediction|anchor|cut ?off|as ?of|baseline|landmark|reference|t 0|cohort|entry)"
_UNPAID = r"(?i)denied|deny|reversed|reversal|rejected|void(ed)?|cancell?ed|entered.in.error"
_NEEDED_VALUES = {
    "age": "ages in years", "system": "names of code systems", "setting": "inpatient, outpatient or emergency",
    "death": "dates", "value": "numbers",
}  # fmt: skip


@dataclass(frozen=True)
class Stakes:
    """What the study and the other tables make it matter to have read."""

    makes_labels: bool
    lacks_index: bool  # the claims are dated, and nothing says where histories end
    lacks_enrolment: bool  # the study would use it, and no table has it


def lacking(name: str, header: list[str], what: str, remedy: str) -> str:
    shown = ", ".join(header[:MAX_COLUMNS_SHOWN]) + (", ..." if len(header) > MAX_COLUMNS_SHOWN else "")
    # Without a header row, the names would be a patient's record.
    is_record = any(re.search(r"^[^A-Za-z]*\d|^[A-Z]\d\d|[{}]|\d{4}", column) for column in header[:MAX_COLUMNS_SHOWN])
    listing = "Check that its first row names the columns." if is_record else f"Its columns are: {shown}."
    return f"{name} has no {what} column. {listing} {remedy}"


class Omissions:
    """`settled` has the roles that the user has spoken for, and `accepted` the columns that they have left out."""

    def __init__(self, stated: Stated, sample: Sample, settled: Collection[str], accepted: Collection[str]) -> None:
        self._table, self._use, self._columns = stated.table, stated.use, stated.columns
        self._sample, self._settled = sample, settled
        spoken_for = {*self._columns.used(), *accepted}
        self._unused = [name for name in self._table.header if name not in spoken_for and not sample.is_empty(name)]
        self._dates = [name for name in self._unused if self._is_dates(name)]
        self._codes = [] if "codes" in settled else [name for name in self._unused if sample.holds_codes(name)]

    def _is_dates(self, column: str) -> bool:
        could_be = r"\d{4,}(\.\d+)?|.*\d.*[-/ ].*\d.*"  # day numbers, years, or a spelling that needs --date-format
        is_named_so = bool(re.search(_DATE_WORDS, phrase(column)))
        return self._sample.holds_dates(column) or (is_named_so and self._sample.mostly(column, could_be))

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
        return [name for name in self._unused if self._sample.holds_ids(name) and self._sample.repeats(name)]

    def questions(self, stakes: Stakes) -> Iterator[str]:
        name, is_claims = self._table.name, self._use == Use.CLAIMS
        if is_claims and self._is_open("date") and self._dates:
            column = (self._dates_worded(r"^(?!.*\b(end|paid)\b)") or self._dates)[0]
            doubt = f"has no known date column, but '{column}' looks like one"
            yield self._ask("date", column, doubt, "to read each history as an undated set")
        if is_claims and len(self._columns.codes) == 1 and (others := self._doubtful_id()):
            own = self._columns.roles["patient_id"]
            yield (
                f"In {name}, '{own}' is different on every row while '{others[0]}' repeats, so it may number rows and "
                f"not patients. Give {flag_for('patient_id', others[0])}, or {flag_for('patient_id', own)}."
            )
        if stakes.lacks_index and self._is_open("index_date"):
            has_labels = not is_claims and self._columns.has("label") and not self._codes
            for column in (self._dates_worded(_INDEX_WORDS) or self._dates * has_labels)[:1]:
                doubt = f"has dates in '{column}'. If that is the index date, later codes would enter the history"
                yield self._ask("index_date", column, doubt)
        if stakes.makes_labels and self._is_open("death"):
            for column in self._dates_worded("death")[:1]:
                yield self._ask("death", column, f"has dates in '{column}'. If they are of death, they change labels")
        if stakes.lacks_enrolment and not is_claims and self._is_open("end"):
            yield from self._unread_spans()
        if stakes.makes_labels and self._use in (Use.CLAIMS, Use.SKIP) and (is_claims or self._dates):
            yield from self._unread_outcomes()

    def _unread_spans(self) -> Iterator[str]:
        for start, end in zip(self._dates_worded(r"\bstart\b")[:1], self._dates_worded(r"\bend\b"), strict=False):
            if not self._sample.holds_stays(start, end):
                yield (
                    f"{self._table.name} has spans from '{start}' to '{end}'. If they are enrolment, they change who "
                    f"is in the study. Give {flag_for('start', start)} {flag_for('end', end)}, or "
                    f"{flag_for('end', NONE)} if they are not."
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
            is_wanted = self._is_open(role) and (self._use == Use.CLAIMS or role in ("age", "death"))
            for column in names.candidates(role)[:1] if is_wanted else ():
                if column in self._unused and phrase(column) != "type":
                    yield column, f"not {needed}; {flag_for(role, column)}"
        if self._use in (Use.CLAIMS, Use.SKIP):
            yield from ((column, "codes; --code-columns") for column in self._codes)
        option = "--date-column" if self._use == Use.CLAIMS else "--index-date-column"
        for column in self._dates if self._use != Use.ENROLMENT else ():
            if self._is_open("date") or not (is_first_day(column) or "date" in self._settled):
                yield column, f"dates; {option} or --column"
        ids = [] if "patient_id" in self._settled else [*names.candidates("patient_id"), *self._doubtful_id()]
        yield from ((column, "ids; --id-column") for column in ids if column in self._unused and phrase(column) != "id")
        for column in self._unused if self._use == Use.CLAIMS and self._is_open("status") else ():
            for status in [text for text in sample.distinct(column) if re.fullmatch(_UNPAID, text)][:1]:
                yield column, f"statuses; {flag_for('status', column)} --drop-status '{status}'"

    def warnings(self) -> Iterator[str]:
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
