"""CSV and its kin. Every field is read as text, so that `0389` and `007` keep their zeros."""

import codecs
import csv
import io
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.faults import STRAY_QUOTE, naming
from ehr_rationale.reading.files import File
from ehr_rationale.reading.names import is_header
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.settings.reading import Reading

SEPARATORS = ",\t;|"
TITLE_ROWS = 50
SAMPLE_CHARACTERS = 1 << 20
MAX_CELLS_EXAMINED = 10_000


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


def _shape(text: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", text.strip('" ')))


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

    def verify(self) -> None:
        """Report rows that a stray quote has made part of one value. Only a file with fewer rows than lines has any."""
        with naming(self.name):
            rows, lines = (self.scan(quoted).select(pl.len()).collect().item() for quoted in (True, False))
            if rows == lines:
                return
            breaks = pl.all().str.contains(self.newline, literal=True)
            numbered = (
                self.scan()
                .with_columns(__broken=pl.any_horizontal(breaks))
                .with_row_index("__row", self.title_rows + 2)
            )
            broken = numbered.filter("__broken").drop("__broken").head(MAX_CELLS_EXAMINED).collect(engine="streaming")
        doubtful = []
        for row, *cells in broken.iter_rows():
            for cell in cells:
                if not cell or self.newline not in cell or cell.count(self.separator) < max(1, len(cells) - 1):
                    continue
                # A swallowed row starts as the row before it did.
                opening = cell.split(self.newline)[1].split(self.separator)[0]
                if _shape(opening) == _shape(cells[0] or "").partition(self.separator)[0]:
                    raise InputError(f"Cannot read row {row} of {self.name}: {STRAY_QUOTE}.")
                doubtful += [row] if cell.count(self.separator) == cell.count(self.newline) * (len(cells) - 1) else []
        if doubtful:
            log.warning(
                "Row %s of %s has a quoted value of several lines, which could be rows swallowed by a stray quote.",
                doubtful[0],
                self.name,
            )
