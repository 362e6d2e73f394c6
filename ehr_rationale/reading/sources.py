"""One input file, understood: what it says about people, and its coded entries.

Text is interpreted once for each distinct value and joined back, so the work on every row is a hash join.
"""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading import flow, measurements, values
from ehr_rationale.reading.codes import ICD10_START, Spelling, identify
from ehr_rationale.reading.columns import COVARIATE, NONE, Columns, simplified
from ehr_rationale.reading.dates import DateReader
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.tables import ROW, Table, naming
from ehr_rationale.settings.reading import Reading
from ehr_rationale.vocab.systems import HCPCS, HIERARCHICAL, NDC, system_name

DATES = ("index_date", "birth", "death", "start", "end")
NUMBERS = ("birth_year", "anchor_age", "anchor_year", "months", "year", "incumbent")
_DETAILS = ("value", "time", "setting", "position", "start_date")
_ROW_ROLES = ("date", "system", "stay", "status", "unit", *_DETAILS)
_CLAIM_ONLY = ("start", "end", "months", "year")
_SPELLING = ["column", "spelling", "version", "is_late"]


def _collect(frame: pl.LazyFrame) -> pl.DataFrame:
    return frame.collect(engine="streaming")


class Source:
    def __init__(self, table: Table, reading: Reading, scratch: Scratch, groups: Sequence[str] = ()) -> None:
        self.name, self.header, self.is_large = table.name, table.header, table.is_large
        self.columns = Columns.of(table.header, table.name, reading, groups)
        self._table, self._reading, self._scratch = table, reading, scratch
        for role in _CLAIM_ONLY if self.columns.codes else ("unit", *_DETAILS):
            self.columns.roles.pop(role, None)
        self._keys = [*_SPELLING, "spelled_unit"] if self.has("unit") else _SPELLING

    def has(self, *roles: str) -> bool:
        return all(role in self.columns.roles for role in roles)

    def _where(self, role: str) -> str:
        return f"Column '{self.columns.roles.get(role, role)}' of {self.name}"

    @cached_property
    def frame(self) -> pl.LazyFrame:
        """The columns in use, less any header that was repeated when files were joined end to end."""
        used = self._table.frame.select(ROW, *self.columns.used())
        if self._table.is_parsed:
            return used
        # Polars checks a row's field count only when every column is read.
        complete = self._table.frame.with_columns(__filled=pl.any_horizontal(pl.exclude(ROW).is_not_null()))
        with naming(self.name):
            return self._scratch.hold(complete.select(ROW, "__filled", *self.columns.used()), self.is_large)

    def _column(self, role: str) -> pl.Expr:
        return pl.col(self.columns.roles[role])

    @cached_property
    def _raw_people(self) -> pl.DataFrame:
        roles = [role for role in self.columns.roles if role not in _ROW_ROLES]
        with naming(self.name):
            raw = _collect(self.frame.group_by(self._column(role).alias(role) for role in roles).agg(rows=pl.len()))
        if raw.is_empty():
            raise InputError(f"{self.name} has a header but no rows. Export it again.")
        ids = values.patient_ids(raw["patient_id"], self._where("patient_id"))
        return raw.with_columns(spelled_id="patient_id", patient_id=ids).with_columns(
            is_header=pl.col("patient_id").eq_missing(self.columns.roles["patient_id"].strip())
        )

    @cached_property
    def _spelled_dates(self) -> pl.Series | None:
        """The distinct event dates, where they are not stored as dates."""
        if not self.has("date") or self.frame.collect_schema()[self.columns.roles["date"]].is_temporal():
            return None
        is_header = self._column("date").cast(pl.String).eq_missing(self.columns.roles["date"])
        return _collect(self.frame.filter(~is_header).select(self._column("date")).unique()).to_series()

    @cached_property
    def _dates(self) -> DateReader:
        people = self._raw_people.filter(~pl.col("is_header"), pl.col("patient_id").is_not_null())
        columns = [people[role] for role in DATES if self.has(role)]
        columns += [] if self._spelled_dates is None else [self._spelled_dates]
        return DateReader(columns, self.name, self._reading.date_format, self._table.date_format)

    @cached_property
    def people(self) -> pl.DataFrame:
        """Each distinct statement about a patient, under the roles' names, with the `rows` that make it."""
        raw = self._raw_people.filter(~pl.col("is_header"), pl.col("patient_id").is_not_null()).drop("is_header")
        roles = [role for role in raw.columns if role not in ("patient_id", "spelled_id", "rows")]
        return raw.with_columns(**{role: self._clean(role, raw[role]) for role in roles})

    def _clean(self, role: str, column: pl.Series) -> pl.Series:
        where = self._where(role)
        if role in DATES:
            return self._dates(column)
        if role in NUMBERS:
            return values.numbers(column, where)
        match role:
            case "label":
                return values.labels(column, where, self._reading.case_label)
            case "split":
                return values.splits(column, where)
            case "age":
                return values.ages(column, where)
            case "sex":
                return values.sexes(column, where, medicare="identcd" in simplified(self.columns.roles[role]))
            case "prediction_time":
                return column
            case "followup_days":
                return values.followup_days(column, where)
            case "event":
                return values.events(column, where)
        if role.startswith(COVARIATE):
            return measurements.covariate(column, where, self._reading.decimal_mark)
        return values.whole(column, where)

    def _day(self, role: str, spelled: pl.Series | None) -> pl.Expr:
        if not self.has(role):
            return pl.lit(None, pl.Date)
        if spelled is None or spelled.dtype.is_temporal():
            return self._dates.within_range(self._column(role).dt.date())
        spelled = spelled.unique().drop_nulls()
        return self._column(role).replace_strict(spelled, self._dates(spelled), default=None, return_dtype=pl.Date)

    @cached_property
    def _rows(self) -> pl.LazyFrame:
        index_dates = self._raw_people["index_date"] if self.has("index_date") else None
        return self.frame.with_columns(
            __date=self._day("date", self._spelled_dates), __index=self._day("index_date", index_dates)
        )

    def _mapped(self, role: str, clean: Callable[[pl.DataFrame], pl.Series]) -> pl.Expr:
        spelled = self._column(role).cast(pl.String)
        distinct = _collect(self.frame.group_by(spelled=spelled).agg(rows=pl.len()))
        distinct = distinct.filter(pl.col("spelled") != self.columns.roles[role])
        cleaned = clean(distinct)
        return spelled.replace_strict(distinct["spelled"], cleaned, default=None, return_dtype=cleaned.dtype)

    def _details(self) -> dict[str, pl.Expr]:
        schema, roles, details = self.frame.collect_schema(), self.columns.roles, {}
        if self.has("value"):
            value, mark = self._column("value").cast(pl.Float64), self._reading.decimal_mark
            if not schema[roles["value"]].is_numeric():
                value = self._mapped(
                    "value", lambda d: measurements.quantities(d["spelled"], d["rows"], self._where("value"), mark)
                )
            details["value"] = pl.when(value.is_finite()).then(value)
            clock = roles.get("time") or roles.get("date")
            time = measurements.time_of_day(pl.col(clock), schema[clock]) if clock else pl.lit(None, pl.Time)
            details["time"] = pl.when(value.is_finite()).then(time)
        if self.has("setting"):
            details["setting"] = self._mapped(
                "setting", lambda d: values.settings(d["spelled"], self._where("setting"))
            )
        if self.has("position"):
            details["position"] = self._mapped(
                "position", lambda d: values.positions(d["spelled"], self._where("position"))
            )
        if self.has("start_date"):
            details["start_date"] = self._mapped(
                "start_date",
                lambda d: DateReader([d["spelled"]], self.name, self._reading.date_format, self._table.date_format)(
                    d["spelled"]
                ),
            )
        return details

    def _long(self, rows: pl.LazyFrame, *carried: pl.Expr) -> pl.LazyFrame:
        """One row for each code cell. Columns of one kind and stated system share a `column` number."""
        families = [(column.kind, column.system) for column in self.columns.codes]
        unit = [self._column("unit").cast(pl.String).alias("spelled_unit")] if self.has("unit") else []
        return pl.concat(
            rows.select(
                *carried,
                *unit,
                column=pl.lit(families.index((column.kind, column.system)), pl.UInt16),
                spelling=pl.col(column.name).cast(pl.String),
                version=pl.col(column.version_column).cast(pl.String)
                if column.version_column
                else pl.lit(None, pl.String),
                is_late=pl.col("__date") >= ICD10_START,
            )
            for column in self.columns.codes
        )

    @cached_property
    def _spellings(self) -> pl.DataFrame:
        self._refuse_numeric_codes()
        with naming(self.name):
            found = _collect(self._long(self._rows).group_by(self._keys).agg(rows=pl.len())).sort(self._keys)
        where = f"A code column of {self.name}"
        found = found.with_columns(
            text=values.tidy(found["spelling"], where), stated=values.whole(found["version"], where)
        )
        is_filler = pl.col("text").str.contains(r"^[-.\s]*$") | pl.col("text").is_in(
            [c.name for c in self.columns.codes]
        )
        return found.with_columns(text=pl.when(~is_filler).then("text"))

    def _refuse_numeric_codes(self) -> None:
        schema, given = self.frame.collect_schema(), self._reading.code_system
        if given and system_name(given) not in (*HIERARCHICAL, HCPCS, NDC):
            return
        for column in self.columns.codes:
            is_filled = pl.col(column.name).cast(pl.Float64, strict=False).is_not_nan().any()
            if schema[column.name].is_numeric() and self.frame.select(is_filled).collect().item():
                raise InputError(
                    f"Column '{column.name}' of {self.name} stores codes as numbers, which loses leading and trailing "
                    "zeros: 04111 becomes 4111, another valid code. Export the column again as text."
                )

    def codes(self, expected: str | None) -> pl.DataFrame:
        """Each spelling in the file, with its `code_system` and canonical `code`."""
        found = self._spellings.drop_nulls("text")
        # Rows without a date are lost anyway where the others have one, and must not force a question.
        found = found.drop_nulls("is_late") if self.is_dated else found
        spellings = [
            Spelling(self.columns.codes[column].kind, text, stated or self.columns.codes[column].system, is_late, rows)
            for column, text, stated, is_late, rows in found.select(
                "column", "text", "stated", "is_late", "rows"
            ).rows()
        ]
        identified = identify(spellings, self.name, self._reading.code_system, expected)
        codes = pl.DataFrame(identified, schema={"code_system": pl.String, "code": pl.String}, orient="row")
        unit = measurements.units(found["spelled_unit"], self._where("unit")) if self.has("unit") else pl.lit("")
        return found.select(self._keys).hstack(codes).with_columns(unit=unit)

    @cached_property
    def is_dated(self) -> bool:
        return self._spellings["is_late"].is_not_null().any()

    @property
    def has_codes(self) -> bool:
        return self._spellings["text"].is_not_null().any()

    def check_dates(self) -> None:
        """Reading a dated file as undated would let the future in, so a column that looks like a date is raised."""
        if self.columns.is_dated_by_admission():
            log.warning(
                "%s dates its codes by admission. A stay's diagnoses are known only at discharge, so one that spans "
                "the index date leaks them. Give the discharge date with --date-column.", self.name,
            )  # fmt: skip
        unused = [name for name in self.header if name not in self.columns.used()]
        likely = [name for name in unused if re.search(r"date|time|(^|[\W_])(dt|dos|day)($|[\W_])", name.lower())]
        if likely and not self.has("date") and self._reading.date_column != NONE:
            raise InputError(
                f"{self.name} has no known date column, but '{likely[0]}' looks like one. Give --date-column "
                f"'{likely[0]}', or --date-column {NONE} to read each history as an undated set."
            )

    @cached_property
    def _tests(self) -> list[tuple[pl.Expr, str]]:
        """Why a row may be unusable. A test that the distinct values rule out is not run."""
        people, spellings, tests = self._raw_people, self._spellings, []

        def among(column: pl.Expr, spelled: pl.Series) -> pl.Expr:
            return column.is_in(spelled.drop_nulls().unique().implode()).fill_null(True)

        blanks = spellings.filter(pl.col("text").is_null())["spelling"]
        no_code = pl.all_horizontal(among(pl.col(column.name).cast(pl.String), blanks) for column in self.columns.codes)
        if len(headers := people.filter("is_header")["spelled_id"]):
            tests.append((self._column("patient_id").is_in(headers.implode()), flow.HEADER))
        if len(nameless := people.filter(pl.col("patient_id").is_null())["spelled_id"]):
            no_id = among(self._column("patient_id"), nameless)
            tests += [(no_id & no_code, flow.EMPTY), (no_id, flow.NO_ID)]
        if self.has("status"):
            status = self._column("status").cast(pl.String).str.strip_chars().str.to_lowercase()
            unwanted = [value.lower() for value in self._reading.drop_status]
            tests.append((status.str.replace(r"\.0+$", "").is_in(unwanted), flow.STATUS))
        if len(blanks):
            tests.append((no_code, flow.NO_CODE))
        if self.is_dated and spellings["is_late"].has_nulls():
            tests.append((pl.col("__date").is_null(), flow.BAD_DATE))
        return tests

    def account(self, ledger: flow.Flow, file: int) -> None:
        ledger.counts["rows"] += int(self._raw_people["rows"].sum())
        if self._tests:
            lost = self._rows.select(file=pl.lit(file), row=ROW, reason=flow.first_reason(*self._tests))
            ledger.lose(lost.drop_nulls("reason"), self.is_large)

    def entries(self, file: int, patients: pl.DataFrame, codes: pl.DataFrame) -> pl.LazyFrame:
        """The usable entries as numbers: `patient` and `shard` from `patients`, and `code_id` from `codes`."""
        ids = self.people.select("spelled_id", "patient_id").unique().join(patients, on="patient_id").drop("patient_id")
        rows = self._rows.filter(flow.first_reason(*self._tests).is_null()) if self._tests else self._rows
        carried = {"spelled_id": self._column("patient_id"), "row": pl.col(ROW), "date": pl.col("__date")}
        details = self._details()
        carried |= details
        long = self._long(rows, *(c.alias(name) for name, c in carried.items()), pl.col("__index").alias("index_date"))
        # Most files need only the spelling to place a code, and one key joins much faster than four.
        keys = ["spelling"] if codes.n_unique(["spelling", "code_id"]) == codes["spelling"].n_unique() else self._keys
        coded = long.join(codes.select(*keys, "code_id").unique().lazy(), on=keys, nulls_equal=True)
        return coded.join(ids.lazy(), on="spelled_id").select(
            "shard",
            "patient",
            "index_date",
            "date",
            "code_id",
            pl.col("row").cast(pl.UInt32),
            *details,
            file=pl.lit(file, pl.UInt32),
        )
