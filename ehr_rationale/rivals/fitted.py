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
from ehr_rationale.scorecard.screen import Screen
from ehr_rationale.settings.training import Training
from ehr_rationale.tokens.examples import Examples, Splits, TokenSpace

MAX_EXAMPLES, MAX_TOKENS = 100_000, 1_200_000
PRIOR_CASES = 5


def _carry_on() -> None:
    """The checkpoint of a fit that nothing stops."""


def _bounded(examples: Examples) -> Examples:
    """A sample of bounded size that spares the rarer class, weighted to stand for the whole."""
    size = min(MAX_EXAMPLES, MAX_TOKENS / max(1, examples.lengths.mean()))
    counts = np.bincount(examples.labels, minlength=2)
    room = np.maximum(size / 2, size - counts[::-1])
    chances = np.minimum(1, room / np.maximum(counts, 1))[examples.labels]
    is_drawn = np.random.default_rng(0).random(len(examples)) < chances
    weights = (examples.weights / chances)[is_drawn]
    return replace(examples.take(is_drawn), weights=weights / weights.mean())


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
    def fit(cls, splits: Splits, space: TokenSpace, settings: Training, checkpoint: Checkpoint = _carry_on) -> "Rivals":
        """Like the model, each starts from a site's own rate in training, and is not told the site afterwards."""
        train, val = (Features(_bounded(part), space) for part in splits)
        site_offsets, fewest = _site_offsets(splits.train), settings.facts.min_patients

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

    def risks(self, examples: Examples, space: TokenSpace, checkpoint: Checkpoint = _carry_on) -> dict[str, Array]:
        """`examples` are the tokenizer's own, which no screen has touched."""
        parts = []
        for block in examples.blocks():
            checkpoint()
            features = Features(block, space)
            parts.append(
                {
                    REGRESSION: self.regression.log_odds(stacked(features.presence())),
                    RICH_REGRESSION: self.rich_regression.log_odds(stacked(features.additive())),
                    TREES: self.trees.log_odds(stacked(features.plain())),
                }
            )
        return {name: expit(np.concatenate([part[name] for part in parts]) + self.shift) for name in parts[0]}

    def screen_risks(self, examples: Examples, screen: Screen | None) -> dict[str, Array]:
        return {} if screen is None else {SCREEN: expit(screen.log_odds(examples).astype(float) + self.shift)}

    def read(self, rationales: Examples, space: TokenSpace) -> Array:
        """[examples]: what the rich regression makes of rationales alone, in log odds up to a constant.

        It learned from whole histories and never saw a selection, so a fact can only mean to it what it means in a
        record. A hidden measurement counts as typical, and the number of facts shown counts for nothing.
        """
        weights = self.rich_regression.weights * ~self.is_routine
        return np.concatenate([stacked(Features(block, space).additive()) @ weights for block in rationales.blocks()])
