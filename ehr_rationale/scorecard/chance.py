"""Keeping facts that may be luck off the page. A fact's doubt is the posterior chance that it has no effect."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.calibration import level_shift
from ehr_rationale.scorecard.sampling import SCREEN_EXAMPLES
from ehr_rationale.scorecard.screen import Screen
from ehr_rationale.tokens.examples import ID, Examples

MIN_TERM = 0.15  # log odds
CHANCE_SHARE, SURE_DOUBT = 0.03, 0.3
# With so few cases hardly any fact is sure, and a bound would leave nothing to predict from.
FEW_CASES = 80
DOUBT_STEPS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 1.0)
FIRST_SCORE, NEXT_SCORE = 3.0, 2.0  # standard errors


def evidence_weights(examples: Examples) -> Array:
    """A patient's index dates with one label are no more evidence than one of them, nor is a large weight."""
    groups = np.unique(2 * examples.patients + examples.labels, return_inverse=True)[1]
    weights = examples.weights.astype(float)
    return np.asarray(weights * weights.sum() / (np.bincount(groups, weights) ** 2).sum())


def _sure(screen: Screen, doubts: Array, sample: Examples) -> Array:
    """[ids]: the surest facts, as many as keep the expected share of chance reasons on all pages within bounds."""
    is_noticeable = np.abs(screen.terms(sample)) >= MIN_TERM
    uses = np.bincount(sample.column(ID)[is_noticeable], minlength=len(doubts))
    order = np.argsort(doubts, kind="stable")
    chance_share = np.cumsum((uses * doubts)[order]) / np.maximum(np.cumsum(uses[order]), 1)
    scarcity = FEW_CASES / max(1, np.bincount(sample.labels, minlength=2).min())
    is_sure = np.zeros(len(doubts), bool)
    is_sure[order] = chance_share <= max(CHANCE_SHARE, scarcity**2)
    is_sure &= doubts <= max(SURE_DOUBT, np.sqrt(scarcity))
    return is_sure | screen.marked


def _adds_clearly(added: Array, log_odds: Array, val: Examples, standard_errors: float) -> bool:
    """A score test of whether `added` predicts the labels beyond `log_odds`."""
    weights = evidence_weights(val)
    risks = expit(log_odds + level_shift(log_odds, val.labels, weights))
    curvature = weights * risks * (1 - risks)
    centred = added - np.average(added, weights=curvature)
    slope, information = centred @ (weights * (val.labels - risks)), curvature @ centred**2
    return bool(slope > standard_errors * np.sqrt(information))


def without_chance_facts(screen: Screen, doubts: Array, sample: Examples, val: Examples) -> Screen:
    """Real records have many weak reasons, each in doubt. The least doubtful join while the rest hold on validation."""

    def only(is_kept: Array) -> Screen:
        return replace(screen, weights=screen.weights * is_kept[:, None])

    val = val.sample(SCREEN_EXAMPLES)
    with_all = screen.log_odds(val)
    is_kept, needed = _sure(screen, doubts, sample), FIRST_SCORE
    for doubt in DOUBT_STEPS:
        joining = ~is_kept & (doubts <= doubt)
        if not screen.weights[joining].any():
            continue
        log_odds = only(is_kept).log_odds(val)
        if not _adds_clearly(with_all - log_odds, log_odds, val, needed):
            break
        is_kept, needed = is_kept | joining, NEXT_SCORE
    return only(is_kept)
