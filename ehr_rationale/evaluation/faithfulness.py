"""Evidence that a rationale is the reason, for a binary outcome."""

from collections.abc import Callable

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.evaluation.results import AtSize, Faithfulness
from ehr_rationale.metrics.discrimination import auc
from ehr_rationale.metrics.rationales import overlap
from ehr_rationale.rivals.audit import Smuggling
from ehr_rationale.tokens.examples import MARK, Examples
from ehr_rationale.tokens.ranking import top_tokens
from ehr_rationale.tokens.rationalizer import Rationalizer

SIZES = (1, 2, 3, 5, 10)


def _against_marks(examples: Examples, kept: Array) -> dict[str, float] | None:
    marked = examples.is_marked()
    if not marked.any():
        return None
    rows = np.repeat(marked, examples.lengths)
    agreement = overlap(examples.owners()[rows], kept[rows], examples.column(MARK)[rows] == 1, len(examples))
    return {"examples": int(marked.sum()), **agreement._asdict()}


def faithfulness(
    method: Rationalizer, examples: Examples, risk: Callable[[Array], Array], audit: Smuggling | None
) -> Faithfulness:
    """`risk` turns logits into calibrated risks."""
    selection = method.select(examples)
    kept, sizes = selection.kept, examples.total(selection.kept).astype(np.int64)
    risks = risk(method.logits(method.shown(examples, selection)))

    # The whole model is run again on less of the history. ERASER takes the drop in the predicted class.
    without, only = (risks - risk(method.predict(examples.keep(part))) for part in (~kept, kept))
    towards_predicted = np.where(risks >= 0.5, 1, -1)

    def auc_with(chosen: Array) -> float | None:
        return auc(examples.labels, risk(method.logits(method.conceal(examples, chosen))), examples.weights)

    def at_size(size: int) -> AtSize:
        chosen = kept & top_tokens(examples, selection.scores, size)
        return AtSize(size, float(np.minimum(sizes, size).mean()), auc_with(chosen))

    return Faithfulness(
        examples=len(examples),
        comprehensiveness=float(np.mean(towards_predicted * without)),
        sufficiency=float(np.mean(towards_predicted * only)),
        risk_moved_without=float(np.abs(without).mean()),
        random_rationale_auc=auc_with(top_tokens(examples, np.random.default_rng(0).random(len(kept)), sizes)),
        size_alone_auc=auc(examples.labels, sizes, examples.weights),
        by_size=[at_size(size) for size in SIZES],
        smuggling=audit,
        marks=_against_marks(examples, kept),
    )
