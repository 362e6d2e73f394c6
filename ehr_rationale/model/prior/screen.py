"""A fitted screen. A token's term depends on that token alone, so it passes on nothing of the rest of a history."""

from dataclasses import dataclass, fields, replace

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.model.prior.bases import BASES, context_bases
from ehr_rationale.tokens.examples import ID, SCORE, STRENGTH, Examples


@dataclass(frozen=True)
class Screen:
    weights: Array  # [ids, BASES], each id's own and its ancestors' together
    variances: Array  # [ids] of a token's term, from the error of fitting
    marked: Array  # [ids] true where a training patient had the fact marked
    read_as: Array  # [ids] the id itself, or the unknown one for a shortcut that was dropped
    baseline: Array  # [context bases + 1]; the last is the intercept

    def arrays(self) -> dict[str, Array]:
        return {field.name: np.ascontiguousarray(getattr(self, field.name)) for field in fields(self)}

    def terms(self, examples: Examples) -> Array:
        """[tokens] in log odds."""
        ids = examples.column(ID)
        has_term = self.weights.any(1)[ids]
        tokens, terms = examples.keep(has_term).columns(), np.zeros(len(ids), np.float32)
        used = (
            (basis, weights) for basis, weights in zip(BASES.values(), self.weights.T, strict=True) if weights.any()
        )
        terms[has_term] = sum(weights[tokens[ID]] * basis(tokens) for basis, weights in used)
        return terms

    def offsets(self, examples: Examples) -> Array:
        """[examples]: the log odds with no fact."""
        return np.asarray(context_bases(examples.context) @ self.baseline[:-1] + self.baseline[-1], np.float32)

    def log_odds(self, examples: Examples) -> Array:
        """[examples]: the screen's own prediction, from every fact."""
        return self.offsets(examples) + np.concatenate([block.total(self.terms(block)) for block in examples.blocks()])

    def applied(self, examples: Examples) -> Examples:
        """The examples as networks are given them: with each token's term, and without dropped shortcuts."""
        ids = np.concatenate([block.column(ID) for block in examples.blocks()])
        terms = np.concatenate([self.terms(block) for block in examples.blocks()])
        columns = {SCORE: terms, STRENGTH: np.abs(terms) + self.marked[ids]}
        if (self.read_as != np.arange(len(self.read_as))).any():
            columns[ID] = self.read_as[ids]
        return replace(examples.with_columns(**columns), offsets=self.offsets(examples))
