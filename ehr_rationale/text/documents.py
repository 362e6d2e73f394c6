"""Reading ERASER folders, and plain JSON or CSV with text, label, and optional id, query, spans and split."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.metrics.rationales import Span
from ehr_rationale.observer import log
from ehr_rationale.reading.plan.columns import simplified
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.frames import Input, name_of, native
from ehr_rationale.reading.sources.tables import ROW, naming, open_table, open_text, suffix_of
from ehr_rationale.schema import MAX_DOCUMENT_WORDS, SPLITS
from ehr_rationale.settings import Settings

Row = tuple[str, dict[str, Any]]  # where it is, for messages, and its fields
Sentences = list[list[str]]
NO_OFFSET = -1  # ERASER's start_token for evidence that could not be found in its document
_SENTENCE_END = re.compile(r"[.!?][\"'\u201d\u2019)\]]*$")
_ABBREVIATIONS = ("Dr.", "Mr.", "Mrs.", "Ms.", "Prof.", "vs.")  # that a capital follows within a sentence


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
    sentence_starts: list[int] = field(default_factory=lambda: [0])

    def __post_init__(self) -> None:
        count = len(self.words) if any(self.words) else 0
        if not 0 < count <= MAX_DOCUMENT_WORDS:
            raise InputError(f"{self.where} has {count:,} words; a document has 1 to {MAX_DOCUMENT_WORDS:,}.")

    def sentence_numbers(self) -> Array:
        """[words]"""
        return np.searchsorted(self.sentence_starts, np.arange(len(self.words)), side="right") - 1

    def keep(self, kept: Array) -> "Document":
        """Only the `kept` words, each still in its sentence. The marks no longer fit, and go."""
        starts = np.flatnonzero(np.diff(self.sentence_numbers()[kept], prepend=-1)).tolist()
        return replace(self, words=list(itertools.compress(self.words, kept)), spans=None, sentence_starts=starts)


def _flattened(sentences: Sentences) -> tuple[list[str], list[int]]:
    """The words, and where each sentence starts."""
    return list(itertools.chain(*sentences)), [0, *itertools.accumulate(map(len, sentences[:-1]))]


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{where} is not a JSON object ({error}). Give one object on each line, or one array of objects."
        ) from error


def _json_rows(path: Path, encoding: str) -> Iterator[Row]:
    with naming(str(path)), open_text(path, "utf-8-sig" if encoding == "utf-8" else encoding) as file:
        lines = file.readlines()
    is_array = next(filter(None, map(str.strip, lines)), "").startswith("[")
    for number, item in enumerate(_parsed("".join(lines), str(path)) if is_array else lines, 1):
        if not is_array and not item.strip():
            continue
        where = f"Row {number} of {path}"
        fields = item if is_array else _parsed(item, where)
        if not isinstance(fields, dict):
            raise InputError(f"{where} is not a JSON object. Give one object on each line, or one array of objects.")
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


class _EraserFolder:
    """Offsets count words as ERASER's own loader splits them, which differs between docs/ and docs.jsonl."""

    def __init__(self, folder: Path, encoding: str) -> None:
        self._folder, self._encoding = folder, encoding
        self._passages: dict[str, Sentences] = {}
        self._misplaced: list[str] = []
        self._unplaced: list[str] = []
        if (combined := folder / "docs.jsonl").exists():
            for where, row in _json_rows(combined, encoding):
                if not isinstance(row.get("document"), str):
                    raise InputError(f"{where} has no text. Each row needs 'docid' and 'document'.")
                lines = row["document"].split("\n")
                self._passages[str(row.get("docid"))] = [line.strip().split(" ") for line in lines]

    def documents(self) -> list[Document]:
        documents = []
        for split, path in ((split, self._folder / f"{split}.jsonl") for split in SPLITS):
            for where, row in _json_rows(path, self._encoding) if path.exists() else ():
                try:
                    documents.append(self._document(where, row, split))
                except (KeyError, TypeError, AttributeError) as error:
                    cause = f"{error} is missing or malformed"
                    raise InputError(f"{where} is not an ERASER annotation: {cause}.") from error
        for rows, fault in (
            (self._misplaced, "has text that does not match its offsets, which are what is used"),
            (self._unplaced, "has no offsets, and marks nothing"),
        ):
            if rows:
                log.warning("Some evidence %s: %s in all, first in %s.", fault, f"{len(rows):,}", rows[0])
        return documents

    def _passage(self, where: str, name: str) -> Sentences:
        if name not in self._passages:
            path = self._folder / "docs" / name
            if not (path.resolve().is_relative_to((self._folder / "docs").resolve()) and path.is_file()):
                raise InputError(f"{where} names the document '{name}', which is missing from {self._folder}/docs.")
            with naming(str(path)):
                lines = path.read_text(encoding=self._encoding).split("\n")
            self._passages[name] = [list(filter(None, line.strip().split(" "))) for line in lines if line.strip()]
        return self._passages[name]

    def _marks(self, where: str, evidence: list[dict[str, Any]], words: list[str]) -> Iterator[Span]:
        for item in evidence:
            if _text(item.get("start_token", NO_OFFSET)) == str(NO_OFFSET):
                self._unplaced.append(where)
                continue
            start, end = _span(where, item["start_token"], item["end_token"], len(words))
            quoted, found = ("".join("".join(text).split()) for text in (item.get("text") or "", words[start:end]))
            if quoted and quoted.casefold() != found.casefold():
                self._misplaced.append(where)
            yield start, end

    def _document(self, where: str, row: dict[str, Any], split: str) -> Document:
        evidence = [item for group in row.get("evidences") or [] for item in group]
        cited = [str(item["docid"]) for item in evidence]
        names = row.get("docids") or sorted(set(cited)) or [row["annotation_id"]]
        sentences: Sentences = []
        spans, sources, before = [], [], 0
        for name in dict.fromkeys([*map(str, names), *cited]):
            passage = self._passage(where, name)
            own, _ = _flattened(passage)
            marks = self._marks(where, [item for item in evidence if str(item["docid"]) == name], own)
            spans += [(before + start, before + end) for start, end in marks]
            sources.append((name, len(own)))
            sentences += passage
            before += len(own)
        words, starts = _flattened(sentences)
        label, query = _text(row.get("classification")), row.get("query") or ""
        return Document(str(row["annotation_id"]), where, words, sources, query, label, spans or None, split, starts)


def _plain_rows(source: Input, settings: Settings) -> Iterator[Row]:
    if isinstance(source, Path) and suffix_of(source) in (".jsonl", ".json", ".ndjson"):
        yield from _json_rows(source, settings.reading.encoding)
        return
    table = open_table(source, settings.reading.model_copy(update={"id_column": "text"}), Scratch())
    with naming(table.name):
        rows = table.frame.filter(pl.any_horizontal(pl.exclude(ROW).is_not_null())).collect()
    for row in rows.iter_rows(named=True):
        where = f"Row {row.pop(ROW)} of {name_of(source)}"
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


def _ends_sentence(word: str, following: str) -> bool:
    """At a stop, unless a small letter follows, as after "e.g."."""
    is_abbreviation = word in _ABBREVIATIONS or (following[0].islower() and word[0].isalnum())
    return bool(_SENTENCE_END.search(word)) and not is_abbreviation


def _plain_sentences(text: str) -> Sentences:
    sentences: Sentences = []
    for words in filter(None, map(str.split, text.split("\n"))):
        sentences.append(words[:1])
        for previous, word in itertools.pairwise(words):
            if _ends_sentence(previous, word):
                sentences.append([])
            sentences[-1].append(word)
    return sentences


def _plain(source: Input, settings: Settings, split: str | None = None) -> Iterator[Document]:
    for number, (where, fields) in enumerate(_plain_rows(source, settings), 1):
        row = {simplified(name): value for name, value in fields.items()}
        if not isinstance(row.get("text"), str):
            raise InputError(f"{where} has no text. Each row needs 'text', and 'label' to train.")
        words, starts = _flattened(_plain_sentences(row["text"]))
        name = _text(row.get("id")) or (f"{split}-{number}" if split else str(number))
        yield Document(
            id=name,
            where=where,
            words=words,
            sources=[(name, len(words))],
            query=str(row.get("query") or ""),
            label=_text(row.get(simplified(settings.reading.label_column or "label"))),
            spans=_plain_spans(where, row.get("spans"), len(words)),
            split=split or row.get("split"),
            sentence_starts=starts,
        )


def _at(path: Path, settings: Settings) -> list[Document]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path given to --text.")
    if not path.is_dir():
        return list(_plain(path, settings))
    if (path / "docs").is_dir() or (path / "docs.jsonl").exists():
        return _EraserFolder(path, settings.reading.encoding).documents()
    return [d for split in SPLITS for file in sorted(path.glob(f"{split}.*")) for d in _plain(file, settings, split)]


def read_documents(source: Input, settings: Settings) -> list[Document]:
    given = native(source)
    documents = _at(Path(given), settings) if isinstance(given, str | Path) else list(_plain(given, settings))
    if not documents:
        raise InputError(
            f"There are no examples in {name_of(source)}. A folder needs train, val and test files, as JSON or CSV."
        )
    return documents
