"""How strong a fact must be to earn its line on a page."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.discrimination import expected_auc
from ehr_rationale.scorecard.scorecard import Rule, Scorecard
from ehr_rationale.tokens.examples import Examples

MIN_SIZE = 0.06  # log odds: a weaker fact is never shown
FOCUS = 0.25
CANDIDATES, PRICING_EXAMPLES = 40, 10_000
# A longer record earns a longer page. The price is that of a record of three facts, and falls between these lengths.
PRICED_RECORD, RECORD_LENGTHS = 3, (8, 40)


def _candidates(sizes: Array) -> Array:
    """From showing nothing to showing all. Each lies between two sizes, so that rounding decides nothing."""
    levels = np.unique(np.r_[MIN_SIZE, sizes, sizes.max(initial=0) + 1].round(4))
    wanted = np.quantile(np.r_[sizes, levels[-1]], np.linspace(1, 0, CANDIDATES)).round(4)
    above = np.searchsorted(levels, wanted).clip(1, len(levels) - 1)
    return np.asarray((levels[above - 1] + levels[above]) / 2)


def priced(scorecard: Scorecard, train: Examples, price: float, budget: float, raising_only: bool) -> Scorecard:
    """With a rule by which the nth fact of the average page has to cut 1 - AUC by n times the price.

    The AUC is the one to expect if the risk from every fact is true. Labels would only add noise to it.
    """
    rule = Rule(threshold=MIN_SIZE, focus=FOCUS, budget=budget, raising_only=raising_only)
    scorecard, whole = replace(scorecard, rule=rule), scorecard.applied(train.sample(PRICING_EXAMPLES))
    price *= PRICED_RECORD / np.clip(whole.lengths.mean(), *RECORD_LENGTHS)
    risks, fullest = expit(scorecard.log_odds(whole)), scorecard.select(whole)
    longest, sizes = whole.keep(fullest.kept), fullest.scores[fullest.kept]

    def worth(threshold: float) -> float:
        shown = longest.keep(sizes > threshold)
        misranked = 1 - expected_auc(risks, scorecard.log_odds(shown), whole.weights)
        return float(-math.log(max(misranked, 1e-9)) - price * shown.lengths.mean() ** 2 / 2)

    threshold = float(max(dict.fromkeys(_candidates(sizes)), key=worth))
    return replace(scorecard, rule=rule.model_copy(update={"threshold": threshold}))
