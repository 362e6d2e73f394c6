"""The screen: a sparse regression that tells the networks which codes carry signal, and where to start.

It is a sum over tokens, so a token's screen score depends on that token alone and passes on nothing about
the rest of the history.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.lasso import MIN_EXAMPLES_PER_COLUMN, fit_lasso
from ehr_rationale.model.networks.batch import Batch
from ehr_rationale.tokens.examples import CONTEXT, COUNT, ID, MARK, RECENCY, UNKNOWN, Examples

BASES = 3
RECENCY_DAYS = 365.0
MAX_EXAMPLES, MAX_TOKENS = 100_000, 1_200_000
# Wider columns are cheaper under an L1 penalty.
MARKED_SCALE, ANCESTOR_SCALE, CONTEXT_SCALE = 3.0, 0.6, 10.0
BASE_SCALES = (1.0, 0.7, 0.7)
TYPICAL_BASES = (1.0, 0.5, 0.3)
# A code that scores only through its ancestors gets a vector of its own once this many patients have it.
FREQUENT, NOTICEABLE = 20, 0.03
# The screen's opinion weighs as much as the labels of a cohort with this many cases.
ANCHOR_CASES = 1500


def _bases(times: Tensor) -> Tensor:
    """[..., BASES]: the code is present; it is recent; it is repeated."""
    recency, _, count = times.unbind(-1)
    recent = torch.exp(-recency / RECENCY_DAYS) * (recency != UNKNOWN)
    return torch.stack([torch.ones_like(count), recent, count.clamp(min=1).log() / 2], -1)


def _sample(train: Examples) -> tuple[Examples, float]:
    """A sample of bounded size that spares the rarer class, and the log odds that undo its bias."""
    size = min(MAX_EXAMPLES, int(MAX_TOKENS / max(1, train.lengths.mean())))
    rng, classes = np.random.default_rng(0), [np.flatnonzero(train.labels == label) for label in (0, 1)]
    drawn = [rng.permutation(rows)[: max(size // 2, size - (len(train) - len(rows)))] for rows in classes]
    controls, cases = (len(rows) / len(kept) for rows, kept in zip(classes, drawn, strict=True))
    return train.take(np.sort(np.concatenate(drawn))), float(np.log(cases / controls))


class Screen(nn.Module):
    """Until it is fitted, every score is zero and every node is live."""

    lineage: Tensor  # [ids, depth]
    live: Tensor  # [ids] 1 where a node has an embedding
    marked: Tensor  # [ids] true where a training patient had the code marked
    effects: Tensor  # [ids] each node's own share of a typical token's score
    weights: Tensor  # [ids, BASES] summed over each id's lineage
    baseline: Tensor  # [CONTEXT + 1] age, sex and the intercept
    anchor: Tensor  # the screen's share in a training target

    def __init__(self, lineage: Array) -> None:
        super().__init__()
        self.register_buffer("lineage", torch.from_numpy(lineage.copy()))
        self.register_buffer("live", (torch.arange(len(lineage)) > 0).float())
        self.register_buffer("marked", torch.zeros(len(lineage), dtype=torch.bool))
        self.register_buffer("effects", torch.zeros(len(lineage)))
        self.register_buffer("anchor", torch.tensor(0.0))
        self.register_buffer("weights", torch.zeros(len(lineage), BASES))
        self.register_buffer("baseline", torch.zeros(CONTEXT + 1))

    def forward(self, batch: Batch) -> Tensor:
        """[B, T] in log odds."""
        return (self.weights[batch.ids] * _bases(batch.times)).sum(-1)

    def offset(self, batch: Batch) -> Tensor:
        """[B]: the log odds with no code."""
        return (batch.context * self.baseline[:-1]).sum(1) + self.baseline[-1]

    def targets(self, batch: Batch) -> Tensor:
        """[B]: each label, drawn towards the screen's risk. The fewer the cases, the less noise is left to fit."""
        risks = torch.sigmoid((self(batch) * batch.real).sum(1) + self.offset(batch))
        return torch.lerp(batch.labels.float(), risks, self.anchor)

    def strength(self, tokens: Array) -> Array:
        """[tokens]: the size of each row's score. Marked codes come first."""
        ids, times = torch.from_numpy(tokens[:, ID]).long(), torch.from_numpy(tokens[:, RECENCY : COUNT + 1])
        return ((self.weights.cpu()[ids] * _bases(times)).sum(-1).abs() + self.marked.cpu()[ids]).numpy()

    def fit(self, train: Examples, adaptive: bool) -> None:
        carriers = np.zeros(len(self.lineage))
        for block in train.blocks():
            tokens = block.tokens()
            carriers += np.bincount(tokens[:, ID].astype(np.int64), minlength=len(carriers))
            self.marked[torch.from_numpy(tokens[tokens[:, MARK] == 1, ID]).long()] = True
        self.anchor.fill_(ANCHOR_CASES / (ANCHOR_CASES + np.bincount(train.labels, minlength=2).min()))
        is_code = carriers >= MIN_EXAMPLES_PER_COLUMN
        by_node = np.where(self.marked.cpu(), MARKED_SCALE, np.where(is_code, 1, ANCESTOR_SCALE))
        scale = np.r_[np.outer(BASE_SCALES, by_node).ravel(), np.full(CONTEXT, CONTEXT_SCALE)]
        sample, shift = _sample(train)
        features = sparse.vstack([self._features(block) for block in sample.blocks()], format="csr")
        frequent = (features != 0).sum(0)[: len(carriers)] >= FREQUENT
        features = features @ sparse.diags_array(scale)
        coefficients, intercept = fit_lasso(features, sample.labels, adaptive)
        self._adopt(coefficients * scale, intercept + shift, frequent)

    def _adopt(self, coefficients: Array, intercept: float, frequent: Array) -> None:
        nodes = torch.from_numpy(coefficients[:-CONTEXT].reshape(BASES, -1).T).to(self.weights)
        self.effects.copy_(nodes @ nodes.new_tensor(TYPICAL_BASES))
        self.weights.copy_(nodes[self.lineage].sum(1))
        inherits = torch.from_numpy(frequent).to(self.marked) & (self.weights.abs().sum(1) >= NOTICEABLE)
        self.live.copy_((self.effects != 0) | self.marked | inherits)
        self.baseline.copy_(torch.from_numpy(np.r_[coefficients[-CONTEXT:], intercept]))

    def _features(self, examples: Examples) -> sparse.csr_array:
        """[examples, BASES * ids + CONTEXT]: each basis, summed over the tokens under each node."""
        lineage, tokens = self.lineage.cpu().numpy(), examples.tokens()
        ids, depths = np.nonzero(lineage)
        under = sparse.csr_array((np.ones(len(ids)), (ids, lineage[ids, depths])), shape=(len(lineage),) * 2)
        where, shape = (examples.owners(), tokens[:, ID].astype(np.int64)), (len(examples), len(lineage))
        bases = _bases(torch.from_numpy(tokens[:, RECENCY : COUNT + 1])).numpy().T
        columns = [sparse.csr_array((basis, where), shape=shape) @ under for basis in bases]
        return sparse.hstack([*columns, sparse.csr_array(examples.context)], format="csr")
