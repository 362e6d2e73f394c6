"""A document's page."""

import itertools
from dataclasses import asdict, dataclass
from typing import Any

from ehr_rationale.reports.html import render


@dataclass(frozen=True)
class Phrase:
    start: int
    end: int  # in words, exclusive
    text: str
    effect: float  # on the predicted class's probability


@dataclass(frozen=True)
class Passage:
    id: str
    query: str
    words: list[str]
    label: str | None
    prediction: str
    probabilities: dict[str, float]
    rationale: list[Phrase]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_html(self) -> str:
        return render("passage.html", page=self)

    def _repr_html_(self) -> str:
        return render("passage.html", page=self, embedded=True)

    def pieces(self) -> list[tuple[str, bool]]:
        """The whole passage in order, as runs of words that are or are not in the rationale."""
        edges = [0, *(edge for phrase in self.rationale for edge in (phrase.start, phrase.end)), len(self.words)]
        runs = enumerate(itertools.pairwise(edges))
        return [(" ".join(self.words[start:end]), bool(number % 2)) for number, (start, end) in runs if end > start]
