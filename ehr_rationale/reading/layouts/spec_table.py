"""A table of a published layout, asked for its columns by the names in the specification."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import polars as pl

from ehr_rationale.reading.cells.dates import DateReader, at_time, times_of_day
from ehr_rationale.reading.plan.columns import GROUP, CodeColumn, Columns, derived
from ehr_rationale.reading.plan.guessing import status_roles
from ehr_rationale.reading.plan.stated import Stated, Use
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.files import File
from ehr_rationale.reading.sources.tables import ROW, Table
from ehr_rationale.settings.reading import Reading
from ehr_rationale.vocab.terms import TERMS

Roles = dict[str, str | pl.Expr | None]
SAMPLE_ROWS = 20_000
_ISO_DAY = r"^\d{4}-\d\d-\d\d($|[T ])"
_BLANKS = ["", "NA", "N/A", "NULL", "null", "\\N", "nan", "NaN", "None"]
# An analyst may have added these to any table.
_ADDED_ROLES = ("label", "index_date", "split", "age", "sex", "birth", "death", "followup_days", "event", "site")
_ADDED_GROUPS = ("race", "ethnicity", "region", "site")


@dataclass(frozen=True)
class SpecTable:
    table: Table
    reading: Reading
    drawn_on: set[str] = field(default_factory=set)  # the columns asked for so far, by this table or a copy of it

    @property
    def frame(self) -> pl.LazyFrame:
        return self.table.frame

    def column(self, *names: str) -> str | None:
        return next(filter(None, map(self.table.column, names)), None)

    def has(self, *names: str) -> bool:
        return all(map(self.table.column, names))

    @cached_property
    def sample(self) -> pl.DataFrame:
        with naming(self.table.name):
            return self.frame.head(SAMPLE_ROWS).collect()

    def sampled(self, expression: pl.Expr) -> pl.Series:
        return self.sample.with_columns(__sampled=expression)["__sampled"].drop_nulls()

    def raw(self, *names: str) -> pl.Expr:
        """The first of these columns that the table has, as it is stored. Null where there is none."""
        if (column := self.column(*names)) is None:
            return pl.lit(None)
        self.drawn_on.add(column)
        return pl.col(column)

    def text(self, *names: str) -> pl.Expr:
        """Null where it is blank."""
        # The streaming engine works out a repeated expression each time, so these name their column once.
        return self.raw(*names).cast(pl.String).str.strip_chars().replace(_BLANKS, None)

    def key(self, *names: str) -> pl.Expr:
        """An id, spelled alike whether it was stored as text, a whole number or a float."""
        return self.text(*names).str.strip_suffix(".0")

    def number(self, *names: str) -> pl.Expr:
        """A concept, a year or a count. R writes 100000 as 1e+05."""
        text = self.raw(*names).cast(pl.String).str.strip_chars()
        return text.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)

    def day(self, name: str, *alike: str) -> pl.Expr:
        """`alike` are the table's other dates, which help to tell day from month."""
        column = self.column(name)
        if column is None:
            return pl.lit(None, pl.Date)
        if self.frame.collect_schema()[column].is_temporal():
            return self.raw(name).dt.date()
        text = self.text(name)
        if self.sampled(text).str.contains(_ISO_DAY).all():
            return text.str.head(10).str.to_date("%Y-%m-%d", strict=False)
        spelled = [self._distinct(other) for other in (name, *filter(self.column, alike))]
        days = DateReader(spelled, self.table.name, self.reading.date_format, self.table.date_format)(spelled[0])
        return text.replace_strict(spelled[0], days, default=None, return_dtype=pl.Date)

    def moment(self, name: str, *alike: str, clock: str | None = None) -> pl.Expr:
        """A day with its time, which may be in the column `clock`. Midnight where there is none."""
        column, time = self.column(clock or name, name), pl.lit(None, pl.Time)
        if column and self.frame.collect_schema()[column] == pl.Datetime:
            time = self.raw(column).dt.time()
        elif column and self.sampled(self.text(column)).str.contains(":").any():
            time = self.text(column).map_batches(times_of_day, pl.Time, is_elementwise=True)
        return at_time(self.day(name, *alike), time)

    def _distinct(self, name: str) -> pl.Series:
        spelled = self.frame.select(spelled=self.text(name)).drop_nulls().unique()
        with naming(self.table.name):
            return spelled.filter(pl.col("spelled") != self.column(name)).collect(engine="streaming").to_series()

    def joined(self, lookup: pl.LazyFrame, **keys: pl.Expr) -> "SpecTable":
        """With the columns of `lookup`, whose names start with two underscores. No row is lost or doubled."""
        frame = self.frame.with_columns(**keys).join(lookup.unique(list(keys)), on=list(keys), how="left")
        return self.with_frame(frame.drop(list(keys)))

    def with_frame(self, frame: pl.LazyFrame) -> "SpecTable":
        return replace(self, table=replace(self.table, frame=frame))

    def stated(
        self,
        use: Use,
        roles: Roles,
        codes: Sequence[CodeColumn] = (),
        note: str = "",
        *,
        left_out: str | None = None,
    ) -> Stated:
        """A role is a column's name, an expression for the new column `derived(role)`, or None for no column.

        `left_out` matches the specification's columns that look like codes and are not read. Any other such column
        was added to the export, and the user is told of it.
        """
        expressions = {derived(role): given for role, given in roles.items() if isinstance(given, pl.Expr)}
        found = {
            role: self.column(given) if isinstance(given, str) else derived(role)
            for role, given in roles.items()
            if given is not None
        }
        coding = {name for column in codes for name in (column.name, column.version_column)}
        columns = {role: name for role, name in found.items() if name and name not in coding}
        frame = self.frame.with_columns(**expressions).select(ROW, pl.exclude(ROW, "^__.*$"))
        # Held once, like text, so that the joins are not run again for each question about the table.
        table = replace(self.table, frame=frame, is_parsed=False, is_large=self.table.is_large or self.table.is_parsed)
        added = {role: name for role, name in self._added_roles().items() if roles.get(role, name) is not None}
        if use == Use.CLAIMS:
            free = [name for name in self.table.header if name not in {*columns.values(), *coding}]
            added |= status_roles(
                [name for name in free if not name.startswith("__")], "value" in columns, "status" not in columns
            )
        drawn_on = tuple(name for name in self.table.header if name in self.drawn_on)
        known = tuple(name for name in self.table.header if left_out and re.fullmatch(left_out, name.strip().lower()))
        return Stated(table, use, Columns(added | columns, list(codes)), note, drawn_on, known)

    def _added_roles(self) -> dict[str, str]:
        roles = {role: found[0] for role in _ADDED_ROLES if (found := self.table.names.candidates(role))}
        return roles | {GROUP + name: column for name in _ADDED_GROUPS if (column := self.column(name))}


def opened(delivery: Delivery, files: Sequence[File]) -> Iterator[tuple[File, SpecTable]]:
    for file in files:
        if file.is_table:
            yield file, SpecTable(delivery.table(file), delivery.reading)


def terms(frame: pl.LazyFrame, **columns: pl.Expr | str) -> pl.LazyFrame:
    """A frame of TERMS, with null in the columns that are not given."""
    filled = frame.with_columns(**{name: columns.get(name, pl.lit(None)) for name in TERMS})
    return filled.select(TERMS.names()).cast(TERMS)


def computed_once(name: str, query: Callable[[], pl.LazyFrame]) -> pl.LazyFrame:
    """Terms that take a pass over large tables: it is made when they are first wanted, and not again."""

    @cache
    def compute() -> pl.DataFrame:
        with naming(name):
            return query().unique().collect(engine="streaming").sort(TERMS.names())

    return pl.defer(compute, schema=TERMS)
