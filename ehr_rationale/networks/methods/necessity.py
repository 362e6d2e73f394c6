"""The default causal recipe: measure each fact's necessity and sufficiency, then teach a selector to see them.

Trained jointly, selector and predictor lock into early picks and read through soft masks. Here they take
turns, and every pass is on hard subsets. docs/method.md gives the reasons and what each step is worth.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ehr_rationale.arrays import Array
from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.batching import for_tokens
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.heads import Predictor, Selector
from ehr_rationale.networks.methods.base import Method, Stage
from ehr_rationale.risk.outcome import log_odds, probability
from ehr_rationale.scorecard.pricing import FOCUS, MIN_SCORE, priced_threshold, shortlisted, stakes
from ehr_rationale.scorecard.sampling import network_controls
from ehr_rationale.tokens.examples import GROUP, MARK, SCORE, UNIT, UNKNOWN, Examples, Splits
from ehr_rationale.tokens.ranking import allowance, top_above
from ehr_rationale.tokens.rationalizer import Groups, Selection

IMPORTANCE = "importance"
FLOOR_SHARE = 0.9  # of the threshold: a weaker fact is not shortlisted
MARGIN = 0.25  # log odds: a smaller difference from the screen is the noise of one seed
PRICING_EXAMPLES = 10_000
SELECTOR_TOKENS = 250_000  # read in measuring importance
MARKED_IMPORTANCE = 0.5
MARKED_EPOCHS = 4  # for each of the predictor's


class Necessity(Method):
    threshold: Tensor  # the importance, times the stakes, above which a fact is shown
    floor: Tensor  # the strength, times the stakes, above which it is shortlisted
    margin: Tensor  # how far the selector must differ from the screen to overrule it
    focus: Tensor  # how much more a fact must do for a patient at low risk

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.selector, self.predictor = Selector(blueprint), Predictor(blueprint)
        for name in ("threshold", "floor", "margin", "focus"):
            self.register_buffer(name, torch.tensor(0.0))

    def set_up(self, splits: Splits) -> None:
        super().set_up(splits)
        sample, price = splits.train.sample(PRICING_EXAMPLES), self.settings.necessity.code_price
        allowed = allowance(self.settings.budget, sample.lengths)
        has_marks = splits.train.is_marked().any()
        self.focus.fill_(0 if has_marks else FOCUS)
        listed = self._shortlisted(sample, MIN_SCORE)
        threshold = priced_threshold(sample, listed, allowed, self.blueprint.interactions, price)
        if has_marks:
            # What was marked is shown whether or not it pays.
            threshold = min(max(threshold, MIN_SCORE), MARKED_IMPORTANCE / 2)
        self.threshold.fill_(threshold)
        self.floor.fill_(max(MIN_SCORE, FLOOR_SHARE * threshold))
        self.margin.fill_(MARGIN)

    @property
    def _follows_marks(self) -> bool:
        """Marks hold whatever the stakes, so only they leave no focus."""
        return float(self.focus) == 0

    def stages(self) -> list[Stage]:
        epochs = self.settings.optimiser.epochs
        # The selector starts as the screen. That is near to importance, and far from anyone's marks.
        selector_epochs = MARKED_EPOCHS * epochs if self._follows_marks else -(-epochs // 2)
        selector = Stage("Selector", [self.selector], self.importance_loss, selector_epochs, start_competes=True)
        return [
            self.predictor_stage("Predictor on shortlists", self.predictor, epochs, data=self._shortlists),
            replace(selector, begin=self._copy_encoder, data=self._importances),
        ]

    def importance_loss(self, batch: Batch) -> Tensor:
        errors = (self.selector(batch) - batch.features[IMPORTANCE]) * batch.units
        return torch.nn.functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=0.2).sum(1)

    def classify(self, batch: Batch) -> Tensor:
        return self.predictor(batch)  # type: ignore[no-any-return]

    def select(self, examples: Examples) -> Selection:
        listed = self._shortlisted(examples, float(self.floor))
        scores = np.zeros(len(listed), np.float32)
        shortlists = examples.keep(listed)
        own, screened = for_tokens(shortlists, self.selector, self.device), np.abs(shortlists.column(SCORE))
        scores[listed] = np.where(np.abs(own - screened) < float(self.margin), screened, own)
        scores *= stakes(examples, float(self.focus))
        kept = top_above(examples, scores, float(self.threshold), allowance(self.settings.budget, examples.lengths))
        return Selection(self._raising(examples, kept) if self.settings.necessity.raising_only else kept, scores)

    def _shortlisted(self, examples: Examples, floor: float) -> Array:
        settings = self.settings
        return shortlisted(examples, floor, float(self.focus), settings.budget, settings.necessity.raising_only)

    def _raising(self, examples: Examples, kept: Array) -> Array:
        """A fact that raises risk by itself may not beside the others. Those go, weakest first."""
        while kept.any():
            shown = examples.keep(kept)
            whole, empty = self._log_odds(shown), self._log_odds(shown.keep(np.zeros(kept.sum(), bool)))
            necessity = self._necessity(shown, whole)
            is_doubtful = (whole <= empty) | (shown.total(necessity <= 0) > 0)
            if not is_doubtful[shown.lengths > 0].any():
                break
            kept[kept] = ~top_above(shown, -necessity, -np.inf, is_doubtful.astype(int))
        return kept

    def _shortlists(self, splits: Splits) -> Splits:
        def shortlists(part: Examples) -> Examples:
            return part.with_parts(block.keep(self._shortlisted(block, float(self.floor))) for block in part.blocks())

        return Splits(*(shortlists(_thinned(part)) for part in splits))

    def _copy_encoder(self, splits: Splits) -> None:
        self.selector.encoder.load_state_dict(self.predictor.encoder.state_dict())

    def _importances(self, splits: Splits) -> Splits:
        train, val = self._shortlists(splits)
        samples = _selector_sample(train, SELECTOR_TOKENS), _selector_sample(val, SELECTOR_TOKENS // 6)
        return Splits(*map(self._with_importance, samples))

    def _with_importance(self, shortlists: Examples) -> Examples:
        """Where there are marks they overrule importance, and marked examples weigh as much as all the others."""
        importance, marks, marked = self._importance(shortlists), shortlists.column(MARK), shortlists.is_marked()
        targets = np.where(marks == UNKNOWN, importance, marks * np.maximum(importance, MARKED_IMPORTANCE))
        weights = np.where(marked, max(1, (~marked).sum() / max(1, marked.sum())), 1).astype(np.float32)
        return replace(shortlists.with_columns(**{IMPORTANCE: targets.astype(np.float32)}), weights=weights)

    def _importance(self, examples: Examples) -> Array:
        """[tokens]: how far the log odds move without the fact (necessity), and with it alone (sufficiency)."""
        owners = examples.owners()
        if not len(owners):
            return np.zeros(0, np.float32)
        alone = examples.take(owners).with_tokens(examples.columns(), np.ones(len(owners)))
        empty = examples.keep(np.zeros(len(owners), bool))
        necessity = self._necessity(examples, self._log_odds(examples))
        sufficiency = self._log_odds(alone) - self._log_odds(empty)[owners]
        share = self.settings.necessity.sufficiency_share
        return np.asarray(np.abs((1 - share) * necessity + share * sufficiency))

    def _necessity(self, examples: Examples, whole: Array) -> Array:
        grouped = examples.with_columns(**{GROUP: examples.column(UNIT)})
        each = Groups.of(grouped, np.ones(examples.lengths.sum(), bool))
        return np.asarray(whole[each.rows] - log_odds(np.concatenate(self.logits_without(grouped, each))))

    def _log_odds(self, examples: Examples) -> Array:
        return log_odds(self.logits(examples))


def _thinned(examples: Examples) -> Examples:
    """Controls at low risk teach little. A draw of them, weighted to stand for the rest, teaches as much far sooner."""
    is_needed = (examples.labels == 1) | examples.is_marked()
    wanted = network_controls(is_needed.sum())
    if wanted >= (~is_needed).sum():
        return examples
    risks = np.concatenate(
        [probability(block.offsets + block.total(block.column(SCORE))) for block in examples.blocks()]
    )
    chances = np.where(is_needed, 1, (wanted * np.sqrt(risks) / np.sqrt(risks[~is_needed]).sum()).clip(0.01, 1))
    drawn = np.random.default_rng(0).random(len(examples)) < chances
    weights = examples.weights / chances * drawn.mean()
    return replace(examples, weights=weights.astype(np.float32)).take(drawn)


def _selector_sample(shortlists: Examples, tokens: int) -> Examples:
    """Marked examples are few and dear, so they come first, and those with nothing to select come last."""
    order = np.random.default_rng(0).permutation(len(shortlists))
    order = order[np.lexsort((~shortlists.is_marked()[order], shortlists.lengths[order] == 0))]
    lengths = shortlists.lengths[order]
    count = min(np.searchsorted(np.cumsum((lengths + 2) ** 2), tokens), np.count_nonzero(lengths))
    return shortlists.take(order[: max(1, count)])
