"""The columns of a table that have a role, parsed once.

Text is interpreted once for each distinct value and looked up, so the work on every row is a hash join.
"""

import datetime as dt
from collections.abc import Callable
from functools import cached_property, partial

import polars as pl

from ehr_rationale.reading.cells import measurements, values
from ehr_rationale.reading.cells.dates import DateReader, at_time, times_of_day
from ehr_rationale.reading.plan.columns import CLOCKS, Columns, derived, is_row_role
from ehr_rationale.reading.plan.names import is_place_of_service, phrase
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.tables import Table
from ehr_rationale.settings.reading import Reading

PERSON_DATES = ("index_date", "prediction_time", "birth", "death", "seen_until", "start", "end")
ROW_DATES = ("date", "fallback_date", "start_date", "end_date", "reported")
# Here a year or a month is its first day. Elsewhere it is its last, so that nothing is known too soon.
_BEGINNINGS = ("index_date", "prediction_time", "birth", "start", "start_date")
# What exports and query tools write under the last row, where an id would be.
_TRAILER = (
    r"(?i)^\W*((trailer|footer|eof|end of \w+|(grand |sub)?totals?|(record|row)[ _]?count)([\s:=].*)?|trl|tlr"
    r"|\d+ (rows?|records?|row\(s\))( \w+)?)\W*$|^[`=*_~-]{3,}$"
)


class Fields:
    def __init__(self, table: Table, columns: Columns, reading: Reading, scratch: Scratch) -> None:
        self.name, self.columns, self.reading = table.name, columns, reading
        self._table, self._scratch = table, scratch
        self._distinct: dict[str, pl.DataFrame] = {}
        self._times: dict[str, pl.Expr | None] = {}
        self.decimal_mark = reading.decimal_mark

    def where(self, role: str) -> str:
        name = self.columns.roles[role]
        return self.name if name.startswith(derived("")) else f"Column '{name}' of {self.name}"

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
        roles = [role for role in self.columns.roles if not is_row_role(role)]
        raw = self.collect(self.frame.group_by(self.column(role).alias(role) for role in roles).agg(rows=pl.len()))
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

    def looked_up(self, role: str, spelled: pl.Series, meanings: pl.Series) -> pl.Expr:
        spelled, meanings = spelled.filter(meanings.is_not_null()), meanings.drop_nulls()
        if spelled.is_empty():
            return pl.lit(None, meanings.dtype)
        return self.column(role).replace_strict(spelled, meanings, default=None, return_dtype=meanings.dtype)

    def cleaned(self, role: str, clean: Callable[[pl.Series, str], pl.Series]) -> pl.Expr:
        spelled = self.distinct(role)["spelled"]
        return self.looked_up(role, spelled, clean(spelled, self.where(role)))

    @cached_property
    def dates(self) -> DateReader:
        has = self.columns.has
        columns = [self.named_statements[role] for role in PERSON_DATES if has(role)]
        columns += [self.spelled(role) for role in ROW_DATES if has(role) and not self.kind(role).is_temporal()]
        return DateReader(columns, self.name, self.reading.date_format, self._table.date_format, has("start", "end"))

    def spelled(self, role: str) -> pl.Series:
        return self.distinct(role)["spelled"] if is_row_role(role) else self.statements[role].unique().drop_nulls()

    def days(self, role: str, spelled: pl.Series) -> pl.Series:
        return self.dates(spelled, is_late=role not in _BEGINNINGS)

    def day(self, role: str) -> pl.Expr:
        if not self.columns.has(role):
            return pl.lit(None, pl.Date)
        if self.kind(role).is_temporal():
            return DateReader.within_range(self.column(role).dt.date())
        spelled = self.spelled(role)
        return self.looked_up(role, spelled, self.days(role, spelled))

    def time(self, dated: str) -> pl.Expr | None:
        """The time of day that goes with a role's day. A column that is all midnights gives only days."""
        if dated not in self._times:
            self._times[dated] = self._time(dated) if self.columns.has(dated) else None
        return self._times[dated]

    def _time(self, dated: str) -> pl.Expr | None:
        role = CLOCKS[dated] if self.columns.has(CLOCKS.get(dated, "")) else dated
        if self.kind(role) == pl.Date:
            return None
        is_exact = self.kind(role) == pl.Time or self.columns.has("prediction_time")
        if self.kind(role).is_temporal():
            time = self.column(role).dt.time()
            is_filled = time.is_not_null() if is_exact else time > dt.time()
            return time if self.collect(self.frame.select(is_filled.any())).item() else None
        spelled = self.spelled(role)
        times = self.dates.times(spelled) if role == dated else times_of_day(spelled)
        is_timed = (is_exact and times.count()) or (times > dt.time()).any()
        return self.looked_up(role, spelled, times) if is_timed else None

    def moment(self, role: str) -> pl.Expr:
        """A Datetime where the column has times of day, and otherwise a Date."""
        time = self.time(role)
        if time is None and role != "prediction_time":
            return self.day(role)
        return at_time(self.day(role), pl.lit(None, pl.Time) if time is None else time)

    def holds_numbers(self, role: str) -> bool:
        return self.kind(role).is_numeric() or self.kind(role) == pl.Boolean

    def results(self, role: str) -> pl.DataFrame:
        """What each `distinct` spelling says. Text beside a column of values is mostly a copy, and settles nothing."""
        spelled, where = self.distinct(role)["spelled"], self.where(role)
        if role == "text_value" and self.columns.has("value"):
            return measurements.results(spelled, where, self.decimal_mark or ".")
        mark = self.reading.decimal_mark or measurements.decimal_mark_of(spelled, where)
        if spelled.cast(pl.String).str.contains(r"\d,\d").any():
            self.decimal_mark = "," if mark == "," else "."
        return measurements.results(spelled, where, mark)

    def number(self, role: str) -> pl.Expr:
        if self.holds_numbers(role):
            number = self.column(role).cast(pl.Float64)
            return pl.when(number.is_finite()).then(number)
        return self.looked_up(role, self.distinct(role)["spelled"], self.results(role)["value"])

    @cached_property
    def details(self) -> dict[str, pl.Expr]:
        """What a row says besides its patient, timing, result and codes."""
        has, details = self.columns.has, {"index_date": self.moment("index_date")}
        if has("prediction_time"):
            details["prediction_time"] = self.moment("prediction_time")
        if has("setting"):
            are_places = is_place_of_service(self.columns.roles["setting"])
            details["setting"] = self.cleaned("setting", partial(values.settings, are_places=are_places))
        if has("position"):
            is_flag = "principal" in phrase(self.columns.roles["position"]).replace("pdx", "principal")
            details["position"] = self.cleaned("position", partial(values.positions, is_flag=is_flag))
        return details
