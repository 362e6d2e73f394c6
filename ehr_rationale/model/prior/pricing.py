"""How strong a fact must be to earn its line on a page. Only the screen is asked, so no seed has a say."""

import math

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.discrimination import expected_auc
from ehr_rationale.model.prior.interactions import Interactions
from ehr_rationale.tokens.examples import ID, SCORE, TERM, Examples
from ehr_rationale.tokens.ranking import top_above

MIN_THRESHOLD = 0.06  # log odds
CANDIDATES = 30
# A longer record earns a longer page: past this many facts the price falls, by up to this factor.
SHORT_RECORD, MAX_DISCOUNT = 8, 6


def _candidates(sizes: Array) -> Array:
    """From showing nothing to showing all. Each lies between two scores, so that rounding decides nothing."""
    levels = np.unique(np.r_[MIN_THRESHOLD, sizes, sizes.max(initial=MIN_THRESHOLD) + 1].round(4))
    wanted = np.quantile(np.r_[sizes, levels[-1]], np.linspace(1, 0, CANDIDATES)).round(4)
    above = np.searchsorted(levels, wanted).clip(1, len(levels) - 1)
    return np.asarray((levels[above - 1] + levels[above]) / 2)


def priced_threshold(
    val: Examples, listed: Array, allowed: Array, interactions: Interactions | None, price: float
) -> float:
    """The nth fact of the average page has to cut 1 - AUC by n times the price. `allowed` caps each page."""
    price /= np.clip((val.lengths.mean() / SHORT_RECORD) ** 2, 1, MAX_DISCOUNT)
    val = val.keep(top_above(val, np.abs(val.column(SCORE)) * listed, MIN_THRESHOLD, allowed))
    sizes = np.abs(val.column(SCORE))

    def worth(threshold: float) -> float:
        shown = val.keep(sizes > threshold)
        scores, terms = shown.column(SCORE), shown.column(TERM)
        if interactions is not None:
            scores = scores + terms * (interactions.together(shown, shown.column(ID), terms) - 1)
        misranked = 1 - expected_auc(val.targets, val.offsets + shown.total(scores), val.weights)
        return float(-math.log(max(misranked, 1e-9)) - price * shown.lengths.mean() ** 2 / 2)

    return float(max(dict.fromkeys(_candidates(sizes)), key=worth))
