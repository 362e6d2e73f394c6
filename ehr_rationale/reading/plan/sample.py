"""What the first rows of a table show about each column."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

import polars as pl

from ehr_rationale.reading.cells import values
from ehr_rationale.reading.cells.codes import looks_like_code
from ehr_rationale.reading.cells.dates import any_day
from ehr_rationale.reading.cells.months import month_of
from ehr_rationale.reading.plan.names import CODE_SYSTEM, phrase
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.tables import ROW, Table
from ehr_rationale.vocab.systems import is_known_system

MAX_ROWS, MIN_ROWS, MAX_CELLS = 2_000, 20, 100_000
MAX_DISTINCT = 40
MOST = 0.5
SHORTEST_ENROLMENT_DAYS = 20
_FLAGS = {"0", "1", "y", "n", "yes", "no", "t", "f", "true", "false"}
_NUMBER = r"[<>≤≥=\s$€£]*[+-]?[\d.,' ]*\d[\d.,]*([eE][+-]?\d+)?\+?"
_BAND = re.compile(r"\d\s*(-|\u2013|to)\s*\d")
_VERSIONS = {"9", "09", "10", "0"}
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

    def is_flag(self, column: str) -> bool:
        return not self.is_empty(column) and {text.lower() for text in self.distinct(column)} <= _FLAGS

    def is_prose(self, column: str) -> bool:
        return self.mostly(column, r"[^\W\d]{3}\D*")

    def is_brief(self, column: str) -> bool:
        return not self.is_empty(column) and all(len(text) < 3 for text in self.distinct(column))

    def agrees(self, one: str, other: str) -> bool:
        """Whether two columns are the same wherever both are filled, and somewhere they are."""
        pairs = [pair for pair in zip(self._cells[one], self._cells[other], strict=True) if all(pair)]
        return bool(pairs) and all(first == second for first, second in pairs)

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
        return set(found) <= _VERSIONS or any(is_known_system(text) for text in found if text not in _VERSIONS)

    def repeats(self, column: str) -> bool:
        filled = [cell for cell in self._cells[column] if cell is not None]
        return len(set(filled)) < len(filled)

    def varies_within(self, column: str, key: str) -> bool:
        pairs = {pair for pair in zip(self._cells[key], self._cells[column], strict=True) if all(pair)}
        return len(pairs) > len({first for first, _ in pairs})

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
            return True
        found = [text.lower() for text in self.distinct(column)]
        match role:
            case "start" | "end" if self.holds_months(column):
                return True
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
            case "time" | "start_time" | "index_time":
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
                return any(text in values.POSITIONS for text in found) or self.mostly(column, r"\d{1,3}")
            case "description":
                return not self.mostly(column, _NUMBER)
        return True
