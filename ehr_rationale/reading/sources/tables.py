"""Files and a database's tables to lazy tables."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, cast

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.plan.names import Header, is_header
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.addresses import Server
from ehr_rationale.reading.sources.delimited import TITLE_ROWS, Delimited, decoded
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.files import ARROW, EXCEL, PARQUET, STATISTICAL, File, files_at, suffix_of
from ehr_rationale.reading.sources.frames import Input, Inputs, listed, native
from ehr_rationale.schema import MAX_COLUMNS
from ehr_rationale.settings.reading import Reading

__all__ = ["ROW", "Input", "Inputs", "Table", "files_of", "listed", "naming", "open_table", "open_text", "suffix_of"]

LARGE_FILE_BYTES = 20 << 20
ROW = "__row"
# pyreadstat's reader, and how a bare number counts days. Stata's count from 1960, as SAS's do.
_STATISTICAL = {
    ".sas7bdat": ("read_sas7bdat", "sas"),
    ".xpt": ("read_xport", "sas"),
    ".dta": ("read_dta", "sas"),
    ".sav": ("read_sav", None),
    ".zsav": ("read_sav", None),
}


@dataclass(frozen=True)
class Table:
    name: str
    frame: pl.LazyFrame  # with ROW, the row's number as an editor or spreadsheet shows it
    is_parsed: bool = True  # false where every read would parse text, or fetch rows, again
    is_large: bool = False
    date_format: str | None = None  # what the file type itself says about numeric dates
    separator: str | None = None  # of a text file
    checks: tuple[Callable[[], None], ...] = ()  # of the whole file, so they wait until it is read

    @cached_property
    def header(self) -> list[str]:
        return [name for name in self.frame.collect_schema() if name != ROW]

    @cached_property
    def names(self) -> Header:
        return Header(self.header, self.name)

    @cached_property
    def is_empty(self) -> bool:
        with naming(self.name):
            if self.header and len(self.frame.head(1).collect(engine="streaming")):
                return False
        self.verify()  # a stray quote in the first row hides them all
        return True

    def verify(self) -> None:
        for check in self.checks:
            check()

    def held(self, columns: Iterable[str], scratch: Scratch) -> pl.LazyFrame:
        """These columns and ROW, ready to be read many times."""
        used = pl.selectors.by_name(ROW, *columns)
        if self.is_parsed:
            return self.frame.select(used)
        # Polars checks the number of fields in a row of text only when every column is read.
        others = {"__filled": pl.any_horizontal(pl.exclude(ROW).is_not_null())} if self.separator else {}
        with naming(self.name):
            return scratch.hold(self.frame.select(used, **others), self.is_large)

    def column(self, name: str) -> str | None:
        """The file's own spelling of a column's name."""
        return self.names.find(name)


def files_of(inputs: Inputs | None) -> list[File]:
    sources = listed(inputs)
    files = []
    for number, source in enumerate(sources, 1):
        if isinstance(source, str | Path):
            files += files_at(Path(source))
        elif isinstance(source, Server):
            files += files_at(source)
        else:
            name = "the table" if len(sources) == 1 else f"table {number}"
            files.append(File(Path(name), frame=cast(pl.DataFrame, source).lazy(), is_named=True))
    # A file that is both named and found in a folder is read once, as a named one.
    chosen = {file.path.absolute(): file for file in sorted(files, key=lambda file: file.is_named)}
    return [file for file in files if chosen[file.path.absolute()] is file]


def open_text(path: Path, encoding: str) -> IO[str]:
    return decoded(File(path), encoding)


def open_table(source: Input | File, reading: Reading, scratch: Scratch) -> Table:
    """A file found in a folder may have nothing in it, and then has no columns."""
    file, *others = [source] if isinstance(source, File) else files_of(native(source))
    if others:
        raise InputError(f"{source} holds {len(others) + 1} tables, where one is needed. Name it.")
    with naming(file.name):
        table = _joined(file, reading, scratch) if file.parts else _opened(file, reading, scratch)
        if len(table.header) > MAX_COLUMNS:
            raise InputError(f"{file.name} has {len(table.header):,} columns; the limit is {MAX_COLUMNS:,}. Drop some.")
    if not table.header and file.is_named:
        raise InputError(f"{file.name} is empty. It needs a header row and one row for each claim or patient.")
    if file.frame is not None or file.relation or file.parts or not table.header:
        return table
    keys = {key: pl.lit(value, pl.String) for key, value in file.keys.items() if not table.column(key)}
    return replace(table, frame=table.frame.with_columns(**keys)) if keys else table


def _opened(file: File, reading: Reading, scratch: Scratch) -> Table:
    if file.frame is not None:
        return Table(file.name, file.frame.with_row_index(ROW, 1))
    if file.relation:
        return Table(file.name, file.relation.scan(ROW), is_parsed=False, is_large=True)
    with file.open() as stream:
        if not stream.read(1):
            return Table(file.name, pl.LazyFrame())
    if file.suffix in PARQUET:
        return Table(file.name, _parquet(file.content(scratch)).with_row_index(ROW, 1))
    if file.suffix in ARROW:
        frame = pl.scan_ipc(file.content(scratch), glob=False, hive_partitioning=False)
        return Table(file.name, frame.with_row_index(ROW, 1))
    try:
        if file.suffix in EXCEL:
            return _excel(file.name, file.content(scratch), reading)
        if file.suffix in STATISTICAL:
            return _statistical(file, file.content(scratch))
    except ModuleNotFoundError as error:
        extra = "excel" if file.suffix in EXCEL else "sas"
        raise InputError(f"Reading {file.name} needs the '{extra}' extra: pip install '.[{extra}]'.") from error
    if (text := Delimited.of(file, reading, scratch)) is None:
        return Table(file.name, pl.LazyFrame())
    frame = text.scan().with_row_index(ROW, text.title_rows + 2)
    is_large = text.size > LARGE_FILE_BYTES
    return Table(file.name, frame, is_parsed=False, is_large=is_large, separator=text.separator, checks=(text.verify,))


def _parquet(content: Path | bytes) -> pl.LazyFrame:
    """Times are read in microseconds. In nanoseconds, as Spark's are by default, 9999-12-31 would become 2262."""
    scan = partial(pl.scan_parquet, content, glob=False, hive_partitioning=False)
    schema = scan().collect_schema()
    for name, kind in schema.items():
        if isinstance(kind, pl.Datetime) and kind.time_unit == "ns":
            schema[name] = pl.Datetime("us", kind.time_zone)
    return scan(schema=schema, cast_options=pl.ScanCastOptions(datetime_cast="nanosecond-downcast"))


def _joined(file: File, reading: Reading, scratch: Scratch) -> Table:
    """The parts of one table, with their rows numbered on from part to part."""
    opened = [open_table(part, reading, scratch) for part in file.parts]
    parts = [part for part in opened if not part.is_empty] or opened[:1]
    widest = max(parts, key=lambda part: len(part.header))
    for part in parts:
        if extra := set(part.header) - set(widest.header):
            raise InputError(
                f"{part.name} has the column '{min(extra)}', which {widest.name} lacks, so they are not parts of one "
                "table. Give each with its own --cohort."
            )
    frame = pl.concat([part.frame.drop(ROW, strict=False) for part in parts], how="diagonal_relaxed")
    return replace(
        widest,
        name=file.name,
        frame=frame.with_row_index(ROW, 1),
        is_large=widest.is_large or len(parts) > 1,
        checks=tuple(check for part in parts for check in part.checks),
    )


def _excel(name: str, content: Path | bytes, reading: Reading) -> Table:
    import fastexcel

    try:
        book = fastexcel.read_excel(content)
        headers: dict[str, int] = {}
        for sheet in [reading.sheet] if reading.sheet else book.sheet_names:
            top = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=TITLE_ROWS, dtypes="string").to_polars()
            lines = enumerate(top.fill_null("").iter_rows())
            rows = [row for row, cells in lines if is_header(cells, reading.id_column)]
            headers |= {sheet: rows[0]} if rows else {}
        if not headers and len(book.sheet_names) == 1:
            headers = {book.sheet_names[0]: 0}
        if len(headers) != 1:
            raise InputError(
                f"{len(headers)} of the sheets in {name} ({', '.join(book.sheet_names)}) have a patient id column. "
                "Name the sheet with --sheet, and the column with --id-column."
            )
        ((sheet, row),) = headers.items()
        frame = book.load_sheet(sheet, header_row=row, schema_sample_rows=None).to_polars()
    except fastexcel.FastExcelError as error:
        raise InputError(f"Cannot read {name}: {str(error).splitlines()[0]}. Save it again as .xlsx.") from error
    return Table(name, frame.lazy().with_row_index(ROW, row + 2), date_format="excel")


def _labelled(column: pl.Series, labels: dict[Any, str]) -> pl.Series:
    """Stata and SPSS number categories from 1, and then the label is the value. A 0 or 1, or a code, is its own."""
    if not column.dtype.is_numeric() or 0 in labels or 1 not in labels or not set(column.drop_nulls()) <= set(labels):
        return column
    return pl.Series(column.name, [labels.get(value) for value in column], pl.String)


def _statistical(file: File, content: Path | bytes) -> Table:
    import pyreadstat

    reader, date_format = _STATISTICAL[file.suffix]
    source = io.BytesIO(content) if isinstance(content, bytes) else str(content)
    try:
        frame, about = getattr(pyreadstat, reader)(source, output_format="polars")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"Cannot read {file.name}: {error}. Export it from SAS, Stata or SPSS again.") from error
    frame = frame.with_columns(_labelled(frame[name], labels) for name, labels in about.variable_value_labels.items())
    return Table(file.name, frame.lazy().with_row_index(ROW, 1), date_format=date_format)
