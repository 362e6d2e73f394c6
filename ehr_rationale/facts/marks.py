"""Marks: the codes that a clinician says should matter, for some patients or for everyone."""

import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.cells import values
from ehr_rationale.reading.cells.dates import DateReader
from ehr_rationale.reading.plan.columns import Columns
from ehr_rationale.reading.plan.guessing import guess, has_header
from ehr_rationale.reading.plan.stated import Use
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import ROW, Input, Table, naming, open_table, open_text
from ehr_rationale.settings.reading import Reading
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import UNKNOWN
from ehr_rationale.vocab.code_lists import matching
from ehr_rationale.vocab.systems import bare


@dataclass(frozen=True)
class Marks:
    for_everyone: list[int] | None = None  # code ids
    by_patient: pl.DataFrame | None = None  # example, code_id and date; a null date stands for every date

    def applied(self, events: pl.DataFrame) -> pl.DataFrame:
        """Adds `mark`: 1 or 0, or UNKNOWN for patients whom nobody marked."""
        if self.by_patient is None:
            return events.with_columns(mark=pl.col("code_id").is_in(self.for_everyone or []).cast(pl.Int8))
        found = events.with_row_index().join(self.by_patient, on=["example", "code_id"], suffix="_marked")
        hits = found.filter(pl.col("date_marked").is_null() | (pl.col("date_marked") == pl.col("date")).fill_null(True))
        is_hit = pl.int_range(pl.len(), dtype=pl.UInt32).is_in(hits["index"].implode())
        is_marked = pl.col("example").is_in(self.by_patient["example"].unique().implode())
        return events.with_columns(mark=pl.when(is_marked).then(is_hit.cast(pl.Int8)).otherwise(UNKNOWN).cast(pl.Int8))


def _bare(codes: pl.Series) -> pl.Series:
    distinct = codes.drop_nulls().unique()
    return codes.replace_strict(distinct, [bare(code) for code in distinct], default=None, return_dtype=pl.String)


def read_marks(source: Input, cohort: Cohort, reading: Reading) -> Marks:
    table = open_table(source, reading, Scratch())
    # A list as people type it has no header, and its lines would not parse as rows.
    columns = guess(table, reading, Use.CLAIMS).columns if has_header(table, reading) else Columns({})
    with naming(table.name):
        if "patient_id" in columns.roles and columns.codes:
            return _by_patient(table, columns, cohort, reading)
        if "patient_id" in columns.roles:
            raise InputError(
                f"{table.name} has no code column. Marks need patient_id and code, or are a list of codes."
            )
        return _for_everyone(table, columns, cohort, reading)


def _listed(line: str, number: int, file: str) -> list[str]:
    """The codes that open a line. A description may follow, and the 2 in "type 2" is not a prefix."""
    words = re.findall(r"\w[\w.:*%-]*", line.partition("#")[0])
    is_code = [any(map(str.isdigit, word)) for word in words]
    if any(is_code) and not is_code[0]:
        log.warning("Line %s of %s does not start with a code, and is not read.", number, file)
    return [word.rstrip(":") for word in words[: [*is_code, False].index(False)]]


def _for_everyone(table: Table, columns: Columns, cohort: Cohort, reading: Reading) -> Marks:
    if columns.codes or table.is_parsed:
        name = columns.codes[0].name if columns.codes else table.header[0]
        patterns = values.code_text(table.frame.select(name).collect().to_series(), table.name).drop_nulls().to_list()
    else:
        with open_text(Path(table.name), reading.encoding) as file:
            patterns = [code for number, line in enumerate(file, 1) for code in _listed(line, number, table.name)]
    unmatched = [pattern for pattern in patterns if not matching(cohort.codes, [pattern], cohort.terminology).any()]
    if len(unmatched) == len(patterns):
        raise InputError(f"No code in {table.name} is in the cohort. List one code or code prefix on each line.")
    if unmatched:
        log.warning("%s: no patient's history has the marked %s.", table.name, ", ".join(unmatched))
    return Marks(
        for_everyone=cohort.codes.filter(matching(cohort.codes, patterns, cohort.terminology))["code_id"].to_list()
    )


def _by_patient(table: Table, columns: Columns, cohort: Cohort, reading: Reading) -> Marks:
    raw, roles = table.frame.collect(), columns.roles
    spelled = raw[roles["date"]] if "date" in roles else pl.Series([None] * len(raw), dtype=pl.Date)
    dates = DateReader([spelled], table.name, reading.date_format, table.date_format)(spelled)
    ids = values.patient_ids(raw[roles["patient_id"]], table.name)
    marks = pl.concat(
        pl.DataFrame(
            {"row": raw[ROW], "patient_id": ids, "date": dates, "code": values.code_text(raw[column.name], table.name)}
        )
        for column in columns.codes
    ).drop_nulls("patient_id")
    codes = cohort.codes.select("code_id", bare=_bare(cohort.codes["code"]))
    placed = marks.with_columns(bare=_bare(marks["code"])).join(
        cohort.examples.select("patient_id", "example"), on="patient_id"
    )
    placed = placed.join(codes, on="bare", how="left")
    if placed.is_empty():
        raise InputError(f"No patient in {table.name} is in the cohort. Check that both spell their ids alike.")
    _report_absent(marks.drop_nulls("code"), placed, cohort, table.name)
    return Marks(by_patient=placed.select("example", "code_id", "date").unique())


def _report_absent(marks: pl.DataFrame, placed: pl.DataFrame, cohort: Cohort, file: str) -> None:
    same_day = pl.col("date").is_null() | (pl.col("date") == pl.col("date_right")).fill_null(True)
    present = [placed.join(part.events, on=["example", "code_id"]).filter(same_day) for part in cohort.parts()]
    absent = marks.join(pl.concat(present), on=["row", "code"], how="anti").sort("row")
    if len(absent):
        examples = "; ".join(f"row {row}: {code} for {who}" for row, who, _, code in absent.head(3).iter_rows())
        log.warning("%s: %s marked codes are not in the patient's history (%s).", file, f"{len(absent):,}", examples)
