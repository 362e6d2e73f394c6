"""Tables written for other programs. In a CSV, users' text stays text in a spreadsheet or a terminal."""

import gzip
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.files import replacing
from ehr_rationale.overwriting import files_named_in, refuse_overwriting

SUFFIXES = (".parquet", ".csv", ".csv.gz")
# What a terminal would obey, or what reorders the text around it. The spelling is JSON's, so that lists stay valid.
_CONTROLS = (*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {chr(number): f"\\u{number:04x}" for number in _CONTROLS if chr(number) not in "\t\n\r"}


def check_output(
    path: Path,
    inputs: Iterable[object] = (),
    suffixes: tuple[str, ...] = SUFFIXES,
    options: Mapping[str, Any] | None = None,
) -> None:
    """For every --out and side file, before any work. `options` may name further inputs. A folder has no `suffixes`."""
    if suffixes and not path.name.lower().endswith(suffixes):
        raise InputError(f"Cannot tell how to write {path}. Give --out a name ending in {' or '.join(suffixes)}.")
    refuse_overwriting(path, [*inputs, *files_named_in(options or {})])


def _as_text(text: pl.Expr) -> pl.Expr:
    """Control characters are spelled out, and a would-be formula gets a leading apostrophe, which readers here undo."""
    text = text.str.replace_many(_ESCAPES)
    is_formula = text.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~text.str.contains(r"^-\d+$")
    return pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)


def _for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists become JSON. Headings may be users' text too."""
    nested = [name for name, kind in frame.schema.items() if kind.is_nested()]
    as_json = (pl.struct(v=name).struct.json_encode().str.slice(5).str.strip_suffix("}").alias(name) for name in nested)
    frame = frame.with_columns(as_json).cast({pl.selectors.categorical() | pl.selectors.enum(): pl.String})
    frame = frame.with_columns(_as_text(pl.col(pl.String)))
    headings = pl.select(_as_text(pl.lit(pl.Series(frame.columns)))).to_series()
    return frame.rename(dict(zip(frame.columns, headings, strict=True)))


def write_frames(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """One file from many frames, with one of them in memory at a time."""
    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            _write_parquet(frames, draft)
            return
        with gzip.open(draft, "wb") if path.suffix.lower() == ".gz" else draft.open("wb") as file:
            for number, frame in enumerate(frames):
                text = io.BytesIO()
                _for_spreadsheets(frame).write_csv(text, include_header=number == 0)
                file.write(text.getbuffer())


def _write_parquet(frames: Iterable[pl.DataFrame], draft: Path) -> None:
    import pyarrow.parquet as pq

    tables = (frame.to_arrow() for frame in frames)
    first = next(tables)
    # Statistics cost a third of the writing, and readers look up only patients.
    with pq.ParquetWriter(draft, first.schema, write_statistics=["patient_id"]) as writer:
        writer.write_table(first)
        del first
        for table in tables:
            writer.write_table(table)


def write_workbook(frame: pl.DataFrame, path: Path, notes: Sequence[str]) -> None:
    """One sheet to sort, filter and print. Floats are shown as percentages. The `notes` go on a second sheet."""
    from xlsxwriter import Workbook

    # The library would take text that starts with <r> for its own markup.
    frame = frame.with_columns(pl.col(pl.String).str.replace_many(_ESCAPES).str.replace("^<r>", " <r>"))
    kinds = {pl.Float64: "[<0.0995]0.0%;0%", pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm", pl.String: "@"}
    # In memory, or its parts would wait in the system's temporary folder.
    with replacing(path) as draft, Workbook(draft, {"in_memory": True}) as book:
        sheet, about = book.add_worksheet("List"), book.add_worksheet("About")
        for place, column in enumerate(frame):
            style = {"num_format": kinds.get(column.dtype.base_type(), "0"), "text_wrap": True, "valign": "top"}
            longest = max((len(str(cell)) for cell in column), default=0)
            sheet.set_column(place, place, min(max(longest, len(column.name) + 2) + 2, 45), book.add_format(style))
            sheet.write_string(0, place, column.name, book.add_format({"bold": True, "bottom": 1}))
            # `write` would take some text for a formula or a link.
            write = sheet.write_string if column.dtype == pl.String else sheet.write
            for row, cell in enumerate(column, 1):
                if cell is not None:
                    write(row, place, cell)
        sheet.autofilter(0, 0, len(frame), frame.width - 1)
        sheet.freeze_panes(1, 2)
        sheet.repeat_rows(0)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        for row, note in enumerate(notes):
            about.write_string(row, 0, note)
