"""One table, understood: what it says about people, and its coded entries."""

from collections import defaultdict
from functools import cached_property

import polars as pl

from ehr_rationale.observer import log
from ehr_rationale.reading import losses
from ehr_rationale.reading.cells.spellings import Spellings, is_covariate
from ehr_rationale.reading.fields import Fields
from ehr_rationale.reading.persons import people_of
from ehr_rationale.reading.plan.stated import Stated
from ehr_rationale.reading.results import with_results
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import ROW
from ehr_rationale.reading.statuses import Statuses
from ehr_rationale.reading.timing import TIMING, with_timing
from ehr_rationale.settings.reading import Reading

_DETAILS = ("index_date", "prediction_time", *TIMING, "value", "comparator", "setting", "position")


def _among(column: pl.Expr, spelled: pl.Series) -> pl.Expr:
    """A null is among them too."""
    return column.is_in(spelled.drop_nulls().unique().implode()).fill_null(True)


class Source:
    def __init__(self, stated: Stated, reading: Reading, scratch: Scratch) -> None:
        table, self.use, self.columns = stated.table, stated.use, stated.columns
        self.name, self.is_large = table.name, table.is_large
        self.fields, self._scratch = Fields(table, self.columns, reading, scratch), scratch

    def has(self, *roles: str) -> bool:
        return self.columns.has(*roles)

    @cached_property
    def people(self) -> pl.DataFrame:
        return people_of(self.fields)

    @cached_property
    def rows(self) -> pl.LazyFrame:
        """The table's own columns, and what they mean under two underscores, as in `__date`."""
        fields = self.fields
        rows = fields.frame.with_columns(detail.alias(f"__{name}") for name, detail in fields.details.items())
        return with_results(fields, with_timing(fields, rows))

    @cached_property
    def statuses(self) -> Statuses:
        return Statuses(self.fields, self.rows)

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.fields, self.rows)

    @property
    def is_dated(self) -> bool:
        return self._spellings.is_dated

    @property
    def has_codes(self) -> bool:
        return self._spellings.found["text"].is_not_null().any()

    def states_system(self, *systems: str) -> bool:
        stated = {*self._spellings.found["stated"].unique(), *(column.system for column in self.columns.codes)}
        return not stated.isdisjoint(systems)

    def codes(self, expected: str | None) -> pl.DataFrame:
        """Each spelling in the file, with the `code_system`, canonical `code` and `unit` of each code in it."""
        return self._spellings.identify(expected).drop_nulls("code")

    def terms(self) -> pl.DataFrame:
        return self._spellings.terms()

    def _has_no_code(self) -> pl.Expr | None:
        blanks, families = self._spellings.blanks(), defaultdict(list)
        for column, family in zip(self.columns.codes, self._spellings.families, strict=True):
            families[family].append(column.name)
        tests = [
            _among(pl.selectors.by_name(names).cast(pl.String), blanks.filter(column=family)["spelling"])
            for family, names in families.items()
        ]
        return pl.all_horizontal(tests) if len(blanks) else None

    @cached_property
    def _void_tests(self) -> list[tuple[pl.Expr, str]]:
        """Why a row may be no claim at all. A test that the distinct values rule out is not run."""
        statements, patient, tests = self.fields.statements, self.fields.column("patient_id"), []
        for mark, reason in (("is_header", losses.HEADER), ("is_trailer", losses.TRAILER)):
            if len(marked := statements.filter(mark)["spelled_id"]):
                tests.append((patient.is_in(marked.implode()), reason))
        if len(nameless := statements.filter(pl.col("patient_id").is_null())["spelled_id"]):
            cells = [pl.col(column.name).cast(pl.String) for column in self.columns.codes]
            is_empty = pl.all_horizontal(True, *(cell.str.strip_chars().fill_null("") == "" for cell in cells))
            tests += [(_among(patient, nameless) & is_empty, losses.EMPTY), (_among(patient, nameless), losses.NO_ID)]
        tests += self.statuses.tests
        return tests

    @cached_property
    def _tests(self) -> list[tuple[pl.Expr, str]]:
        tests, found = list(self._void_tests), self._spellings.found
        if (no_code := self._has_no_code()) is not None:
            tests.append((no_code, losses.NO_CODE))
        if self.is_dated and found["is_late"].has_nulls():
            systems = {column.version_column for column in self.columns.codes if column.version_column}
            needs_none = pl.any_horizontal(False, *(is_covariate(pl.col(name)) for name in systems))
            tests.append((pl.col("__date").is_null() & ~needs_none, losses.BAD_DATE))
        return tests

    def _passing(self, tests: list[tuple[pl.Expr, str]]) -> pl.LazyFrame:
        return self.rows.filter(losses.first_loss(tests).is_null()) if tests else self.rows

    def claims(self) -> pl.LazyFrame:
        """The dated rows that stand, with or without a code, as in `rows`."""
        return self._passing(self._void_tests).drop_nulls("__date")

    def _is_own_row(self) -> pl.Expr:
        return ~self.fields.column("is_extra") if self.has("is_extra") else pl.lit(True)

    @property
    def row_count(self) -> int:
        if self.has("is_extra"):
            return int(self.fields.collect(self.fields.frame.select(self._is_own_row().sum())).item())
        return int(self.fields.statements["rows"].sum())

    def lost(self, file: int) -> pl.LazyFrame:
        if self.columns.codes and not self.has_codes and self.columns.has_events:
            log.warning("%s has no code in any row. Check the export, or --code-columns.", self.name)
        self.statuses.report()
        if not self._tests:
            return pl.LazyFrame(schema=losses.LOST)
        rows = self.rows.filter(self._is_own_row())
        lost = rows.select(file=pl.lit(file), row=ROW, reason=losses.first_loss(self._tests))
        return self._scratch.hold(lost.drop_nulls("reason").cast(losses.LOST), self.is_large)

    def entries(self, file: int, patients: pl.DataFrame, codes: pl.DataFrame) -> pl.LazyFrame:
        """The usable entries as numbers: `patient` from `patients`, and `code_id` from `codes`."""
        ids = self.people.select("spelled_id", "patient_id").unique().join(patients, on="patient_id").drop("patient_id")
        schema = self.rows.collect_schema()
        carried = {"row": pl.col(ROW).cast(pl.UInt32)}
        carried |= {name: pl.col(f"__{name}") for name in _DETAILS if f"__{name}" in schema}
        is_wide = "position" not in carried and any(column.position for column in self.columns.codes)
        named = {"spelled_id": self.fields.column("patient_id"), **carried}
        long = self._spellings.long(self._passing(self._tests), named, positions=is_wide)
        keys = self._spellings.join_keys()
        meaning = ["code_id"] + ["is_alias"] * codes["is_alias"].any()
        coded = long.join(codes.select(*keys, *meaning).unique().lazy(), on=keys, nulls_equal=True)
        wanted = [*patients.drop("patient_id").columns, *meaning, *carried] + ["position"] * is_wide
        return coded.join(ids.lazy(), on="spelled_id").select(*wanted, file=pl.lit(file, pl.UInt32))
