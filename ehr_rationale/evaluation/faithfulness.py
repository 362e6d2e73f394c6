"""Evidence that a rationale is the reason, for a binary outcome."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.discrimination import auc
from ehr_rationale.metrics.rationales import overlap
from ehr_rationale.model.methods.base import Method
from ehr_rationale.model.methods.scoring import logits_of
from ehr_rationale.tokens.examples import MARK, Examples
from ehr_rationale.tokens.ranking import top_tokens

# The audit fires when the predictor beats the auditor by this much AUC, and by more than chance.
SMUGGLING_GAP = 0.02
SIZES = (1, 2, 3, 5, 10)


def faithfulness(method: Method, examples: Examples, risk: Callable[[Array], Array]) -> dict[str, Any]:
    """`risk` turns logits into calibrated risks."""
    labels, selection = examples.labels, method.select(examples)
    kept, sizes = selection.kept, examples.total(selection.kept).astype(np.int64)
    risks = risk(method.logits(method.shown(examples, selection)))

    # The whole model is run again on less of the history. ERASER takes the drop in the predicted class.
    without, only = (risks - risk(logits_of(method, examples.keep(part))) for part in (~kept, kept))
    towards_predicted = np.where(risks >= 0.5, 1, -1)

    def auc_with(chosen: Array) -> float | None:
        return auc(labels, risk(method.logits(method.conceal(examples, chosen))))

    figures: dict[str, Any] = {
        "examples": len(examples),
        "comprehensiveness": float(np.mean(towards_predicted * without)),
        "sufficiency": float(np.mean(towards_predicted * only)),
        "risk_moved_without": float(np.abs(without).mean()),
        "random_rationale_auc": auc_with(top_tokens(examples, np.random.default_rng(0).random(len(kept)), sizes)),
        "size_alone_auc": auc(labels, sizes),
        "by_size": [
            {"most_codes": size, "mean_codes": float(np.minimum(sizes, size).mean()), "auc": auc_with(chosen)}
            for size in SIZES
            for chosen in [kept & top_tokens(examples, selection.scores, size)]
        ],
    }
    marked = examples.is_marked()
    if marked.any():
        rows = np.repeat(marked, examples.lengths)
        agreement = overlap(examples.owners()[rows], kept[rows], examples.column(MARK)[rows] == 1, len(examples))
        figures["marks"] = {"examples": int(marked.sum()), **agreement._asdict()}
    return figures
