"""Documents as examples, with the encoder's own word pieces. A unit is a whole word or a whole sentence."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.settings.training import TextSettings
from ehr_rationale.text.documents import Document
from ehr_rationale.text.hub import fetch
from ehr_rationale.text.likeness import Meanings, likenesses
from ehr_rationale.text.matching import matches
from ehr_rationale.tokens.examples import ID, UNKNOWN, Examples, TokenSpace, token_columns
from ehr_rationale.tokens.store import TokenStore

MAX_QUERY_PIECES = 256
WILDCARD = "."
NEARLY_ALL = 0.9


def load_pieces(name: str | Path) -> Any:
    from transformers import AutoTokenizer

    return fetch(AutoTokenizer, name, add_prefix_space=True)


def marked_words(document: Document) -> Array:
    marked = np.zeros(len(document.words), bool)
    for start, end in document.spans or []:
        marked[start:end] = True
    return marked


def marks_are_sentences(documents: list[Document]) -> bool:
    """Whether nearly every mark begins and ends where a sentence does."""
    whole = [
        {*span} <= {*document.sentence_starts, len(document.words)}
        for document in documents
        for span in document.spans or []
    ]
    return bool(whole) and bool(np.mean(whole) >= NEARLY_ALL)


def classes_of(documents: list[Document]) -> tuple[str, ...]:
    """`Pos` and `pos` are one class, under its commonest spelling."""
    spellings = Counter(str(document.label) for document in documents).most_common()
    return tuple(sorted({name.casefold(): name for name, _ in reversed(spellings)}.values()))


@dataclass(frozen=True)
class TextTokenizer:
    pieces: Any  # a Hugging Face tokenizer
    classes: tuple[str, ...]
    settings: TextSettings = field(default_factory=TextSettings)
    matcher: Meanings | None = None

    @property
    def _unknown(self) -> int:
        return int(self.pieces.unk_token_id or 0)

    @property
    def space(self) -> TokenSpace:
        start = next(t for t in (self.pieces.cls_token_id, self.pieces.bos_token_id, self._unknown) if t is not None)
        return TokenSpace(classes=len(self.classes), start=start, wildcard=self._split([[WILDCARD]])[0][-1])

    def _split(self, texts: list[list[str]]) -> list[list[int]]:
        """Piece ids. Text that spells a special token, such as [SEP], is read as plain text."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        ids: list[list[int]] = self.pieces(texts, is_split_into_words=True, **options)["input_ids"] if texts else []
        return ids

    def labels(self, documents: list[Document]) -> Array:
        numbers = {name.casefold(): number for number, name in enumerate(self.classes)}
        for document in documents:
            if document.label is not None and document.label.casefold() not in numbers:
                raise InputError(
                    f"{document.where} has the label '{document.label}', which was not seen in training "
                    f"({', '.join(self.classes)}). Correct it, or add training examples of it."
                )
        return np.array([UNKNOWN if d.label is None else numbers[d.label.casefold()] for d in documents])

    def _queries(self, documents: list[Document]) -> Array:
        separator = [self.pieces.sep_token_id] if self.pieces.sep_token_id is not None else []
        opening = separator if self.settings.query_side == "last" else []
        spelled = self._split([document.query.split() or [""] for document in documents])
        queries = [opening + ids + separator if ids else [] for ids in spelled]
        for document, query in zip(documents, queries, strict=True):
            if len(query) > MAX_QUERY_PIECES:
                raise InputError(
                    f"{document.where} has a query of {len(query)} pieces; the limit is {MAX_QUERY_PIECES}."
                )
        width = max(map(len, queries))
        return np.array([query + [UNKNOWN] * (width - len(query)) for query in queries], np.int64)

    def units(self, document: Document) -> Array:
        """[words]: the unit that each word belongs to, numbered from zero."""
        is_by_sentence = self.settings.rationale_unit == "sentence"
        return document.sentence_numbers() if is_by_sentence else np.arange(len(document.words))

    def _tokens(
        self, document: Document, spelled: dict[str, list[int]], likeness: dict[str, Array]
    ) -> dict[str, Array]:
        pieces = [spelled[word] for word in document.words]
        word_of = np.repeat(np.arange(len(pieces)), [len(ids) for ids in pieces])
        units = self.units(document)
        # A unit is marked if any of its words is.
        marks = None if document.spans is None else (np.bincount(units, marked_words(document)) > 0)[units[word_of]]
        shared = matches(document.words, document.query) if self.settings.rationale_unit == "sentence" else {}
        features = {name: values[word_of] for name, values in (shared | likeness).items()}
        return token_columns(np.concatenate(pieces), units[word_of], np.arange(len(word_of)), marks, **features)

    def examples(self, documents: list[Document]) -> Examples:
        words = sorted({word for document in documents for word in document.words})
        spelled = {
            word: ids or [self._unknown] for word, ids in zip(words, self._split([[w] for w in words]), strict=True)
        }
        labels, queries = self.labels(documents), self._queries(documents)
        alike = likenesses(documents, self.matcher) if self.matcher else [{} for _ in documents]
        rows = [self._tokens(document, spelled, own) for document, own in zip(documents, alike, strict=True)]
        lengths = np.array([len(row[ID]) for row in rows])
        return Examples.of(TokenStore.of(rows), lengths, labels, queries=queries)
