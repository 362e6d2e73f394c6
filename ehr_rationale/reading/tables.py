"""Files to lazy tables. Delimited text is read as text, so that `0389` and `007` keep their zeros."""

import csv
import gzip
import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol, cast, runtime_checkable

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.columns import is_header
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.schema import MAX_COLUMNS
from ehr_rationale.settings.reading import Reading


@runtime_checkable
class ArrowFrame(Protocol):
    """A pandas frame, an Arrow table, or anything else that speaks Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Input = str | Path | pl.DataFrame | pl.LazyFrame | ArrowFrame
Inputs = Input | Sequence[Input]

PARQUET, EXCEL, SAS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls"), (".sas7bdat", ".xpt")
READABLE = (*PARQUET, *EXCEL, *SAS, ".csv", ".tsv", ".txt", ".psv")
SEPARATORS = ",\t;|"
TITLE_ROWS = 50
SAMPLE_CHARACTERS = 1 << 20
LARGE_FILE_BYTES = 20 << 20
ROW = "__row"


@dataclass(frozen=True)
class Table:
    name: str
    frame: pl.LazyFrame  # with ROW, the row's number as an editor or spreadsheet shows it
    is_parsed: bool = True  # false where every read would parse text again
    is_large: bool = False
    date_format: str | None = None  # what the file type itself says about numeric dates

    @property
    def header(self) -> list[str]:
        return [name for name in self.frame.collect_schema() if name != ROW]


def _from_pandas(frame: Any) -> pl.DataFrame:
    """A named index is a column, and a column of mixed Python objects is text."""
    named = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    texts = {name: "string" for name, kind in frame.dtypes.items() if kind == "object"}
    return pl.from_pandas(frame.astype(texts).rename(columns=str))


def _native(source: Input) -> str | Path | pl.DataFrame | pl.LazyFrame:
    if isinstance(source, str | Path | pl.DataFrame | pl.LazyFrame):
        return source
    if isinstance(source, os.PathLike):
        return Path(source)
    if not isinstance(source, ArrowFrame):
        raise InputError(f"Cannot read a {type(source).__name__}. Give a path, or a Polars, pandas or Arrow frame.")
    try:
        return _from_pandas(source) if hasattr(source, "reset_index") else pl.DataFrame(source)
    except (ValueError, TypeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Cannot read the table: {str(error).splitlines()[0]}") from error


def listed(inputs: Inputs | None) -> list[Input]:
    """Paths and Polars frames, from one input or several of any kind."""
    if inputs is None:
        return []
    is_several = isinstance(inputs, Iterable) and not isinstance(inputs, str | ArrowFrame | dict)
    return [_native(source) for source in cast(Iterable[Input], inputs if is_several else [inputs])]


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def files_in(folder: Path) -> list[Path]:
    visible = (p for p in folder.rglob("*") if not any(part[0] in ".~" for part in p.relative_to(folder).parts))
    files = sorted(path for path in visible if path.is_file() and suffix_of(path) in READABLE)
    if not files:
        raise InputError(f"The folder {folder} holds no data file. Those read are {', '.join(READABLE)}, gzipped too.")
    return files


@contextmanager
def naming(file: str) -> Iterator[None]:
    """Turn a library's complaint about a file into one that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{file} is not in the expected encoding. Give --encoding, or save it as UTF-8.") from error
    except (pl.exceptions.PolarsError, OSError, EOFError, csv.Error) as error:
        cause = str(error).strip().splitlines()[0]
        if "more fields" in cause:
            cause = "a row has more fields than the header, often from a separator in an unquoted value"
        raise InputError(f"Cannot read {file}: {cause}. Check that the file is whole, or export it again.") from error


def open_table(source: Input, reading: Reading, scratch: Scratch) -> Table:
    source = _native(source)
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return _checked(Table("the table", source.lazy().with_row_index(ROW, 1)))
    path = Path(source)
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. It needs a header row and one row for each claim or patient.")
    suffix = suffix_of(path)
    with naming(str(path)):
        if suffix in PARQUET:
            return _checked(Table(str(path), pl.scan_parquet(path, glob=False).with_row_index(ROW, 1)))
        try:
            if suffix in EXCEL:
                return _checked(_excel(path, reading))
            if suffix in SAS:
                return _checked(_sas(path))
        except ModuleNotFoundError as error:
            extra = "sas" if suffix in SAS else "excel"
            raise InputError(f"Reading {path} needs the '{extra}' extra: pip install '.[{extra}]'.") from error
        return _checked(_delimited(path, reading, scratch))


def _checked(table: Table) -> Table:
    if len(table.header) > MAX_COLUMNS:
        raise InputError(f"{table.name} has {len(table.header):,} columns; the limit is {MAX_COLUMNS:,}. Drop some.")
    return table


def open_text(path: Path, encoding: str, errors: str = "strict") -> IO[str]:
    try:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        return opener(path, "rt", encoding=encoding, errors=errors, newline="")
    except LookupError as error:
        raise InputError(f"There is no encoding '{encoding}'. Give --encoding a name such as cp1252.") from error


def _find_header(lines: list[str], reading: Reading) -> tuple[int, str]:
    """The first line that names a patient id, or else the first that is not blank, and its separator."""
    separators = reading.separator or SEPARATORS
    parsed = [[next(csv.reader([line], delimiter=mark), []) for mark in separators] for line in lines[:TITLE_ROWS]]
    options = [
        (row, mark, fields) for row, line in enumerate(parsed) for mark, fields in zip(separators, line, strict=True)
    ]
    named = [option for option in options if is_header(option[2], reading)]
    candidates = named or [option for option in options if "".join(option[2]).strip()] or [(0, separators[0], [])]
    # A title such as "Patient: all" can hold a known name too, but the header has more beside it.
    row, mark, _ = min(candidates, key=lambda o: (-sum(map(bool, o[2])) if named else o[0], o[0], -len(o[2])))
    return row, mark


def _delimited(path: Path, reading: Reading, scratch: Scratch) -> Table:
    with open_text(path, reading.encoding, errors="replace") as file:
        sample = file.read(SAMPLE_CHARACTERS).removeprefix("\ufeff")
    if "\0" in sample:
        raise InputError(f"{path} is not UTF-8 text. If it is UTF-16 ('Unicode text'), give --encoding utf-16.")
    if not sample.strip():
        raise InputError(f"{path} is empty. It needs a header row and one row for each claim or patient.")
    newline = "\n" if "\n" in sample or "\r" not in sample else "\r"
    skipped, separator = _find_header([line.strip("\r") for line in sample.split(newline, TITLE_ROWS)], reading)
    frame = pl.scan_csv(
        path if reading.encoding == "utf-8" else _as_utf8(path, reading.encoding, scratch),
        separator=separator,
        eol_char=newline,
        skip_lines=skipped,
        infer_schema=False,
        encoding="utf8-lossy",  # a stray byte matters only in a column that is used, and is caught there
        glob=False,
    )
    large = path.stat().st_size > LARGE_FILE_BYTES
    return Table(str(path), frame.with_row_index(ROW, skipped + 2), is_parsed=False, is_large=large)


def _as_utf8(path: Path, encoding: str, scratch: Scratch) -> Path | IO[bytes]:
    copy = scratch.path(".csv")
    with open_text(path, encoding) as source:
        if copy is None:
            return io.BytesIO(source.read().encode())
        with copy.open("w", encoding="utf-8", newline="") as target:
            shutil.copyfileobj(source, target)
    return copy


def _excel(path: Path, reading: Reading) -> Table:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        headers: dict[str, int] = {}
        for sheet in [reading.sheet] if reading.sheet else book.sheet_names:
            top = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=TITLE_ROWS, dtypes="string").to_polars()
            rows = [row for row, cells in enumerate(top.iter_rows()) if is_header([c or "" for c in cells], reading)]
            headers |= {sheet: rows[0]} if rows else {}
        if len(headers) != 1:
            raise InputError(
                f"{len(headers)} of the sheets in {path} ({', '.join(book.sheet_names)}) have a patient id column. "
                "Name the sheet with --sheet, and the column with --id-column."
            )
        ((sheet, row),) = headers.items()
        frame = book.load_sheet(sheet, header_row=row, schema_sample_rows=None).to_polars()
    except fastexcel.FastExcelError as error:
        raise InputError(f"Cannot read {path}: {str(error).splitlines()[0]}. Save it again as .xlsx.") from error
    return Table(str(path), frame.lazy().with_row_index(ROW, row + 2), date_format="excel")


def _sas(path: Path) -> Table:
    import pyreadstat

    read = pyreadstat.read_xport if suffix_of(path) == ".xpt" else pyreadstat.read_sas7bdat
    try:
        frame, _ = read(str(path), output_format="polars")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"Cannot read {path}: {error}. Export it from SAS again.") from error
    return Table(str(path), frame.lazy().with_row_index(ROW, 1), date_format="sas")
