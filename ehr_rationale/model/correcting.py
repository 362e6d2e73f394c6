"""Training the encoder to correct a scorecard, and deciding whether that earned it a place."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.discrimination import auc
from ehr_rationale.model.corrected import Corrected, to_read
from ehr_rationale.model.glance import has_signal
from ehr_rationale.observer import Observer
from ehr_rationale.scorecard.scorecard import Scorecard, parties
from ehr_rationale.settings.training import NO_ENCODER, Training
from ehr_rationale.tokens.examples import ID, SCORE, Examples, Splits, TokenSpace
from ehr_rationale.tokens.sequences import TIME, shares_read

if TYPE_CHECKING:
    from ehr_rationale.networks.training.fitting import FitMethod

LEADING, COMMON, MIN_CARRIERS = 24, 12, 20
MIN_IMPORTANCE = 0.01  # as a share of the leading fact's
IDLE = 0.05  # log odds
# The work is bounded, however large the cohort and however long its histories.
SURVEYED_EXAMPLES, MOST_EXAMPLES, MOST_EVENTS = 5_000, 60_000, 800_000
# To be kept, the encoder adds this much AUC on validation, and so many standard errors of it.
MIN_GAIN, CLEAR = 0.005, 2.5


class Correction(NamedTuple):
    model: Corrected | None = None  # None unless the encoder is kept
    gain: float | None = None  # in AUC on validation; None if it was not trained
    history: tuple[dict[str, Any], ...] = ()


def _vector_rows(scorecard: Scorecard, sample: Examples, unread: Array) -> Array:
    """[ids, 1]: a vector for the facts of each course, those that matter most and the commonest. The rest have 0."""
    ids, size, rows = sample.column(ID), len(unread), np.zeros(len(unread), np.int64)
    is_dated = np.bincount(sample.events(~unread[ids]).tokens, minlength=len(ids)) > 0
    carriers = np.bincount(ids, is_dated, size) * (np.arange(size) == scorecard.read_as)
    is_known = carriers >= MIN_CARRIERS
    importance = np.bincount(ids, scorecard.shares(sample) ** 2, size) * is_known
    leading = np.argsort(-importance, kind="stable")[:LEADING]
    # A fact with no weight was never compared between sites, and could be one site's habit.
    common = np.argsort(-carriers, kind="stable")[: 0 if np.ptp(sample.sites) else COMMON]
    for side in (side for course in scorecard.courses for side in (course.first, course.then) if side):
        rows[list(side.tokens)] = side.node
    own = np.r_[leading[importance[leading] > MIN_IMPORTANCE * importance.max()], common[is_known[common]]]
    rows[own] = own
    return np.unique(np.r_[0, rows * ~unread], return_inverse=True)[1][1:, None]


def _thinned(examples: Examples, most: float) -> Examples:
    """About so many, half of them cases if there are enough, weighted to stand for the rest."""
    counts = np.bincount(examples.labels, minlength=2)
    chances = (np.maximum(most / 2, most - counts[::-1]) / counts.clip(min=1)).clip(max=1)[examples.labels]
    drawn = np.random.default_rng(0).random(len(examples)) < chances
    return replace(examples, weights=(examples.weights / chances * drawn.mean()).astype(np.float32)).take(drawn)


def _with_idle_facts_thinned(scorecard: Scorecard, facts: Examples) -> Examples:
    """Half of the facts that say nothing go. Or the encoder would lean on a common one, which pages must then show."""
    is_idle = np.abs(facts.column(SCORE)) < IDLE
    for course, found in scorecard.findings(facts):
        is_idle[np.concatenate([tokens for tokens, _ in parties(course, found, facts.owners())])] = False
    return facts.keep(~is_idle | (np.random.default_rng(0).random(len(is_idle)) < 0.5))


def _events(scorecard: Scorecard, rows: Array, facts: Examples) -> Examples:
    """What the encoder learns from. The shares of the facts that it does not read join each example's offset."""
    parts, offsets = [], []
    for block in facts.blocks():
        shares = scorecard.shares(block)
        parts.append(to_read(scorecard, rows, block, shares))
        offsets.append(block.offsets + block.total(shares) - shares_read(parts[-1]))
    events = replace(facts, event_store=None, offsets=np.concatenate(offsets).astype(np.float32))
    return events.with_parts(parts)


def _placements(examples: Examples, scores: Array) -> Array:
    """[examples]: each one's part in the AUC's error (DeLong's), weighted."""
    found = np.zeros(len(examples))
    for label, sign in ((1, 1), (0, -1)):
        own, others = examples.labels == label, examples.labels != label
        order = np.argsort(scores[others])
        passed = np.r_[0, np.cumsum(examples.weights[others][order])] / examples.weights[others].sum()
        below = sum(passed[np.searchsorted(scores[others][order], scores[own], side)] for side in ("left", "right")) / 2
        weights = examples.weights[own] / examples.weights[own].sum()
        found[own] = sign * weights * (below - weights @ below)
    return found


def _gain(model: Corrected, scorecard: Scorecard, val: Examples) -> tuple[float, float]:
    """In AUC, as each would be used; and its standard error, in which a patient's examples count as one."""
    new, old = (method.predict(val)[:, 1] for method in (model, scorecard))
    gain = (auc(val.labels, new, val.weights) or 0.5) - (auc(val.labels, old, val.weights) or 0.5)
    by_patient = np.bincount(val.patients, _placements(val, new) - _placements(val, old))
    return gain, float(np.linalg.norm(by_patient))


def corrected(
    scorecard: Scorecard,
    splits: Splits,
    applied: Callable[[Examples], Examples],
    unread: Array,
    space: TokenSpace,
    settings: Training,
    fit_method: "FitMethod",
    observer: Observer,
) -> Correction:
    """`applied` gives examples their terms and offsets. `unread` [ids] are facts that the encoder must leave alone."""
    train, val = splits
    can_be_judged = np.ptp(val.labels) > 0 and not np.array_equal(val.patients, train.patients)
    if settings.network.encoder == NO_ENCODER or train.event_store is None or not can_be_judged:
        return Correction()
    survey = applied(train.sample(SURVEYED_EXAMPLES))
    # A dropped shortcut is read as the unknown fact, and must not come back under that name.
    rows = _vector_rows(scorecard, survey, unread | (np.arange(len(unread)) == space.unknown))
    surveyed = _events(scorecard, rows, survey)
    if not surveyed.column(TIME).any():  # no record has two moments
        return Correction()
    most = min(MOST_EXAMPLES, MOST_EVENTS / surveyed.lengths.mean())
    facts = Splits(applied(_thinned(train, most)), applied(_thinned(val, most / 2)))
    events = Splits(*(_events(scorecard, rows, part) for part in facts))
    if settings.network.encoder is None and not has_signal(events, rows[:, 0]):
        return Correction()

    from ehr_rationale.networks.blueprint import Blueprint
    from ehr_rationale.networks.methods.corrector import Corrector
    from ehr_rationale.networks.training.fitting import TrainingInput

    events = events._replace(train=_events(scorecard, rows, _with_idle_facts_thinned(scorecard, facts.train)))
    encoder, history = fit_method(TrainingInput(events, Blueprint.new(settings, space, rows)), observer)
    assert isinstance(encoder, Corrector)
    observer.begin("Judging the encoder")
    baseline = np.r_[scorecard.baseline[:-1], scorecard.baseline[-1] + encoder.intercept.item()]
    model = Corrected(replace(scorecard, baseline=baseline.astype(scorecard.baseline.dtype)), encoder)
    gain, error = _gain(model, scorecard, facts.val)
    return Correction(model if gain >= max(MIN_GAIN, CLEAR * error) else None, gain, tuple(history))
