"""CSV and its kin. Every field is read as text, so that `0389` and `007` keep their zeros."""

import codecs
import csv
import io
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.plan.names import is_header
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.faults import STRAY_QUOTE, naming
from ehr_rationale.reading.sources.files import File
from ehr_rationale.settings.reading import Reading

SEPARATORS = ",\t;|"
TITLE_ROWS = 50
SAMPLE_CHARACTERS = 1 << 20
MAX_ROWS_EXAMINED = 10_000


def _codec(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except LookupError as error:
        raise InputError(f"There is no encoding '{encoding}'. Give --encoding a name such as cp1252.") from error


def decoded(file: File, encoding: str) -> IO[str]:
    codec = _codec(encoding)
    return io.TextIOWrapper(file.open(), encoding=codec, newline="")


def _as_utf8(file: File, encoding: str, scratch: Scratch) -> Path | bytes:
    if _codec(encoding) == "utf-8":
        return file.content(scratch)
    copy = scratch.path(".csv")
    with decoded(file, encoding) as source:
        if copy is None:
            return source.read().encode()
        with copy.open("w", encoding="utf-8", newline="") as target:
            shutil.copyfileobj(source, target)
    return copy


def _find_header(lines: list[str], reading: Reading) -> tuple[int, str]:
    """The line that names a patient id, or else the first that is not blank, and its separator."""
    options = [
        (row, mark, next(csv.reader([line[: csv.field_size_limit()]], delimiter=mark), []))
        for row, line in enumerate(lines[:TITLE_ROWS])
        for mark in reading.separator or SEPARATORS
    ]
    if named := [option for option in options if is_header(option[2], reading.id_column)]:
        # A title such as "Patient: all" can hold a known name too, but the header has more beside it.
        row, mark, _ = min(named, key=lambda option: (-sum(map(bool, option[2])), option[0], -len(option[2])))
    else:
        filled = [option for option in options if "".join(option[2]).strip()] or options
        row, mark, _ = min(filled, key=lambda option: (option[0], -len(option[2])))
    return row, mark


def _is_alike(fields: list[str], cells: list[str | None]) -> bool:
    """Whether text has digits in the same places as a row's cells, wherever both are filled."""
    pairs = [(field, cell) for field, cell in zip(fields, cells, strict=False) if field.strip() and cell]
    return bool(pairs) and all(any(map(str.isdigit, field)) == any(map(str.isdigit, cell)) for field, cell in pairs)


@dataclass(frozen=True)
class Delimited:
    name: str
    content: Path | bytes
    separator: str
    newline: str
    title_rows: int
    quote: str | None

    @classmethod
    def of(cls, file: File, reading: Reading, scratch: Scratch) -> "Delimited | None":
        """None for a file with nothing in it."""
        with decoded(file, reading.encoding) as text:
            top = text.read(SAMPLE_CHARACTERS).removeprefix("\ufeff")
        if not top.strip():
            return None
        if "\0" in top.partition("\n")[0]:
            raise UnicodeError  # no column's name has one, but UTF-16 without its mark is valid UTF-8
        newline = "\n" if "\n" in top or "\r" not in top else "\r"
        title_rows, separator = _find_header([line.strip("\r") for line in top.split(newline, TITLE_ROWS)], reading)
        content = _as_utf8(file, reading.encoding, scratch)
        return cls(file.name, content, separator, newline, title_rows, None if reading.no_quotes else '"')

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    def scan(self, quoted: bool = True) -> pl.LazyFrame:
        return pl.scan_csv(
            self.content,
            separator=self.separator,
            eol_char=self.newline,
            skip_lines=self.title_rows,
            quote_char=self.quote if quoted else None,
            infer_schema=False,
            glob=False,
        )

    def _rows_of_several_lines(self) -> pl.DataFrame:
        rows, lines = (self.scan(quoted).select(pl.len()).collect().item() for quoted in (True, False))
        if rows == lines:
            return pl.DataFrame()
        is_broken = pl.any_horizontal(pl.col(pl.String).str.contains(self.newline, literal=True))
        numbered = self.scan().with_row_index("__row", self.title_rows + 2)
        return numbered.filter(is_broken).head(MAX_ROWS_EXAMINED).collect(engine="streaming")

    def verify(self) -> None:
        """Report rows that a stray quote has made part of one value, and let a note of several lines be."""
        with naming(self.name):
            broken = self._rows_of_several_lines()
        doubtful = []
        for row, *cells in broken.iter_rows():
            for place, cell in enumerate(cells):
                if not cell or self.newline not in cell or cell.count(self.separator) < max(1, len(cells) - 1):
                    continue
                # A swallowed row starts as the row before it did.
                own, following, *_ = (line.split(self.separator) for line in cell.split(self.newline, 2))
                if len(own) == len(cells) - place and _is_alike(following, [*cells[:place], *own]):
                    raise InputError(f"Cannot read row {row} of {self.name}: {STRAY_QUOTE}.")
                if len(own) == len(cells) - place and len(following) > place:
                    doubtful.append(row)
        if doubtful:
            log.warning(
                "Row %s of %s has a quoted value of several lines, which could be rows swallowed by a stray quote.",
                doubtful[0], self.name,
            )  # fmt: skip
