"""The columns of a table that have a role, parsed once.

Text is interpreted once for each distinct value and looked up, so the work on every row is a hash join.
"""

import datetime as dt
from collections.abc import Callable
from functools import cached_property, partial

import polars as pl

from ehr_rationale.reading.cells import measurements, months, values
from ehr_rationale.reading.cells.dates import PLACEHOLDERS, DateReader, at_time, times_of_day
from ehr_rationale.reading.plan.columns import ROW_ROLES, Columns
from ehr_rationale.reading.plan.names import is_place_of_service
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.tables import Table
from ehr_rationale.settings.reading import Reading

PERSON_DATES = ("index_date", "prediction_time", "birth", "death", "start", "end")
_ROW_DATES = ("date", "fallback_date", "start_date")
_CLOCKS = {"date": "time", "start_date": "start_time", "index_date": "index_time"}  # a time in a column of its own
# What exports and query tools write under the last row, where an id would be.
_TRAILER = (
    r"(?i)^\W*((trailer|footer|eof|end of \w+|(grand |sub)?totals?|(record|row)[ _]?count)([\s:=].*)?|trl|tlr"
    r"|\d+ (rows?|records?|row\(s\))( \w+)?)\W*$"
)


class Fields:
    def __init__(self, table: Table, columns: Columns, reading: Reading, scratch: Scratch) -> None:
        self.name, self.columns, self.reading = table.name, columns, reading
        self._table, self._scratch = table, scratch
        self._distinct: dict[str, pl.DataFrame] = {}

    def where(self, role: str) -> str:
        return f"Column '{self.columns.roles[role]}' of {self.name}"

    def column(self, role: str) -> pl.Expr:
        return pl.col(self.columns.roles[role])

    def kind(self, role: str) -> pl.DataType:
        return self.schema[self.columns.roles[role]]

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        with naming(self.name):
            return query.collect(engine="streaming")

    @cached_property
    def frame(self) -> pl.LazyFrame:
        return self._table.held(self.columns.used(), self._scratch)

    @cached_property
    def schema(self) -> pl.Schema:
        return self.frame.collect_schema()

    @cached_property
    def statements(self) -> pl.DataFrame:
        """Each distinct thing said about a patient, as it is spelled, with the `rows` that say it."""
        roles = [role for role in self.columns.roles if role not in ROW_ROLES]
        raw = self.collect(self.frame.group_by(self.column(role).alias(role) for role in roles).agg(rows=pl.len()))
        if self.columns.has("birth") and self.kind("birth") == pl.String:
            # A birth is often given to the month, for privacy.
            raw = raw.with_columns(pl.col("birth").str.replace(r"^((?:18|19|20)\d\d)[-/]([01]\d)$", "${1}-${2}-01"))
        for role in ("start", "end"):
            if self.columns.has(role) and not self.kind(role).is_temporal():
                texts = values.whole(raw[role], self.where(role))
                raw = raw.with_columns(months.as_days(texts, self.reading.date_format, is_end=role == "end"))
        ids = values.patient_ids(raw["patient_id"], self.where("patient_id"))
        # A header comes again where files were joined end to end.
        is_header = ids.eq_missing(self.columns.roles["patient_id"].strip())
        is_trailer = ids.str.contains(_TRAILER).fill_null(False)
        return raw.with_columns(spelled_id="patient_id", patient_id=ids, is_header=is_header, is_trailer=is_trailer)

    @cached_property
    def named_statements(self) -> pl.DataFrame:
        named = self.statements.filter(~pl.col("is_header"), ~pl.col("is_trailer"), pl.col("patient_id").is_not_null())
        return named.drop("is_header", "is_trailer")

    def distinct(self, role: str) -> pl.DataFrame:
        """Each `spelled` value of a column, with its `rows`."""
        if role not in self._distinct:
            found = self.collect(self.frame.group_by(spelled=self.column(role)).agg(rows=pl.len())).drop_nulls()
            is_header = values.tidy(found["spelled"], self.where(role)).eq_missing(self.columns.roles[role].strip())
            self._distinct[role] = found.filter(~is_header)
        return self._distinct[role]

    def _looked_up(self, role: str, spelled: pl.Series, meanings: pl.Series) -> pl.Expr:
        if spelled.is_empty():
            return pl.lit(None, meanings.dtype)
        return self.column(role).replace_strict(spelled, meanings, default=None, return_dtype=meanings.dtype)

    def _cleaned(self, role: str, clean: Callable[[pl.Series, str], pl.Series]) -> pl.Expr:
        spelled = self.distinct(role)["spelled"]
        return self._looked_up(role, spelled, clean(spelled, self.where(role)))

    @cached_property
    def dates(self) -> DateReader:
        has = self.columns.has
        columns = [self.named_statements[role] for role in PERSON_DATES if has(role)]
        columns += [
            self.distinct(role)["spelled"] for role in _ROW_DATES if has(role) and not self.kind(role).is_temporal()
        ]
        return DateReader(columns, self.name, self.reading.date_format, self._table.date_format)

    def _spelled(self, role: str) -> pl.Series:
        return self.distinct(role)["spelled"] if role in ROW_ROLES else self.statements[role].unique().drop_nulls()

    def day(self, role: str) -> pl.Expr:
        if not self.columns.has(role):
            return pl.lit(None, pl.Date)
        if self.kind(role).is_temporal():
            return DateReader.within_range(self.column(role).dt.date())
        spelled = self._spelled(role)
        return self._looked_up(role, spelled, self.dates(spelled))

    def time(self, dated: str) -> pl.Expr | None:
        """The time of day that goes with a role's day. A column that is all midnights gives only days."""
        role = _CLOCKS[dated] if self.columns.has(_CLOCKS.get(dated, "")) else dated
        if not self.columns.has(dated) or self.kind(role) == pl.Date:
            return None
        is_exact = self.kind(role) == pl.Time or self.columns.has("prediction_time")
        if self.kind(role).is_temporal():
            time = self.column(role).dt.time()
            return time if is_exact or self.collect(self.frame.select((time > dt.time()).any())).item() else None
        spelled = self._spelled(role)
        times = self.dates.times(spelled) if role == dated else times_of_day(spelled)
        return (
            self._looked_up(role, spelled, times) if (is_exact and times.count()) or (times > dt.time()).any() else None
        )

    def moment(self, role: str) -> pl.Expr:
        """A Datetime where the column has times of day, and otherwise a Date."""
        time = self.time(role)
        if time is None and role != "prediction_time":
            return self.day(role)
        return at_time(self.day(role), pl.lit(None, pl.Time) if time is None else time)

    def number(self, role: str) -> pl.Expr:
        if self.kind(role).is_numeric() or self.kind(role) == pl.Boolean:
            number = self.column(role).cast(pl.Float64)
            return pl.when(number.is_finite()).then(number)
        spelled, rows = self.distinct(role)
        return self._looked_up(
            role, spelled, measurements.quantities(spelled, rows, self.where(role), self.reading.decimal_mark)
        )

    @cached_property
    def details(self) -> dict[str, pl.Expr]:
        """What a row says besides its patient, day and codes."""
        has, details = self.columns.has, {}
        if has("value"):
            details["value"] = self.number("value")
        details |= {_CLOCKS[role]: time for role in ("date", "start_date") if (time := self.time(role)) is not None}
        if has("prediction_time"):
            details["prediction_time"] = self.moment("prediction_time")
        if has("setting"):
            are_places = is_place_of_service(self.columns.roles["setting"])
            details["setting"] = self._cleaned("setting", partial(values.settings, are_places=are_places))
        if has("position"):
            details["position"] = self._cleaned("position", values.positions)
        if has("start_date"):
            # A placeholder would put an outcome before every index date.
            details["start_date"] = pl.when(self.day("start_date") > max(PLACEHOLDERS)).then(self.day("start_date"))
        return details
