"""What every model does, with or without a network: select a few tokens, and predict from those alone."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import BLOCK_TOKENS, GROUP, Examples


class Selection(NamedTuple):
    """One value for each token."""

    kept: Array
    scores: Array

    @classmethod
    def everything(cls, examples: Examples) -> "Selection":
        count = examples.lengths.sum()
        return cls(np.ones(count, bool), np.full(count, np.inf, np.float32))


class Groups(NamedTuple):
    """Some groups of tokens in some examples, ordered by example."""

    rows: Array
    numbers: Array  # in the GROUP column

    @classmethod
    def of(cls, examples: Examples, kept: Array) -> "Groups":
        keys = np.unique(_keys(examples)[kept])
        return cls(keys >> 32, keys & 0xFFFFFFFF)

    def places(self, examples: Examples) -> Array:
        """[tokens]: which of these groups each token is in. Every token must be in one."""
        return np.asarray(np.searchsorted((self.rows << 32) + self.numbers, _keys(examples)))


def _keys(examples: Examples) -> Array:
    return np.asarray((examples.owners() << 32) + examples.column(GROUP).astype(np.int64))


class Scores(NamedTuple):
    logits: Array  # [examples, classes]
    empty_logits: Array  # [examples, classes] with nothing selected
    kept: Array  # [tokens]
    removed: Groups  # each kept group
    logits_without: Array  # [groups, classes]
    shares: Array | None = None  # [groups]: what each adds to the log odds, for a model that is a sum

    @classmethod
    def joined(cls, parts: list["Scores"]) -> "Scores":
        """Scores of consecutive examples, as one."""
        offsets = np.cumsum([0, *(len(part.logits) for part in parts[:-1])])
        rows = np.concatenate([part.removed.rows + offset for part, offset in zip(parts, offsets, strict=True)])
        shares = [part.shares for part in parts if part.shares is not None]
        return cls(
            logits=np.concatenate([part.logits for part in parts]),
            empty_logits=np.concatenate([part.empty_logits for part in parts]),
            kept=np.concatenate([part.kept for part in parts]),
            removed=Groups(rows, np.concatenate([part.removed.numbers for part in parts])),
            logits_without=np.concatenate([part.logits_without for part in parts]),
            shares=np.concatenate(shares) if shares else None,
        )


class Rationalizer(ABC):
    @abstractmethod
    def select(self, examples: Examples) -> Selection: ...

    @abstractmethod
    def logits(self, shown: Examples) -> Array:
        """[examples, classes], from every token that is given."""

    def conceal(self, examples: Examples, kept: Array) -> Examples:
        """What the prediction is made from when only `kept` is selected."""
        return examples.keep(kept)

    def shown(self, examples: Examples, selection: Selection) -> Examples:
        return self.conceal(examples, selection.kept)

    def rationales(self, examples: Examples) -> Examples:
        """What is shown of each example, holding one block of full examples at a time."""
        return examples.with_parts(self.shown(block, self.select(block)) for block in examples.blocks())

    def predict(self, examples: Examples) -> Array:
        """[examples, classes]: the whole model's logits."""
        return self.logits(self.rationales(examples))

    def logits_without(self, shown: Examples, removed: Groups) -> list[Array]:
        """[removals, classes] in parts: each example again, less one group."""
        results = []
        filled = np.cumsum(shown.lengths[removed.rows]) // BLOCK_TOKENS
        for part in np.split(np.arange(len(filled)), np.flatnonzero(np.diff(filled)) + 1):
            if len(part):
                copies = shown.take(removed.rows[part])
                kept = copies.column(GROUP) != np.repeat(removed.numbers[part], copies.lengths)
                results.append(self.logits(self.conceal(copies, kept)))
        return results

    def score(self, grouped: Examples, selection: Selection) -> Scores:
        """Tokens with the same number in the GROUP column are removed together."""
        shown, removed = self.shown(grouped, selection), Groups.of(grouped, selection.kept)
        logits, empty = self.logits(shown), self.logits(self.conceal(grouped, np.zeros_like(selection.kept)))
        without = np.concatenate([logits[:0], *self.logits_without(shown, removed)])
        return Scores(logits, empty, selection.kept, removed, without)


class Additive(Rationalizer):
    """A model of one outcome whose log odds are each example's offset plus a share for each shown token."""

    @abstractmethod
    def shares(self, shown: Examples) -> Array:
        """[tokens] in log odds, from the tokens that are given and no others."""

    def log_odds(self, shown: Examples) -> Array:
        return np.concatenate([block.offsets + block.total(self.shares(block)) for block in shown.blocks()])

    def logits(self, shown: Examples) -> Array:
        return np.pad(self.log_odds(shown)[:, None], ((0, 0), (1, 0)))

    def score(self, grouped: Examples, selection: Selection) -> Scores:
        scores, shown = super().score(grouped, selection), grouped.keep(selection.kept)
        places = scores.removed.places(shown)
        return scores._replace(shares=np.bincount(places, self.shares(shown), len(scores.removed.rows)))
