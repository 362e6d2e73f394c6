"""How near a sentence's words come to a query's in meaning, which finds evidence that is put in other words."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.text.documents import Document
from ehr_rationale.text.matching import LIKENESS, NEAREST, NEARNESS, worth_of

Words = tuple[str, ...]


class Meanings(Protocol):
    def vectors(self, texts: Sequence[Words]) -> list[Array]:
        """[words, width] for each text, read on its own. Each has length 1, or 0 for a word of no pieces."""

    def save(self, folder: Path) -> None: ...


def _sentences(document: Document) -> tuple[Words, ...]:
    edges = [*document.sentence_starts, len(document.words)]
    return tuple(tuple(document.words[start:end]) for start, end in itertools.pairwise(edges))


def _nearest(words: Array, query: Words, query_vectors: Array) -> dict[str, Array]:
    worth = np.array([worth_of(word) for word in query])
    cosines = np.where(worth > 0, words @ query_vectors.T, 0)
    nearest = cosines.argmax(1)
    return {NEAREST: nearest, NEARNESS: cosines.max(1).clip(min=0) * worth[nearest]}


def likenesses(documents: list[Document], meanings: Meanings) -> list[dict[str, Array]]:
    """NEAREST and NEARNESS for each word of each document. A passage with several queries is read once."""
    found = [dict.fromkeys(LIKENESS, np.zeros(len(document.words))) for document in documents]
    askers = defaultdict(list)
    for number, document in enumerate(documents):
        if document.query.strip():
            askers[_sentences(document)].append(number)
    for sentences, numbers in askers.items():
        queries = [tuple(documents[number].query.split()) for number in numbers]
        vectors = meanings.vectors([*sentences, *queries])
        words = np.concatenate(vectors[: len(sentences)])
        for number, query, query_vectors in zip(numbers, queries, vectors[len(sentences) :], strict=True):
            found[number] = _nearest(words, query, query_vectors)
    return found
