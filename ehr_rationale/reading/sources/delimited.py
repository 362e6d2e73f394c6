"""CSV and its kin. Every field is read as text, so that `0389` and `007` keep their zeros."""

import codecs
import csv
import io
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.plan.names import is_header
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.faults import STRAY_QUOTE, naming
from ehr_rationale.reading.sources.files import File
from ehr_rationale.settings.reading import Reading

SEPARATORS = ",\t;|"
TITLE_ROWS = 50
SAMPLE_CHARACTERS = 1 << 20
MAX_ROWS_EXAMINED = 10_000
MAX_ROW_CHARACTERS = 32_000_000
_BLOCK, _FIRST_BLOCKS = 100_000, 10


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


def _fields(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator), [])


def _find_header(lines: list[str], reading: Reading) -> tuple[int, str]:
    """The line that names a patient id, or else the first that is not blank, and its separator."""
    options = [
        (row, mark, _fields(line, mark)) for row, line in enumerate(lines) for mark in reading.separator or SEPARATORS
    ]
    if named := [option for option in options if is_header(option[2], reading.id_column)]:
        # A title such as "Patient: all" can hold a known name too, but the header has more beside it.
        row, mark, _ = min(named, key=lambda option: (-sum(map(bool, option[2])), option[0], -len(option[2])))
    else:
        filled = [option for option in options if "".join(option[2]).strip()] or options
        row, mark, _ = min(filled, key=lambda option: (option[0], -len(option[2])))
    return row, mark


def _are_closed(lines: list[str], separator: str) -> bool:
    header, *rows = (_fields(line, separator) for line in lines)
    rows = [row for row in rows if row]
    return bool(rows) and all(row[len(header) :] == [""] for row in rows)


def _is_alike(fields: list[str], cells: list[str | None]) -> bool:
    """Whether text has digits in most of the places where a row's cells do, going by those that both fill."""
    pairs = [(field, cell) for field, cell in zip(fields, cells, strict=False) if field.strip() and cell]
    alike = sum(any(map(str.isdigit, field)) == any(map(str.isdigit, cell)) for field, cell in pairs)
    return alike > len(pairs) / 2


def _quotes(file: File, encoding: str, newline: str, title_rows: int, quote: str | None) -> Iterator[int]:
    """The quotes so far, after each block in which a row ends. A huge row is refused before Polars has to hold it."""
    row_end = re.compile(f'(?:[^"{newline}]++|"[^"]*+")*+{newline}' if quote else f"[^{newline}]*+{newline}")
    quotes = unended = 0
    with decoded(file, encoding) as text:
        block = text.read(SAMPLE_CHARACTERS).split(newline, title_rows)[-1]
        while block:
            unended = 0 if row_end.match('"' * (quotes % 2) + block) else unended + len(block)
            if unended > MAX_ROW_CHARACTERS:
                cause = f"Perhaps {STRAY_QUOTE}" if quotes % 2 else "Export it again without the column that is so long"
                raise InputError(
                    f"{file.name} has a row longer than the limit of {MAX_ROW_CHARACTERS:,} characters. {cause}."
                )
            quotes += block.count(quote) if quote else 0
            if not unended:
                yield quotes
            block = text.read(_BLOCK)
    yield quotes


@dataclass(frozen=True)
class Delimited:
    file: File
    encoding: str
    content: Path | bytes
    separator: str
    newline: str
    title_rows: int
    quote: str | None
    has_closed_rows: bool  # each ends with a separator that the header lacks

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
        lines = [line.strip("\r") for line in top.split(newline, TITLE_ROWS)[:TITLE_ROWS]]
        title_rows, separator = _find_header(lines, reading)
        quote = None if reading.no_quotes else '"'
        # A plan reads only the first rows. The rest wait for `verify`.
        list(islice(_quotes(file, reading.encoding, newline, title_rows, quote), _FIRST_BLOCKS))
        content = _as_utf8(file, reading.encoding, scratch)
        are_closed = _are_closed(lines[title_rows:], separator)
        return cls(file, reading.encoding, content, separator, newline, title_rows, quote, are_closed)

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    def scan(self, quoted: bool = True) -> pl.LazyFrame:
        scan = partial(
            pl.scan_csv,
            self.content,
            separator=self.separator,
            eol_char=self.newline,
            quote_char=self.quote if quoted else None,
            infer_schema=False,
            glob=False,
        )
        rows = scan(skip_lines=self.title_rows, truncate_ragged_lines=self.has_closed_rows)
        if not self.has_closed_rows:
            return rows
        schema = rows.collect_schema() | {"__end": pl.String()}
        return scan(skip_lines=self.title_rows + 1, has_header=False, schema=schema).drop("__end")

    def _rows_of_several_lines(self) -> pl.DataFrame:
        rows, lines = (self.scan(quoted).select(pl.len()).collect().item() for quoted in (True, False))
        if rows == lines:
            return pl.DataFrame()
        is_broken = pl.any_horizontal(pl.col(pl.String).str.contains(self.newline, literal=True))
        numbered = self.scan().with_row_index("__row", self.title_rows + 2)
        return numbered.filter(is_broken).head(MAX_ROWS_EXAMINED).collect(engine="streaming")

    def verify(self) -> None:
        """Refuse rows that a stray quote has made part of one value, and let a note of several lines be."""
        with naming(self.file.name):
            if not max(_quotes(self.file, self.encoding, self.newline, self.title_rows, self.quote)):
                return
            broken = self._rows_of_several_lines()
        for row, *cells in broken.iter_rows():
            for place, cell in enumerate(cells):
                if not cell or self.newline not in cell or cell.count(self.separator) < max(1, len(cells) - 1):
                    continue
                # The first line ends its own row, and a swallowed row looks like that one, but for the quoted value.
                own, following, *_ = (line.split(self.separator) for line in cell.split(self.newline, 2))
                is_shaped = len(own) == len(cells) - place and len(following) > place
                if is_shaped and _is_alike(following, [*cells[:place], None, *own[1:]]):
                    raise InputError(f"Cannot read row {row} of {self.file.name}: {STRAY_QUOTE}.")
