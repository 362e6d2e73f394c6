"""A quick look at whether events' order or timing still tell of the outcome beyond the scorecard.

It takes a moment and needs no torch, so a cohort with nothing more to find does not pay for training an encoder.
Crude traits of each record are weighed on the training patients, and tried on validation.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import ID, Examples, Splits, ranges
from ehr_rationale.tokens.sequences import AGO, EARLIER, SINCE, TIME, UNTIL, shares_read

BANDS = 4  # into which an interval is cut
ORDERED_FACTS = 8  # of one example
PROMISING, CLEAR = 2.5, 3.0  # standard errors: for a trait in training, and for all of them together on validation
MIN_GAIN = 0.012  # as a share of the log loss

Traits = tuple[Array, Array]  # an example, and the number of a trait that it has


def _numbered(*parts: tuple[Array, int]) -> Array:
    """One number for each combination of values, given with how many each can take."""
    return np.asarray(np.ravel_multi_index([values for values, _ in parts], [size for _, size in parts]))


def _of_events(events: Examples, facts: Array, size: int, cuts: dict[str, Array]) -> Iterator[Traits]:
    """A fact with how long ago it was; and with a gap, and whether that was its first or its last."""
    ago, since = ((np.searchsorted(cuts[name], events.column(name)), BANDS + 1) for name in cuts)
    is_first, is_last = events.column(EARLIER) == 1, np.isnan(events.column(UNTIL))
    yield events.owners(), _numbered((facts, size), ago)
    yield events.owners(), _numbered((facts, size), since, (is_first, 2), (is_last, 2))


def _of_order(events: Examples, facts: Array, size: int, marks: Array) -> Iterator[Traits]:
    """Two and three facts in the order of their marked events."""
    owners = events.owners()[marks]
    order, counts = np.lexsort((events.column(TIME)[marks], owners)), np.bincount(owners, minlength=len(events))
    grid = np.zeros((len(events), max(counts.max(), ORDERED_FACTS)), np.int32)
    grid[owners, ranges(np.zeros_like(counts), counts)] = facts[marks][order]
    for length in (2, 3):
        places = np.array(list(combinations(range(ORDERED_FACTS), length)))
        rows, which = np.nonzero(places[:, -1] < counts[:, None])
        yield rows, _numbered(*((grid[rows, place], size) for place in places[which].T))


def _traits(events: Examples, rows: Array, cuts: dict[str, Array]) -> Iterator[Traits]:
    facts, size = rows[events.column(ID)], rows.max() + 1
    yield from _of_events(events, facts, size, cuts)
    for end in (SINCE, UNTIL):
        yield from _of_order(events, facts, size, np.isnan(events.column(end)))


def _cuts(values: Array) -> Array:
    """The last is infinite, which gives NaN a band of its own."""
    known = values[~np.isnan(values)]
    return np.append(np.quantile(known, np.arange(1, BANDS) / BANDS) if len(known) else [], np.inf)


def _errors(events: Examples) -> tuple[Array, Array]:
    """[examples]: the scorecard's weighted errors, and their variances."""
    risks = expit(events.offsets + shares_read(events))
    errors = events.labels - risks
    centred = errors - np.average(errors, weights=events.weights)
    return events.weights * centred, events.weights**2 * risks * (1 - risks)


def has_signal(splits: Splits, rows: Array) -> bool:
    """`splits` are events, and `rows` [ids] number their facts."""
    train, val = splits
    cuts = {name: _cuts(train.column(name)) for name in (AGO, SINCE)}
    (errors, variances), guesses = _errors(train), np.zeros(len(val))
    for (owners, traits), (val_owners, val_traits) in zip(*(_traits(part, rows, cuts) for part in splits), strict=True):
        size = max(traits.max(initial=0), val_traits.max(initial=0)) + 1
        excess, variance = np.bincount(traits, errors[owners], size), np.bincount(traits, variances[owners], size) + 5
        weights = excess / variance * (excess**2 > PROMISING**2 * variance)
        guesses += np.bincount(val_owners, weights[val_traits], len(val))
    agreement = _errors(val)[0] * (guesses - np.average(guesses, weights=val.weights))
    evidence = agreement.sum() / max(np.linalg.norm(np.bincount(val.patients, agreement)), 1e-9)
    rate = np.average(val.labels, weights=val.weights)
    loss = -len(val) * (rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
    return bool(evidence > CLEAR and evidence**2 / 2 > MIN_GAIN * loss)
