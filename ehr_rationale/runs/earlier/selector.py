"""How the default models of formats 1 and 2 score: a selector and a predictor that revise a scorecard."""

import numpy as np
import torch
from torch import Tensor

from ehr_rationale.arrays import Array
from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.heads import Predictor, Selector
from ehr_rationale.networks.methods.base import Method, Stage
from ehr_rationale.risk.outcome import log_odds
from ehr_rationale.scorecard.scorecard import Rule
from ehr_rationale.tokens.examples import GROUP, SCORE, STRENGTH, UNIT, Examples
from ehr_rationale.tokens.ranking import allowance, top_above
from ehr_rationale.tokens.rationalizer import Selection

SPARE = 6  # facts beyond the budget that the selector reads


class Revised(Method):
    threshold: Tensor  # the importance, times the stakes, above which a fact is shown
    floor: Tensor  # the strength, times the stakes, above which the selector reads it
    margin: Tensor  # how far the selector must differ from the scorecard to overrule it
    focus: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.selector, self.predictor = Selector(blueprint), Predictor(blueprint)
        for name in ("threshold", "floor", "margin", "focus"):
            self.register_buffer(name, torch.tensor(0.0))

    def stages(self) -> list[Stage]:
        return []

    def classify(self, batch: Batch) -> Tensor:
        return self.predictor(batch)  # type: ignore[no-any-return]

    def select(self, examples: Examples) -> Selection:
        given, is_raising_only = examples.column(SCORE), self.settings.scorecard.raising_only
        stakes = Rule(focus=float(self.focus)).stakes(examples.offsets + examples.total(given))[examples.owners()]
        allowed, stakes = allowance(self.settings.budget, examples.lengths), stakes.astype(np.float32)
        strengths = examples.column(STRENGTH) * stakes * ((given > 0) | (not is_raising_only))
        is_read = top_above(examples, strengths, float(self.floor), allowed + SPARE)
        own, sizes = self.for_tokens(examples.keep(is_read), self.selector), np.abs(given[is_read])
        scores = np.zeros(len(is_read), np.float32)
        scores[is_read] = np.where(np.abs(own - sizes) < float(self.margin), sizes, own) * stakes[is_read]
        kept = top_above(examples, scores, float(self.threshold), allowed)
        return Selection(self._raising(examples, kept) if is_raising_only else kept, scores)

    def _raising(self, examples: Examples, kept: Array) -> Array:
        """A fact that raises risk by itself may not beside the others. Those go, weakest first."""
        while kept.any():
            shown = examples.keep(kept)
            found = self.score(shown.with_columns(**{GROUP: shown.column(UNIT)}), Selection.everything(shown))
            whole = log_odds(found.logits)
            necessity = whole[found.removed.rows] - log_odds(found.logits_without)
            is_doubtful = (whole <= log_odds(found.empty_logits)) | (shown.total(necessity <= 0) > 0)
            if not is_doubtful[shown.lengths > 0].any():
                break
            kept[kept] = ~top_above(shown, -necessity, -np.inf, is_doubtful.astype(int))
        return kept
