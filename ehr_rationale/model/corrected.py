"""A scorecard with the encoder's corrections. It is still a sum, over the shown facts and no others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ehr_rationale.arrays import Array
from ehr_rationale.facts.courses import in_a_sentence
from ehr_rationale.scorecard.scorecard import Scorecard
from ehr_rationale.tokens.examples import ID, RECENCY, SCORE, SPAN, UNIT, Examples, ranges
from ehr_rationale.tokens.ranking import top_above
from ehr_rationale.tokens.rationalizer import Additive, Selection
from ehr_rationale.tokens.sequences import CEILING, FLOOR, SHARE, sequences

if TYPE_CHECKING:
    from ehr_rationale.networks.methods.corrector import Corrector

MOST_FACTS = 12  # that the encoder reads of one example
LARGEST_SHARE = 6.0  # log odds
# In log odds: a smaller correction has no say in what is shown, and one below the second is not worth a timeline.
SLIGHT, NOTICEABLE = 0.1, 0.25
JITTER = 0.3  # a network's output moves by up to this part of itself when a fact that means nothing is taken out
BLOCK_TOKENS = 100_000  # fewer than elsewhere, since each example is copied for each fact that is taken out
TIMING, SEQUENCE = "The timing of", "The order and timing of"  # how the encoder's findings are named


def _read(rows: Array, facts: Examples, shares: Array) -> Array:
    """[tokens]: those that have a vector. Where there are too many, those with the largest shares."""
    has_vector = rows[facts.column(ID), 0] > 0
    return top_above(facts, has_vector * (1 + np.abs(shares)), 0, np.full(len(facts), MOST_FACTS))


def to_read(scorecard: Scorecard, rows: Array, facts: Examples, shares: Array) -> Examples:
    """The events that the encoder is given. Their bounds are the scorecard's rule of signs."""
    largest = np.full(len(shares), LARGEST_SHARE)
    floors = scorecard.signed(facts, -largest) * (not scorecard.rule.raising_only)
    bounds = {FLOOR: np.minimum(floors, shares), CEILING: np.maximum(scorecard.signed(facts, largest), shares)}
    return sequences(facts, _read(rows, facts, shares), **bounds, **{SHARE: shares, SCORE: facts.column(SCORE)})


class _Pulls(NamedTuple):
    """How taking out one token changes the share of another in the same example."""

    removed: Array
    others: Array
    changes: Array


@dataclass(frozen=True)
class Corrected(Additive):
    scorecard: Scorecard
    encoder: "Corrector"

    def shares(self, shown: Examples) -> Array:
        shares = self.scorecard.shares(shown)
        events = to_read(self.scorecard, self.encoder.rows, shown, shares)
        shares[events.column(UNIT)] = self.encoder.shares(events)
        return shares

    def _has_vector(self, facts: Examples) -> Array:
        return np.asarray(self.encoder.rows[facts.column(ID), 0] > 0)

    def _pulls(self, facts: Examples, shares: Array, wanted: Array) -> _Pulls:
        """Takes out each wanted token in turn."""
        tokens = np.flatnonzero(wanted)
        rows, firsts = facts.owners()[tokens], np.cumsum(facts.lengths) - facts.lengths
        copies = facts.take(rows)
        others, removed = ranges(firsts[rows], copies.lengths), np.repeat(tokens, copies.lengths)
        stays = others != removed
        removed, others, without = removed[stays], others[stays], self.shares(copies.keep(stays))
        changes = shares[others] - without
        is_real = np.abs(changes) > JITTER * np.maximum(np.abs(shares[others]), np.abs(without))
        return _Pulls(removed[is_real], others[is_real], changes[is_real])

    def select(self, examples: Examples) -> Selection:
        parts = [self._select(block) for block in examples.blocks(BLOCK_TOKENS)]
        return Selection(*map(np.concatenate, zip(*parts, strict=True)))

    def _select(self, examples: Examples) -> Selection:
        """The encoder reads more than will be shown, since a pattern's facts may be weak by themselves."""
        is_listed = self.scorecard.select(examples).kept | self._has_vector(examples)
        worth = np.full(len(is_listed), np.nan)
        worth[is_listed] = self._worth(examples.keep(is_listed))
        return self.scorecard.select(examples, worth)

    def _worth(self, facts: Examples) -> Array:
        """[tokens]: a fact's corrected share, or what it does to the shares of those that are shown for their own.

        NaN leaves a fact to the scorecard.
        """
        shares, rule = self.shares(facts), self.scorecard.rule
        worth = np.where(np.abs(shares - self.scorecard.shares(facts)) > SLIGHT, np.abs(shares), np.nan)
        leads = self.scorecard.select(facts, worth).kept
        alone = facts.keep(leads)
        needs_others = alone.total(np.abs(self.shares(alone) - shares[leads])) > SLIGHT
        pulls = self._pulls(facts, shares, self._has_vector(facts) & ~leads & needs_others[facts.owners()])
        pulled = np.bincount(pulls.removed, pulls.changes * leads[pulls.others], len(shares))
        pulled = pulled if rule.raising_only else np.abs(pulled)
        return np.where(pulled > SLIGHT, np.fmax(worth, pulled), worth)

    def sentences(self, shown: Examples, name: Callable[[int], str]) -> Iterator[tuple[Array, str, str]]:
        """For each noticeable correction, the tokens that it depends on, their sentence and its general name."""
        shares, has_vector = self.shares(shown), self._has_vector(shown)
        is_corrected = np.abs(shares - self.scorecard.shares(shown)) >= NOTICEABLE
        pulls = self._pulls(shown, shares, has_vector & (shown.total(is_corrected) > 0)[shown.owners()])
        is_link = (np.abs(pulls.changes) >= NOTICEABLE) & has_vector[pulls.others]
        links = (np.ones(is_link.sum()), (pulls.removed[is_link], pulls.others[is_link]))
        numbers = connected_components(sparse.coo_array(links, shape=(len(shares),) * 2), directed=False)[1]
        tokens, ids = np.flatnonzero(np.isin(numbers, numbers[is_corrected])), shown.column(ID)
        tokens, name = tokens[np.argsort(numbers[tokens])], cache(name)
        began = shown.column(RECENCY) + shown.column(SPAN)
        for own in np.split(tokens, np.flatnonzero(np.diff(numbers[tokens])) + 1) if len(tokens) else ():
            in_order = ids[own[np.argsort(-began[own], kind="stable")]].tolist()
            names = list(dict.fromkeys(in_a_sentence(name(token)) for token in in_order))
            yield own, _called(names), _called(sorted(names))


def _called(names: list[str]) -> str:
    *others, last = names
    return f"{SEQUENCE} {'; '.join(others)} and {last}" if others else f"{TIMING} {last}"
