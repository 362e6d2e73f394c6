"""Facts' dated events as examples in their own right: each event is a token, and each fact a unit.

An event is described by its own fact's events and by the index time. Nothing tells of a fact that was not chosen.
"""

from dataclasses import replace

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import (
    COUNT,
    ID,
    RECENCY,
    UNKNOWN,
    Examples,
    ranges,
    token_columns,
)

# The logarithm of one plus the hours to the index time, since the fact's previous event, and until its next.
# Each is NaN where there is no such thing.
INTERVALS = AGO, SINCE, UNTIL = "ago", "since", "until"
# In hours from the newest event that is read. Only differences are used, and small numbers keep those exact.
TIME = "time"
LEVEL = "level"  # its reading as a normal score, or NaN
EARLIER = "earlier"  # how many of its fact's events came before
# What the scorecard gives the event's fact, in log odds, and the bounds that a correction must keep that within.
SHARE, FLOOR, CEILING = "share", "floor", "ceiling"

# Of one fact, the first event is read and the newest ones. Attention over all would grow with their square.
NEWEST = 11
HOUR = 3_600  # seconds


def _interval(seconds: Array) -> Array:
    return np.asarray(np.log1p(np.abs(seconds) / HOUR))


def _ranks(owners: Array, moments: Array) -> Array:
    """Each event's place in time within its example. Events of one moment share a place."""
    order = np.lexsort((moments, owners))
    places, counts = np.cumsum(np.diff(moments[order], prepend=np.nan) != 0), np.bincount(owners)
    ranks = np.empty_like(places)
    ranks[order] = places - places[(np.cumsum(counts) - counts)[owners[order]]]
    return ranks


def sequences(facts: Examples, chosen: Array, **per_fact: Array) -> Examples:
    """The chosen facts' events, fact by fact. An event's UNIT is its fact's place among all the tokens of `facts`."""
    tokens, moments, readings = facts.events(chosen)
    counts = np.bincount(tokens, minlength=len(chosen))
    earlier, is_first = ranges(np.zeros_like(counts), counts), np.diff(tokens, prepend=-1) != 0
    since = np.where(is_first, np.nan, _interval(np.diff(moments, prepend=0)))
    has_index = facts.column(RECENCY)[tokens] != UNKNOWN
    features = {AGO: np.where(has_index, _interval(moments), np.nan), SINCE: since, UNTIL: np.roll(since, -1)}
    features |= {EARLIER: earlier, COUNT: counts[tokens], LEVEL: readings}
    features |= {name: values[tokens] for name, values in per_fact.items()}

    is_read = is_first | (counts[tokens] - earlier <= NEWEST)
    tokens, moments = tokens[is_read], moments[is_read]
    owners, newest = facts.owners()[tokens], np.full(len(facts), -np.inf)
    np.maximum.at(newest, owners, moments)
    features = {name: values[is_read] for name, values in features.items()} | {TIME: (moments - newest[owners]) / HOUR}
    columns = token_columns(facts.column(ID)[tokens], tokens, _ranks(owners, moments), None, **features)
    return replace(facts, event_store=None).with_tokens(columns, np.bincount(owners, minlength=len(facts)))


def shares_read(events: Examples) -> Array:
    """[examples]: the sum of the scorecard's shares for the facts that are among the events."""
    return events.total(events.column(SHARE) * events.unit_starts())
