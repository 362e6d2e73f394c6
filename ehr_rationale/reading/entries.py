"""One table, understood: what it says about people, and its coded entries."""

import re
from collections import defaultdict
from functools import cached_property

import polars as pl

from ehr_rationale.observer import log
from ehr_rationale.reading import losses
from ehr_rationale.reading.cells.spellings import Spellings, is_covariate
from ehr_rationale.reading.fields import Fields
from ehr_rationale.reading.persons import people_of
from ehr_rationale.reading.plan.columns import Columns
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import ROW, Table
from ehr_rationale.reading.statuses import UNPAID, is_among, reversed_rows, status_of
from ehr_rationale.settings.reading import Reading


def _among(column: pl.Expr, spelled: pl.Series) -> pl.Expr:
    """A null is among them too."""
    return column.is_in(spelled.drop_nulls().unique().implode()).fill_null(True)


class Source:
    def __init__(self, table: Table, columns: Columns, reading: Reading, scratch: Scratch) -> None:
        self.name, self.is_large, self.columns = table.name, table.is_large, columns
        self.fields, self._scratch = Fields(table, columns, reading, scratch), scratch

    def has(self, *roles: str) -> bool:
        return self.columns.has(*roles)

    @cached_property
    def people(self) -> pl.DataFrame:
        return people_of(self.fields)

    @cached_property
    def _rows(self) -> pl.LazyFrame:
        day = self.fields.day
        date = pl.coalesce(day("date"), day("fallback_date")) if self.has("fallback_date") else day("date")
        return self.fields.frame.with_columns(__date=date, __index=self.fields.moment("index_date"))

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.fields, self._rows)

    @property
    def is_dated(self) -> bool:
        return self._spellings.is_dated

    @property
    def has_codes(self) -> bool:
        return self._spellings.found["text"].is_not_null().any()

    @property
    def statuses(self) -> list[str]:
        return self.fields.distinct("status").select(status_of(pl.col("spelled"))).to_series().to_list()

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
            is_empty = pl.all_horizontal(
                pl.col(c.name).cast(pl.String).str.strip_chars().fill_null("") == "" for c in self.columns.codes
            )
            tests += [(_among(patient, nameless) & is_empty, losses.EMPTY), (_among(patient, nameless), losses.NO_ID)]
        if self.has("status"):
            tests.append((is_among(self.fields, self.columns.dropped), losses.STATUS))
            if len(cancelled := reversed_rows(self.fields, self._rows)):
                tests.append((pl.col(ROW).is_in(cancelled.implode()), losses.REVERSED))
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
        return self._rows.filter(losses.first_loss(tests).is_null()) if tests else self._rows

    def claims(self) -> pl.LazyFrame:
        """The dated rows that stand, with or without a code: the table's own columns, `__date` and `__index`."""
        return self._passing(self._void_tests).drop_nulls("__date")

    @property
    def row_count(self) -> int:
        return int(self.fields.statements["rows"].sum())

    def lost(self, file: int) -> pl.LazyFrame:
        if not self.has_codes:
            log.warning("%s has no code in any row. Check the export, or --code-columns.", self.name)
        if not self._tests:
            return pl.LazyFrame(schema=losses.LOST)
        lost = self._rows.select(file=pl.lit(file), row=ROW, reason=losses.first_loss(self._tests))
        held = self._scratch.hold(lost.drop_nulls("reason").cast(losses.LOST), self.is_large)
        if self.has("status"):
            self._report_statuses(held.filter(reason=losses.STATUS).select(pl.len()).collect().item())
        return held

    def _report_statuses(self, dropped: int) -> None:
        """What is left out without the user's asking, and what looks unpaid and is kept."""
        where, found = self.fields.where("status"), set(filter(None, self.statuses))
        unwanted = {status.lower() for status in self.columns.dropped}
        if dropped and self.columns.dropped != self.fields.reading.drop_status:
            log.warning(
                "%s: rows left out as '%s': %s. To keep them, give --column status=none.",
                where, "', '".join(sorted(found & unwanted)), f"{dropped:,}",
            )  # fmt: skip
        if kept := sorted(status for status in found - unwanted if re.match(UNPAID, status)):
            log.warning("%s also has '%s'. Such rows are kept, unless --drop-status names them.", where, ",".join(kept))

    def entries(self, file: int, patients: pl.DataFrame, codes: pl.DataFrame) -> pl.LazyFrame:
        """The usable entries as numbers: `patient` from `patients`, and `code_id` from `codes`."""
        ids = self.people.select("spelled_id", "patient_id").unique().join(patients, on="patient_id").drop("patient_id")
        carried = {"row": pl.col(ROW).cast(pl.UInt32), "index_date": pl.col("__index"), "date": pl.col("__date")}
        carried |= self.fields.details
        is_wide = "position" not in carried and any(column.position for column in self.columns.codes)
        named = {"spelled_id": self.fields.column("patient_id"), **carried}
        long = self._spellings.long(self._passing(self._tests), named, positions=is_wide)
        keys = self._spellings.join_keys()
        coded = long.join(codes.select(*keys, "code_id").unique().lazy(), on=keys, nulls_equal=True)
        wanted = [*patients.drop("patient_id").columns, "code_id", *carried] + ["position"] * is_wide
        return coded.join(ids.lazy(), on="spelled_id").select(*wanted, file=pl.lit(file, pl.UInt32))
