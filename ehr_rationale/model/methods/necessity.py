"""The default causal recipe: measure each code's necessity and sufficiency, then teach a selector to see them.

Trained jointly, selector and predictor lock into early picks and read through soft masks. Here they take
turns, and every pass is on hard subsets. docs/method.md gives the reasons and what each step is worth.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.discrimination import expected_auc
from ehr_rationale.model.methods.base import Method, Selection, Stage, Units
from ehr_rationale.model.networks.batch import Batch
from ehr_rationale.model.networks.batching import for_examples, for_tokens
from ehr_rationale.model.networks.encoder import Blueprint
from ehr_rationale.model.networks.heads import Predictor, Selector
from ehr_rationale.model.networks.masks import allowance
from ehr_rationale.model.networks.ranking import top_tokens
from ehr_rationale.tokens.examples import MARK, UNKNOWN, Examples, Splits

SHORTLIST_FLOOR = 0.02  # log odds
SHORTLIST_SPARE = 6  # beyond the budget
SELECTOR_EXAMPLES = 30_000
MARKED_IMPORTANCE = 0.5
THRESHOLDS = (0.06, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.8, 1.2)


class Necessity(Method):
    threshold: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.selector = Selector(blueprint, self.screen)
        self.predictor = Predictor(blueprint, self.screen)
        self.register_buffer("threshold", torch.tensor(0.0))

    def stages(self) -> list[Stage]:
        epochs, half = self.settings.epochs, -(-self.settings.epochs // 2)
        return [
            self.predictor_stage("Predictor on shortlists", self.predictor, epochs, data=self._shortlists),
            Stage(
                "Selector",
                [self.selector],
                self.importance_loss,
                half,
                begin=self._share,
                data=self._targets,
                end=self._cut,
            ),
            self.predictor_stage(
                "Predictor on rationales", self.predictor, half, start_competes=True, data=self._rationales
            ),
        ]

    def importance_loss(self, batch: Batch) -> Tensor:
        errors = (self.selector(batch) - batch.marks) * batch.units
        return torch.nn.functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=0.2).sum(1)

    def select(self, examples: Examples) -> Selection:
        scores = self._scores(examples)
        return Selection(self._keep(examples, scores, float(self.threshold)), scores)

    def classify(self, batch: Batch) -> Tensor:
        return self.predictor(batch)  # type: ignore[no-any-return]

    def _listed(self, examples: Examples) -> Array:
        """The codes that the screen sees any signal in, strongest first, up to a few more than the budget."""
        strength = self.screen.strength(examples.tokens())
        most = allowance(self.settings.budget, examples.lengths) + SHORTLIST_SPARE
        strong = strength >= SHORTLIST_FLOOR
        strong[strong] = top_tokens(examples.keep(strong), strength[strong], most)
        return strong

    def _shortlists(self, splits: Splits) -> Splits:
        return Splits(
            *(part.with_parts([block.keep(self._listed(block)) for block in part.blocks()]) for part in splits)
        )

    def _scores(self, examples: Examples) -> Array:
        listed = self._listed(examples)
        scores = np.zeros(len(listed), np.float32)
        scores[listed] = for_tokens(examples.keep(listed), self.selector, self.device)
        return scores

    def _keep(self, examples: Examples, scores: Array, threshold: float) -> Array:
        kept = scores > threshold
        kept[kept] = top_tokens(examples.keep(kept), scores[kept], allowance(self.settings.budget, examples.lengths))
        return kept

    def _share(self, splits: Splits) -> None:
        self.selector.encoder.load_state_dict(self.predictor.encoder.state_dict())

    def _targets(self, splits: Splits) -> Splits:
        # Marked examples are few and dear, so the sample takes them first.
        order = np.random.default_rng(0).permutation(len(splits.train))
        order = order[np.argsort(~splits.train.is_marked()[order], kind="stable")]
        samples = Splits(splits.train.take(order[:SELECTOR_EXAMPLES]), splits.val.sample(SELECTOR_EXAMPLES // 6))
        return Splits(*map(self._with_targets, self._shortlists(samples)))

    def _with_targets(self, shortlists: Examples) -> Examples:
        """Importance takes the place of the marks. Marked examples weigh as much as all the others."""
        importance, marks = self._importance(shortlists), shortlists.tokens()[:, MARK]
        targets = np.where(marks == UNKNOWN, importance, marks * np.maximum(importance, MARKED_IMPORTANCE))
        marked = shortlists.is_marked()
        weights = np.where(marked, max(1, (~marked).sum() / max(1, marked.sum())), 1).astype(np.float32)
        return replace(shortlists.with_field(MARK, targets), weights=weights)

    def _importance(self, examples: Examples) -> Array:
        """[tokens]: how far the log odds move without the code (necessity), and with it alone (sufficiency).

        No label is used, so the selector is taught nothing that it could smuggle.
        """
        tokens, owners = examples.tokens(), examples.owners()
        if not len(tokens):
            return np.zeros(0, np.float32)
        everything = np.ones(len(tokens), bool)
        without = np.diff(self.logits_without(examples, Units.of(examples, everything)))[:, 0]
        alone = examples.take(owners).with_tokens(tokens, np.ones(len(tokens)))
        necessity = self._log_odds(examples)[owners] - without
        sufficiency = self._log_odds(alone) - self._log_odds(examples.keep(~everything))[owners]
        share = self.settings.sufficiency_share
        return np.asarray(np.abs((1 - share) * necessity + share * sufficiency))

    def _log_odds(self, examples: Examples) -> Array:
        return np.diff(for_examples(examples, self.classify, self.device))[:, 0]

    def _cut(self, splits: Splits) -> None:
        """Choose the threshold on validation: a page's nth code has to cut 1 - AUC by n times `code_price`."""
        val = splits.val.sample(SELECTOR_EXAMPLES)
        scores = self._scores(val)

        # A few dozen validation cases cannot price a code, so they are anchored as the training labels are.
        targets = self.anchored(val).targets

        def worth(threshold: float) -> float:
            shown = val.keep(self._keep(val, scores, threshold))
            misranked = max(1 - expected_auc(targets, self._log_odds(shown)), 1e-9)
            return -math.log(misranked) - self.settings.code_price * float(shown.lengths.mean()) ** 2 / 2

        # What was marked is shown whether or not it pays.
        ceiling = MARKED_IMPORTANCE / 2 if self.screen.marked.any() else math.inf
        self.threshold.fill_(max((t for t in reversed(THRESHOLDS) if t <= ceiling), key=worth))

    def _rationales(self, splits: Splits) -> Splits:
        return Splits(*map(self.rationales, splits))
