"""The rivals that are fitted beside a model, from the same examples."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from ehr_rationale.arrays import Array
from ehr_rationale.rivals.features import Block, Features, stacked
from ehr_rationale.rivals.names import REGRESSION, RICH_REGRESSION, SCREEN, TREES
from ehr_rationale.rivals.problem import Checkpoint, Rows
from ehr_rationale.rivals.regression import Regression, fit_regression
from ehr_rationale.rivals.trees import Trees, fit_trees
from ehr_rationale.scorecard.scorecard import Scorecard
from ehr_rationale.settings.training import Training
from ehr_rationale.tokens.examples import Examples, Splits, TokenSpace
from ehr_rationale.tokens.sampling import bounded

PRIOR_CASES = 5


def _bounded(examples: Examples) -> Examples:
    """Weighted to stand for the whole."""
    sample, chances = bounded(examples)
    weights = sample.weights / chances[sample.labels]
    return replace(sample, weights=weights / weights.mean())


def _site_offsets(train: Examples) -> Array:
    """[sites]: each one's rate in log odds, about their mean. A small site is drawn towards the whole."""
    sizes = np.bincount(train.sites, train.weights)
    cases = np.bincount(train.sites, train.weights * train.labels)
    rate = (cases.sum() + 0.5) / (sizes.sum() + 1)
    own = logit((cases + PRIOR_CASES) / (sizes + PRIOR_CASES / rate))
    return np.asarray(own - np.average(own, weights=sizes))


@dataclass(frozen=True)
class Rivals:
    regression: Regression
    rich_regression: Regression
    trees: Trees
    is_routine: Array  # [the rich regression's columns]
    shift: float  # from the training sample's log odds to those at --prevalence

    @classmethod
    def fit(cls, splits: Splits, space: TokenSpace, settings: Training, checkpoint: Checkpoint) -> "Rivals":
        """Like the model, each starts from a site's own rate in training, and is not told the site afterwards."""
        train, val = (Features(_bounded(part), space) for part in splits)
        site_offsets, fewest = _site_offsets(splits.train), settings.facts.fewest

        def rows(features: Features, blocks: list[Block]) -> Rows:
            checkpoint()
            examples = features.examples
            offsets = np.pad(site_offsets, (0, examples.sites.max()))[examples.sites]
            return Rows(stacked(blocks), examples.labels, examples.weights.astype(float), offsets, examples.patients)

        rate, additive = np.average(splits.train.labels, weights=splits.train.weights), train.additive()
        return cls(
            regression=fit_regression(rows(train, train.presence()), rows(val, val.presence()), fewest, checkpoint),
            rich_regression=fit_regression(rows(train, additive), rows(val, val.additive()), fewest, checkpoint),
            trees=fit_trees(rows(train, train.plain()), rows(val, val.plain()), fewest, checkpoint),
            is_routine=train.is_routine(additive),
            shift=0.0 if settings.prevalence is None else float(logit(settings.prevalence) - logit(rate)),
        )

    def _log_odds(self, block: Examples, space: TokenSpace) -> dict[str, Array]:
        features = Features(block, space)
        return {
            REGRESSION: self.regression.log_odds(stacked(features.presence())),
            RICH_REGRESSION: self.rich_regression.log_odds(stacked(features.additive())),
            TREES: self.trees.log_odds(stacked(features.plain())),
        }

    def risks(self, examples: Examples, space: TokenSpace, scorecard: Scorecard | None) -> dict[str, Array]:
        """`examples` are the tokenizer's own. The scorecard on every fact counts as one more rival."""
        parts = [self._log_odds(block, space) for block in examples.blocks()]
        found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        found |= {} if scorecard is None else {SCREEN: scorecard.on_every_fact(examples)}
        return {name: expit(log_odds + self.shift) for name, log_odds in found.items()}

    def taught(self, examples: Examples, space: TokenSpace) -> Array:
        """[examples]: the log odds that the two richer rivals give together."""
        parts = (self._log_odds(block, space) for block in examples.blocks())
        return np.concatenate([(part[RICH_REGRESSION] + part[TREES]) / 2 for part in parts])

    def read(self, rationales: Examples, space: TokenSpace) -> Array:
        """[examples]: what the rich regression makes of rationales alone, in log odds up to a constant.

        It learned from whole histories and never saw a selection, so a fact can only mean to it what it means in a
        record. A hidden measurement counts as typical, and the number of facts shown counts for nothing.
        """
        reader = Regression(self.rich_regression.weights * ~self.is_routine, 0)
        return np.concatenate(
            [reader.log_odds(stacked(Features(block, space).additive())) for block in rationales.blocks()]
        )
