"""Results for documents, as the rows that ERASER's scorer reads and as the figures that it would give."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, f1_score

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.rationales import iou_f1, overlap, ranking_quality, spans_of
from ehr_rationale.text.documents import Document
from ehr_rationale.text.words import marked_words

AOPC_SHARES = (0.01, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class Results:
    documents: list[Document]
    classes: tuple[str, ...]
    chances: Array  # [documents, classes]
    kept: list[Array]  # for each document, [words]
    scores: list[Array]
    # [1 + len(AOPC_SHARES), documents, classes]: the rationale, then each share of the top-scoring words
    without: Array | None = None
    only: Array | None = None

    def _named(self, chances: Array) -> dict[str, float]:
        return dict(zip(self.classes, chances.tolist(), strict=True))

    def _reduced(self, level: int, row: int) -> dict[str, Any]:
        if self.without is None or self.only is None:
            return {}
        return {
            "comprehensiveness_classification_scores": self._named(self.without[level, row]),
            "sufficiency_classification_scores": self._named(self.only[level, row]),
        }

    def _rationales(self, row: int) -> list[dict[str, Any]]:
        rationales, start = [], 0
        for name, length in self.documents[row].sources:
            kept, scores = (values[row][start : start + length] for values in (self.kept, self.scores))
            spans = [{"start_token": first, "end_token": end} for first, end in spans_of(kept)]
            rationales.append(
                {"docid": name, "hard_rationale_predictions": spans, "soft_rationale_predictions": scores.tolist()}
            )
            start += length
        return rationales

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for row, document in enumerate(self.documents):
            levels = [{"threshold": share, **self._reduced(level, row)} for level, share in enumerate(AOPC_SHARES, 1)]
            rows.append(
                {
                    "annotation_id": document.id,
                    "classification": self.classes[self.chances[row].argmax()],
                    "classification_scores": self._named(self.chances[row]),
                    "rationales": self._rationales(row),
                    **self._reduced(0, row),
                    **({} if self.without is None else {"thresholded_scores": levels}),
                }
            )
        return rows

    def figures(self, labels: Array) -> dict[str, Any]:
        predicted = self.chances.argmax(1)
        figures: dict[str, Any] = {
            "examples": len(labels),
            **label_figures(labels, predicted),
            "rationale_length": float(np.mean([kept.sum() for kept in self.kept])),
            "document_length": float(np.mean([len(kept) for kept in self.kept])),
        }
        if any(document.spans for document in self.documents):
            everything = [np.ones_like(kept) for kept in self.kept]
            figures |= self._agreement(self.kept, self.scores)
            figures["select_everything"] = self._agreement(everything, everything)
        for name, reduced in (("comprehensiveness", self.without), ("sufficiency", self.only)):
            if reduced is not None:
                drops = (self.chances - reduced)[:, np.arange(len(labels)), predicted].mean(1)
                figures |= {name: float(drops[0]), f"aopc_{name}": float(drops[1:].mean())}
        return figures

    def _agreement(self, kept: list[Array], scores: list[Array]) -> dict[str, float]:
        """ERASER scores each passage of each example on its own."""
        passages, truths = [], []
        for document, *values in zip(self.documents, kept, scores, strict=True):
            edges = np.cumsum([0, *(length for _, length in document.sources)])
            for start, end in itertools.pairwise(edges):
                passages.append([column[start:end] for column in (*values, marked_words(document))])
                truths.append([(a - start, b - start) for a, b in document.spans or [] if start <= a and b <= end])
        hard, soft, marked = map(list, zip(*passages, strict=True))
        owners = np.repeat(np.arange(len(hard)), [len(words) for words in hard])
        tokens = overlap(owners, np.concatenate(hard), np.concatenate(marked), len(hard))
        return {
            **{f"token_{name}": value for name, value in tokens._asdict().items()},
            "iou_f1": iou_f1(list(map(spans_of, hard)), truths),
            **ranking_quality(soft, marked),
        }


def label_figures(labels: Array, predicted: Array) -> dict[str, float]:
    return {
        "accuracy": float(accuracy_score(labels, predicted)),
        "macro_f1": float(f1_score(labels, predicted, average="macro")),
    }


def with_span_first(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """ERASER's scorer skips every hard metric if the first row has no span."""
    first = next((n for n, row in enumerate(rows) if row["rationales"][0]["hard_rationale_predictions"]), 0)
    return [rows[first], *rows[:first], *rows[first + 1 :]]
