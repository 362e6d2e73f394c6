"""Agreement between rationales and marks, as ERASER (DeYoung et al., 2020) defines it."""

from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array

Span = tuple[int, int]  # end exclusive
IOU_THRESHOLD = 0.5


class Overlap(NamedTuple):
    precision: float
    recall: float
    f1: float
    micro_f1: float


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(np.divide(above, below, out=np.zeros(np.shape(above)), where=below > 0))


def overlap(owners: Array, kept: Array, marked: Array, count: int) -> Overlap:
    """Means over examples, and F1 over all units pooled. Examples with neither kept nor marked units are left out."""
    both, chosen, true = (np.bincount(owners, weights=w, minlength=count) for w in (kept & marked, kept, marked))
    counted = (chosen + true) > 0
    if not counted.any():
        return Overlap(0.0, 0.0, 0.0, 0.0)
    means = (_ratio(both, chosen), _ratio(both, true), _ratio(2 * both, chosen + true))
    precision, recall, f1 = (float(values[counted].mean()) for values in means)
    return Overlap(precision, recall, f1, float(2 * both.sum() / (chosen + true).sum()))


def spans_of(kept: Array) -> list[Span]:
    edges = np.flatnonzero(np.diff(kept.astype(np.int8), prepend=0, append=0))
    return [(int(start), int(end)) for start, end in edges.reshape(-1, 2)]


def _iou(one: Span, other: Span) -> float:
    shared = max(0, min(one[1], other[1]) - max(one[0], other[0]))
    return shared / (one[1] - one[0] + other[1] - other[0] - shared)


def iou_f1(predicted: list[list[Span]], marked: list[list[Span]]) -> float:
    """F1 of mean precision and mean recall, where a span is right if it half overlaps a marked one."""
    precisions, recalls = [], []
    for spans, truths in zip(predicted, marked, strict=True):
        hits = sum(any(_iou(span, truth) >= IOU_THRESHOLD for truth in truths) for span in spans)
        precisions += [hits / len(spans)] if spans else []
        recalls += [hits / len(set(truths))] if truths else []
    precision, recall = (float(np.mean(values)) if values else 0.0 for values in (precisions, recalls))
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def ranking_quality(scores: list[Array], marked: list[Array]) -> dict[str, float]:
    """ERASER's per-document trapezoid area, which rewards ties, and average precision, which does not."""
    from sklearn.metrics import auc, average_precision_score, precision_recall_curve

    areas, averages = [], []
    for score, truth in zip(scores, marked, strict=True):
        if not truth.any():
            # With nothing marked, scikit-learn's curve runs from (1, 0) to (0, 1), and ERASER counts its area.
            areas.append(0.5)
            continue
        precision, recall, _ = precision_recall_curve(truth, score)
        areas.append(auc(recall, precision))
        averages += [] if truth.all() else [average_precision_score(truth, score)]
    return {"auprc": float(np.mean(areas)), "average_precision": float(np.mean(averages or [0]))}


def jaccard(one: set[int], other: set[int]) -> float:
    return len(one & other) / len(one | other) if one or other else 1.0
