"""A fitted screen. A token's term depends on that token alone, so it passes on nothing of the rest of a history."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.scorecard.bases import BASES, context_bases
from ehr_rationale.scorecard.interactions import Interactions
from ehr_rationale.tokens.examples import ID, SCORE, STRENGTH, TERM, Examples
from ehr_rationale.tokens.store import TokenStore


@dataclass(frozen=True)
class Screen:
    weights: Array  # [ids, BASES], each id's own and its ancestors' together
    variances: Array  # [ids] of a token's term, from the error of fitting
    marked: Array  # [ids] true where a training patient had the fact marked
    read_as: Array  # [ids] the id itself, or the unknown one for a shortcut that was dropped
    baseline: Array  # [context bases + 1]; the last is the intercept
    interactions: Interactions

    def arrays(self) -> dict[str, Array]:
        named = vars(self) | vars(self.interactions)
        return {name: np.ascontiguousarray(values) for name, values in named.items() if name != "interactions"}

    @classmethod
    def of(cls, arrays: Mapping[str, Array]) -> "Screen":
        """The inverse of `arrays`."""
        own = dict(arrays)
        interactions = Interactions(*(own.pop(field.name) for field in fields(Interactions)))
        return cls(**own, interactions=interactions)

    def terms(self, examples: Examples) -> Array:
        """[tokens] in log odds."""
        ids = examples.column(ID)
        has_term = np.asarray(self.weights.any(1))[ids]
        tokens, terms = examples.keep(has_term).columns(), np.zeros(len(ids), np.float32)
        used = (
            (basis, weights) for basis, weights in zip(BASES.values(), self.weights.T, strict=True) if weights.any()
        )
        terms[has_term] = sum(weights[tokens[ID]] * basis(tokens) for basis, weights in used)
        return terms

    def offsets(self, examples: Examples) -> Array:
        """[examples]: the log odds with no fact."""
        return np.asarray(context_bases(examples.context) @ self.baseline[:-1] + self.baseline[-1], np.float32)

    def scores(self, examples: Examples) -> Array:
        """[tokens]: each term, for a patient of this age and sex."""
        return self.interactions.in_context(examples, examples.column(ID), self.terms(examples))

    def log_odds(self, examples: Examples) -> Array:
        """[examples]: the screen's own prediction, from every fact."""

        def added(block: Examples) -> Array:
            ids, terms = block.column(ID), self.terms(block)
            beside_others = terms * (self.interactions.together(block, ids, terms) - 1)
            return block.total(self.interactions.in_context(block, ids, terms) + beside_others)

        return np.asarray(self.offsets(examples) + np.concatenate([added(block) for block in examples.blocks()]))

    def applied(self, examples: Examples) -> Examples:
        """The examples as networks are given them: with each token's score, and without dropped shortcuts."""

        def columns(block: Examples) -> dict[str, Array]:
            ids, terms = block.column(ID), self.terms(block)
            scores = self.interactions.in_context(block, ids, terms)
            found = {TERM: terms, SCORE: scores, STRENGTH: np.abs(scores) + self.marked[ids]}
            return found | ({ID: self.read_as[ids]} if drops_some else {})

        drops_some = (self.read_as != np.arange(len(self.read_as))).any()
        added = TokenStore.of(map(columns, examples.blocks())).columns
        return replace(examples.with_columns(**added), offsets=self.offsets(examples))
