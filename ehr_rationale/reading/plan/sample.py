"""What the first rows of a table show about each column."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.cells import measurements, values
from ehr_rationale.reading.cells.codes import looks_like_code
from ehr_rationale.reading.cells.dates import DateReader, any_day, month_of
from ehr_rationale.reading.plan.names import CODE_SYSTEM, phrase
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.tables import ROW, Table
from ehr_rationale.vocab.systems import is_known_system

MAX_ROWS, MIN_ROWS, MAX_CELLS = 2_000, 20, 100_000
MAX_DISTINCT = 40
MOST = 0.5
SHORTEST_ENROLMENT_DAYS, _LONG_STAY_DAYS = 20, 180
_FLAGS = {"0", "1", "y", "n", "yes", "no", "t", "f", "true", "false"}
_NUMBER = r"[<>≤≥=\s$€£]*[+-]?[\d.,' ]*\d[\d.,]*([eE][+-]?\d+)?\+?"
_BAND = re.compile(r"\d\s*(-|\u2013|to)\s*\d")
_VERSIONS = {"9", "09", "10", "0"}
_OTHER_VERSIONS = {"OT", "NI", "UN"}
_OF_THE_BODY = r"(?i)\b(left|right|arm|leg|lung|breast|colon|skin|oral|chest|abdomen|liver|blood|urine|prostate)\b"
_RECORD_ID = r"(.* )?(claim|line|encounter|visit|admission|stay|patient|provider|plan|group|auth|record|row) id|claim"
_CLOCK = r"(?i)\d{1,2}:\d\d(:\d\d(\.\d+)?)?\s*([AP]M)?"


def _is_plain(kind: pl.DataType) -> bool:
    return kind.is_numeric() or kind in (pl.String, pl.Categorical, pl.Date, pl.Datetime)


def names_a_system(text: str) -> bool:
    """By a name, where a version number such as 9 could be anything."""
    return text[0].isalpha() and len(text) > 2 and is_known_system(text)


class Sample:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._distinct: dict[str, list[str]] = {}
        self._rows = max(MIN_ROWS, min(MAX_ROWS, MAX_CELLS // max(1, len(table.header))))

    @cached_property
    def _cells(self) -> dict[str, list[str | None]]:
        """As text, with None for what is missing. Lists and bytes show nothing."""
        with naming(self._table.name):
            top = self._table.frame.head(self._rows).collect(engine="streaming").drop(ROW)
        return {column.name: [values.glimpsed(cell) for cell in column] for column in top}

    def look_further(self, columns: Iterable[str]) -> None:
        """For columns that are empty in the first rows, one pass over the file for values with a digit in them."""
        schema = self._table.frame.collect_schema()
        empty = [name for name in columns if self.is_empty(name) and len(self._cells[name]) == self._rows]
        texts = {name: pl.col(name).cast(pl.String) for name in empty if _is_plain(schema[name])}
        if not texts:
            return
        filled = {name: pl.when(text.str.contains(r"\d")).then(text) for name, text in texts.items()}
        with naming(self._table.name):
            last = self._table.frame.select(**filled).max().collect(engine="streaming")
        for name, cell in last.row(0, named=True).items():
            self._distinct[name] = list(filter(None, [values.glimpsed(cell)]))

    def distinct(self, column: str) -> list[str]:
        if column not in self._distinct:
            filled = dict.fromkeys(cell for cell in self._cells[column] if cell is not None and cell != column)
            self._distinct[column] = list(filled)[:MAX_DISTINCT]
        return self._distinct[column]

    def _mostly(self, column: str, test: Callable[[str], object]) -> bool:
        found = self.distinct(column)
        return sum(bool(test(text)) for text in found) > MOST * len(found)

    def mostly(self, column: str, pattern: str) -> bool:
        return self._mostly(column, re.compile(pattern).fullmatch)

    def is_empty(self, column: str) -> bool:
        return not self.distinct(column)

    def has_blanks(self, column: str) -> bool:
        return self._cells[column].count(None) > len(self._cells[column]) / 10

    def is_flag(self, column: str) -> bool:
        return not self.is_empty(column) and {text.lower() for text in self.distinct(column)} <= _FLAGS

    def is_prose(self, column: str) -> bool:
        return self.mostly(column, r"[^\W\d]{3}\D*")

    def is_brief(self, column: str) -> bool:
        return not self.is_empty(column) and all(len(text) < 3 for text in self.distinct(column))

    def lies_in_stays(self, column: str, last: str) -> bool:
        """Whether a column's days are shortly before the last days beside them, and so of the same stay."""
        pairs = [pair for pair in zip(self._cells[column], self._cells[last], strict=True) if all(pair)]
        days = self._days(column, last)
        gaps = [(days[end] - days[day]).days for day, end in pairs if days.get(day) and days.get(end)]
        return sum(0 <= gap <= _LONG_STAY_DAYS for gap in gaps) >= 0.9 * len(gaps)

    def _texts(self, *columns: str) -> pl.Series:
        return pl.Series([cell for column in columns for cell in self._cells[column]], dtype=pl.String).unique()

    def _days(self, *columns: str) -> dict[str | None, Any]:
        texts = self._texts(*columns)
        try:
            return dict(zip(texts, DateReader([texts], "", None, self._table.date_format)(texts), strict=True))
        except InputError:  # a full read will ask
            return {}

    def date_format(self, columns: Iterable[str]) -> str | None:
        """Whether day or month comes first, if these rows show it."""
        try:
            return DateReader([self._texts(*columns)], "", None, self._table.date_format).format
        except InputError:
            return None

    def holds_dates(self, column: str) -> bool:
        return self._mostly(column, any_day)

    def holds_months(self, column: str) -> bool:
        return self._mostly(column, month_of)

    def holds_sexes(self, column: str) -> bool:
        found = {text.lower() for text in self.distinct(column)} - {"u", "unknown", "o", "other", "x"}
        return found in ({"m", "f"}, {"male", "female"})

    def holds_years(self, column: str) -> bool:
        return self.mostly(column, r"(18|19|20)\d\d")

    def _numbers_records(self, column: str) -> bool:
        """Claim C123 looks like a code, but its column's name or its counting up shows that it is none."""
        numbers = [int(text[1:]) for text in self.distinct(column) if re.fullmatch(r"[A-Za-z]\d+", text)]
        counts_up = len(numbers) >= MIN_ROWS and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        return counts_up or bool(re.fullmatch(_RECORD_ID, phrase(column)))

    def holds_codes(self, column: str) -> bool:
        """Any number is near some ICD-9 code, so numbers count only under a name that speaks of diagnoses."""
        is_named_so = re.search(r"\b(diagnosis|icd|condition|cause|ecode)\b", phrase(column))
        if not is_named_so and (self._numbers_records(column) or not self.mostly(column, r"[A-Za-z]\d\d.*|\d+-.*")):
            return False
        return self._mostly(column, lambda cell: looks_like_code(re.split(r"[\s;,|]+", cell.strip(" |;,[]"))[0]))

    def holds_systems(self, column: str) -> bool:
        """A 9 or a 10 among other numbers is a position, and no edition of ICD."""
        found = self.distinct(column)
        return set(found) - _OTHER_VERSIONS <= _VERSIONS or any(
            is_known_system(text) for text in found if text not in _VERSIONS
        )

    def repeats(self, *columns: str) -> bool:
        filled = [cells for cells in zip(*(self._cells[column] for column in columns), strict=True) if all(cells)]
        return len(set(filled)) < len(filled)

    def varies_within(self, column: str, *keys: str) -> bool:
        rows = {row for row in zip(*(self._cells[name] for name in (column, *keys)), strict=True) if all(row)}
        return len(rows) > len({row[1:] for row in rows})

    def holds_ids(self, column: str) -> bool:
        is_token = self.mostly(column, r"\d{5,}|(?=.*\d)(?=.*[A-Za-z])[\w-]+")
        return is_token and not self.holds_dates(column) and not self.holds_codes(column)

    def holds_stays(self, start: str, end: str) -> bool:
        """Whether the spans between two columns are too short to be enrolment."""
        pairs = list(zip(self._cells[start], self._cells[end], strict=True))[:MAX_DISTINCT]
        spans = [(any_day(first), any_day(last)) for first, last in pairs if first and last]
        short = [(last - first).days < SHORTEST_ENROLMENT_DAYS for first, last in spans if first and last]
        return sum(short) > MOST * len(pairs)

    def allows(self, role: str, column: str) -> bool:
        """False where the values contradict what the column's name suggests."""
        if self.is_empty(column):
            return role != "position" or not re.search("principal|pdx", phrase(column))
        found = [text.lower() for text in self.distinct(column)]
        match role:
            case "start" | "end" if self.holds_months(column):
                return True
            case "end_date" | "reported":
                return not self.mostly(column, _CLOCK) and (self.holds_dates(column) or "date" in phrase(column))
            case "is_dead":
                return self.holds_years(column) or self.is_flag(column) or any(re.match(values.DEAD, t) for t in found)
            case "site":
                return not self.is_flag(column) and not any(re.search(_OF_THE_BODY, text) for text in found)
            case "comparator":
                return measurements.comparators(pl.Series(found), column).count() > 0 or set(found) <= {"=", "eq"}
            case "date" | "start_date" | "start" | "end" if not re.search("date|dt", column.lower()):
                return self.holds_dates(column) or self.mostly(column, r"\d{5,}(\.\d+)?")
            case "birth" if self.holds_years(column):
                return False
            case "birth" | "death" if not re.search("date|dt|do[bd]", column.lower()):
                return self.holds_dates(column)
            case "birth_year":
                return self.holds_years(column) or not re.search("date|dt|dob|^birth( on)?$", phrase(column))
            case "death":
                return not self.is_flag(column)
            case "label":
                return len(found) < 3 or not self.is_prose(column) or any(text in values.EVENTS for text in found)
            case "time" | "start_time" | "end_time" | "reported_time" | "index_time":
                return self.mostly(column, _CLOCK) or self.holds_dates(column)
            case "system":
                return bool(re.fullmatch(CODE_SYSTEM, phrase(column))) or self.holds_systems(column)
            case "value" | "cost":
                return phrase(column) == role or any(re.fullmatch(_NUMBER, text) for text in found)
            case "age":
                return any(re.match(r"[<>=\s]*\d", text) for text in found) and not any(map(_BAND.search, found))
            case "event":
                return all(text in values.EVENTS for text in found)
            case "setting":
                return any(map(values.setting_of, found))
            case "position":
                is_number = self.is_flag(column) or (
                    self.mostly(column, r"\d{1,3}") and "principal" not in phrase(column)
                )
                return any(text in values.POSITIONS for text in found) or (is_number and phrase(column) != "pdx")
            case "description":
                return not self.mostly(column, _NUMBER)
        return True
