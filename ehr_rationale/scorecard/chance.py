"""Keeping facts that may be luck off the page. A fact's doubt is the posterior chance that it has no effect."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.calibration import level_shift
from ehr_rationale.scorecard.scorecard import Scorecard
from ehr_rationale.tokens.examples import ID, Examples
from ehr_rationale.tokens.sampling import evidence_weights

MIN_TERM = 0.15  # log odds
CHANCE_SHARE, SURE_DOUBT = 0.05, 0.3
DOUBT_STEPS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 1.0)
# A fact whose own patients add less than this to the log likelihood only borrows its category's effect.
OWN_EVIDENCE, BORROWER_DOUBT = 1.0, 0.45
FIRST_SCORE, NEXT_SCORE = 3.0, 2.0  # standard errors
FEW_TO_MANY_CASES = (250, 500)  # with few, borrowers are doubted, and each step needs as much as the first


def _sure(terms: Array, doubts: Array, sample: Examples) -> Array:
    """[ids]: the surest facts, as many as keep the expected share of chance reasons on all pages within bounds."""
    uses = np.bincount(sample.column(ID)[np.abs(terms) >= MIN_TERM], minlength=len(doubts))
    order = np.argsort(doubts, kind="stable")
    is_sure = np.zeros(len(doubts), bool)
    is_sure[order] = np.cumsum((uses * doubts)[order]) <= CHANCE_SHARE * np.cumsum(uses[order])
    return np.asarray(is_sure & (doubts <= SURE_DOUBT))


def adds_clearly(added: Array, log_odds: Array, val: Examples, standard_errors: float, beyond: float = 0.0) -> bool:
    """A score test of whether the labels ask for `added` on top of `log_odds`, and for more than `beyond` of it."""
    weights, log_odds = evidence_weights(val), log_odds + beyond * added
    risks = expit(log_odds + level_shift(log_odds, val.labels, weights))
    curvature = weights * risks * (1 - risks)
    centred = added - np.average(added, weights=curvature)
    slope, information = centred @ (weights * (val.labels - risks)), curvature @ centred**2
    return bool(slope > standard_errors * np.sqrt(information))


def _levelled(scorecard: Scorecard, examples: Examples) -> Array:
    log_odds = scorecard.on_every_fact(examples)
    return np.asarray(log_odds + level_shift(log_odds, examples.labels, examples.weights))


def _evidence(examples: Examples, log_odds: Array, terms: Array, multiples: Array) -> Array:
    """[ids]: the log of how much likelier the labels are with a multiple of each fact's term than with none."""
    ids, owners = examples.column(ID), examples.owners()
    without, effects = log_odds[owners] - terms, terms * multiples[ids]
    gains = examples.labels[owners] * effects - np.logaddexp(0, without + effects) + np.logaddexp(0, without)
    return np.bincount(ids, gains * evidence_weights(examples)[owners], len(multiples))


def without_chance_facts(
    scorecard: Scorecard, doubts: Array, spared: Array, sample: Examples, val: Examples
) -> Scorecard:
    """Real records have many weak reasons, each in doubt. The least doubtful join while the rest hold on validation."""
    with_all, terms, ids = _levelled(scorecard, val), scorecard.terms(val), val.column(ID)
    sample_terms, doubts = scorecard.terms(sample), doubts.clip(1e-9, 1 - 1e-9)
    # Bayes's rule. A term is the effect, if there is one, times the chance that there is.
    doubts = expit(logit(doubts) - _evidence(val, with_all, terms, 1 / np.maximum(1 - doubts, 0.15)))
    if caution := float(np.interp(sample.labels.sum(), FEW_TO_MANY_CASES, (1, 0))):
        once = np.ones(len(doubts))
        own = _evidence(sample, _levelled(scorecard, sample), sample_terms, once)
        own += _evidence(val, with_all, terms, once)
        doubts = np.maximum(doubts, caution * BORROWER_DOUBT * (own < OWN_EVIDENCE))
    is_kept = _sure(sample_terms, doubts, sample) | scorecard.marked | scorecard.considered | spared
    needed = FIRST_SCORE
    for doubt in DOUBT_STEPS:
        joining = ~is_kept & (doubts <= doubt)
        if not scorecard.weights[joining].any():
            continue
        doubtful = val.total(terms * ~is_kept[ids])
        if not adds_clearly(doubtful, with_all - doubtful, val, needed):
            break
        is_kept, needed = is_kept | joining, NEXT_SCORE + caution * (FIRST_SCORE - NEXT_SCORE)
    # What a fact that is left out might have added is part of the range.
    squares = np.bincount(ids, terms**2, len(doubts)) / np.maximum(np.bincount(ids, minlength=len(doubts)), 1)
    variances = (scorecard.variances + squares * ~is_kept).astype(np.float32)
    return replace(scorecard, weights=scorecard.weights * is_kept[:, None], variances=variances)
