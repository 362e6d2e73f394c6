"""What a trained method says about examples: its rationales, its logits, and how they change under removal."""

from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.model.methods.base import Method, Selection, Units
from ehr_rationale.tokens.examples import UNIT, Examples


class Scores(NamedTuple):
    logits: Array  # [examples, classes]
    kept: Array  # [tokens]
    removed: Units  # each kept group
    logits_without: Array  # [groups, classes]


def logits_of(method: Method, examples: Examples) -> Array:
    """The whole model: select, then predict."""
    return method.logits(method.rationales(examples))


def score(method: Method, examples: Examples, groups: Array, selection: Selection) -> Scores:
    """Tokens that share a number in `groups`, such as a code's occurrences or a phrase, are removed together."""
    grouped = examples.with_field(UNIT, groups)
    whole = method.shown(examples, selection)
    # The soft variant's mask is by unit, so groups take the units' place only for the removals.
    removed = Units.of(grouped, selection.kept)
    return Scores(
        method.logits(whole), selection.kept, removed, method.logits_without(method.shown(grouped, selection), removed)
    )


def joined(parts: list[Scores]) -> Scores:
    """Scores of consecutive examples, as one."""
    offsets = np.cumsum([0, *(len(part.logits) for part in parts)])
    rows = np.concatenate([part.removed.rows + offset for part, offset in zip(parts, offsets, strict=False)])
    removed = Units(rows, np.concatenate([part.removed.units for part in parts]))
    logits, kept, without = (np.concatenate([part[field] for part in parts]) for field in (0, 1, 3))
    return Scores(logits, kept, removed, without)
