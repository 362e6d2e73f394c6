"""What a trained method says about examples: its rationales, its logits, and how they change under removal."""

from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.networks.methods.base import Groups, Method, Selection
from ehr_rationale.tokens.examples import Examples


class Scores(NamedTuple):
    logits: Array  # [examples, classes]
    empty_logits: Array  # [examples, classes] with nothing selected
    kept: Array  # [tokens]
    removed: Groups  # each kept group
    logits_without: Array  # [groups, classes]


def logits_of(method: Method, examples: Examples) -> Array:
    """The whole model: select, then predict."""
    return method.logits(method.rationales(examples))


def score(method: Method, grouped: Examples, selection: Selection) -> Scores:
    """Tokens with the same number in the GROUP column are removed together."""
    shown, removed = method.shown(grouped, selection), Groups.of(grouped, selection.kept)
    empty = method.conceal(grouped, np.zeros_like(selection.kept))
    without = method.logits_without(shown, removed)
    return Scores(method.logits(shown), method.logits(empty), selection.kept, removed, without)


def joined(parts: list[Scores]) -> Scores:
    """Scores of consecutive examples, as one."""
    offsets = np.cumsum([0, *(len(part.logits) for part in parts[:-1])])
    rows = np.concatenate([part.removed.rows + offset for part, offset in zip(parts, offsets, strict=True)])
    return Scores(
        logits=np.concatenate([part.logits for part in parts]),
        empty_logits=np.concatenate([part.empty_logits for part in parts]),
        kept=np.concatenate([part.kept for part in parts]),
        removed=Groups(rows, np.concatenate([part.removed.numbers for part in parts])),
        logits_without=np.concatenate([part.logits_without for part in parts]),
    )
