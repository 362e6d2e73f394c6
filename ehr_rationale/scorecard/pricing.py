"""How strong a fact must be to earn its line on a page. Only the screen is asked, so no seed has a say."""

import math

import numpy as np
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.discrimination import expected_auc
from ehr_rationale.scorecard.interactions import Interactions
from ehr_rationale.tokens.examples import ID, SCORE, STRENGTH, TERM, Examples
from ehr_rationale.tokens.ranking import allowance, top_above

MIN_SCORE = 0.06  # log odds: a weaker fact is never shown
FOCUS = 0.25
CANDIDATES = 60
SHORTLIST_SPARE = 6  # beyond the budget
# A longer record earns a longer page: the price is in full for a short one, and falls as far as a long one's.
SHORT_RECORD, LONG_RECORD = 3, 40


def shortlisted(examples: Examples, floor: float, focus: float, budget: float, raising_only: bool) -> Array:
    """[tokens]: the facts that the screen sees signal in, strongest first, up to a few more than the budget."""
    strength = examples.column(STRENGTH) * stakes(examples, focus)
    if raising_only:
        strength = strength * (examples.column(SCORE) > 0)
    return top_above(examples, strength, floor, allowance(budget, examples.lengths) + SHORTLIST_SPARE)


def stakes(examples: Examples, focus: float) -> Array:
    """[tokens], up to 1. Doubling a risk of 1 in 1,000 changes no decision, so at low risk a fact must do more."""
    risks = expit(examples.offsets + examples.total(examples.column(SCORE))).clip(max=0.5)
    return np.asarray((4 * risks * (1 - risks)) ** focus, np.float32)[examples.owners()]


def _candidates(sizes: Array) -> Array:
    """From showing nothing to showing all. Each lies between two sizes, so that rounding decides nothing."""
    levels = np.unique(np.r_[0, sizes, sizes.max(initial=0) + 1].round(4))
    wanted = np.quantile(np.r_[sizes, levels[-1]], np.linspace(1, 0, CANDIDATES)).round(4)
    above = np.searchsorted(levels, wanted).clip(1, len(levels) - 1)
    return np.asarray((levels[above - 1] + levels[above]) / 2)


def _log_odds(shown: Examples, interactions: Interactions | None) -> Array:
    scores, terms = shown.column(SCORE), shown.column(TERM)
    if interactions is not None:
        scores = scores + terms * (interactions.together(shown, shown.column(ID), terms) - 1)
    return np.asarray(shown.offsets + shown.total(scores))


def priced_threshold(
    whole: Examples, listed: Array, allowed: Array, interactions: Interactions | None, price: float
) -> float:
    """The nth fact of the average page has to cut 1 - AUC by n times the price. `allowed` caps each page.

    The AUC is the one to expect if the screen's risk from every fact is true. Labels would only add noise to it.
    """
    price *= SHORT_RECORD / np.clip(whole.lengths.mean(), SHORT_RECORD, LONG_RECORD)
    risks, shortlists = expit(_log_odds(whole, interactions)), whole.keep(listed)
    sizes = (np.abs(whole.column(SCORE)) * stakes(whole, FOCUS))[listed]
    within_budget = top_above(shortlists, sizes, 0, allowed)
    longest, sizes = shortlists.keep(within_budget), sizes[within_budget]

    def worth(threshold: float) -> float:
        shown = longest.keep(sizes > threshold)
        misranked = 1 - expected_auc(risks, _log_odds(shown, interactions), whole.weights)
        return float(-math.log(max(misranked, 1e-9)) - price * shown.lengths.mean() ** 2 / 2)

    return float(max(dict.fromkeys(_candidates(sizes)), key=worth))
