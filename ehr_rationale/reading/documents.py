"""Reading ERASER folders, and plain JSONL or CSV with text, label, and optional id, query, spans and split."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.metrics.rationales import Span
from ehr_rationale.reading.columns import simplified
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.tables import ROW, naming, open_table, open_text, suffix_of
from ehr_rationale.schema import MAX_DOCUMENT_WORDS, SPLITS
from ehr_rationale.settings import Settings

Row = tuple[str, dict[str, Any]]  # where it is, for messages, and its fields


@dataclass(frozen=True)
class Document:
    id: str
    where: str
    words: list[str]
    sources: list[tuple[str, int]]  # the id and length of each passage that the words come from
    query: str = ""
    label: str | None = None
    spans: list[Span] | None = None  # marked words; None where nobody marked this document
    split: str | None = None

    def __post_init__(self) -> None:
        if not 0 < len(self.words) <= MAX_DOCUMENT_WORDS:
            raise InputError(f"{self.where} has {len(self.words):,} words; a document has 1 to {MAX_DOCUMENT_WORDS:,}.")


def _json_rows(path: Path, encoding: str) -> Iterator[Row]:
    with naming(str(path)), open_text(path, "utf-8-sig" if encoding == "utf-8" else encoding) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            where = f"Row {number} of {path}"
            try:
                fields = dict(json.loads(line))
            except (ValueError, TypeError) as error:
                raise InputError(f"{where} is not a JSON object ({error}). Give one object on each line.") from error
            yield where, fields


def _span(where: str, start: Any, end: Any, length: int) -> Span:
    edges = [_text(edge) or "" for edge in (start, end)]
    if not all(edge.isdecimal() for edge in edges):
        raise InputError(f"{where} has the span {start} to {end}. Give two whole numbers, counting words from 0.")
    start, end = map(int, edges)
    if not start <= end <= length:
        raise InputError(
            f"{where} has the span {start} to {end}, which runs backwards or past the end of its document of "
            f"{length} words. Spans count words from 0, and the end is exclusive."
        )
    return start, end


def _text(value: Any) -> str | None:
    """A field as tidy text. A float column's 1.0 is 1."""
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return None if value is None else str(whole).strip() or None


def _eraser(folder: Path, encoding: str) -> Iterator[Document]:
    combined = folder / "docs.jsonl"
    listed = (
        {row.get("docid"): row.get("document") for _, row in _json_rows(combined, encoding)}
        if combined.exists()
        else {}
    )

    @cache
    def passage(name: str) -> list[str] | None:
        text, path = listed.get(name), folder / "docs" / name
        if text is None and path.resolve().is_relative_to((folder / "docs").resolve()) and path.is_file():
            with naming(str(path)):
                text = path.read_text(encoding=encoding)
        # ERASER splits on spaces and line ends only; any other blank is part of a word.
        return (
            None if text is None else [word for line in text.splitlines() for word in line.strip().split(" ") if word]
        )

    for split, path in ((split, folder / f"{split}.jsonl") for split in SPLITS):
        for where, row in _json_rows(path, encoding) if path.exists() else ():
            try:
                evidence = [item for group in row.get("evidences") or [] for item in group]
                names = row.get("docids") or sorted({item["docid"] for item in evidence}) or [row["annotation_id"]]
                words: list[str] = []
                spans, sources = [], []
                for name in dict.fromkeys([*names, *(item["docid"] for item in evidence)]):
                    if (own := passage(name)) is None:
                        raise InputError(f"{where} names the document '{name}', which is missing from {folder}/docs.")
                    marked = [
                        _span(where, e["start_token"], e["end_token"], len(own)) for e in evidence if e["docid"] == name
                    ]
                    spans += [(len(words) + start, len(words) + end) for start, end in marked]
                    sources.append((name, len(own)))
                    words += own
                label, query = _text(row.get("classification")), row.get("query") or ""
                yield Document(str(row["annotation_id"]), where, words, sources, query, label, spans or None, split)
            except (KeyError, TypeError) as error:
                raise InputError(f"{where} is not an ERASER annotation: {error} is missing or malformed.") from error


def _plain_rows(path: Path, settings: Settings) -> Iterator[Row]:
    if suffix_of(path) in (".jsonl", ".json", ".ndjson"):
        yield from _json_rows(path, settings.reading.encoding)
        return
    table = open_table(path, settings.reading.model_copy(update={"id_column": "text"}), Scratch())
    with naming(table.name):
        rows = table.frame.filter(pl.any_horizontal(pl.exclude(ROW).is_not_null())).collect()
    for row in rows.iter_rows(named=True):
        where = f"Row {row.pop(ROW)} of {path}"
        if any("\ufffd" in value for value in row.values() if isinstance(value, str)):
            raise InputError(f"{where} is not UTF-8 text. Give --encoding, such as cp1252.")
        if any(str(value or "").strip() for value in row.values()):
            yield where, row


def _plain_spans(where: str, spans: Any, length: int) -> list[Span] | None:
    try:
        pairs = json.loads(spans.strip() or "null") if isinstance(spans, str) else spans
        edges = [(pair["start"], pair["end"]) if isinstance(pair, dict) else pair for pair in pairs or []]
        return [_span(where, start, end, length) for start, end in edges] or None
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{where} has spans that cannot be read. Write them as [[start, end], ...].") from error


def _plain(path: Path, settings: Settings, split: str | None = None) -> Iterator[Document]:
    for number, (where, fields) in enumerate(_plain_rows(path, settings), 1):
        row = {simplified(name): value for name, value in fields.items()}
        if not isinstance(row.get("text"), str):
            raise InputError(f"{where} has no text. Each row needs 'text', and 'label' to train.")
        words, name = row["text"].split(), _text(row.get("id")) or (f"{split}-{number}" if split else str(number))
        label, spans = (
            _text(row.get(simplified(settings.reading.label_column or "label"))),
            _plain_spans(where, row.get("spans"), len(words)),
        )
        yield Document(
            name,
            where,
            words,
            [(name, len(words))],
            str(row.get("query") or ""),
            label,
            spans,
            split or row.get("split"),
        )


def read_documents(source: Path | str, settings: Settings) -> list[Document]:
    path = Path(source)
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path given to --text.")
    if not path.is_dir():
        documents = list(_plain(path, settings))
    elif (path / "docs").is_dir() or (path / "docs.jsonl").exists():
        documents = list(_eraser(path, settings.reading.encoding))
    else:
        documents = [
            d for split in SPLITS for file in sorted(path.glob(f"{split}.*")) for d in _plain(file, settings, split)
        ]
    if not documents:
        raise InputError(f"{path} holds no examples. A folder needs train, val and test files, as JSONL or CSV.")
    return documents
