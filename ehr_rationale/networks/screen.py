"""The screen: a sparse regression that tells the networks which codes carry signal, and where to start.

It is a sum over tokens, so a token's screen score depends on that token alone and passes on nothing about
the rest of the history.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from ehr_rationale.examples import CONTEXT, COUNT, ID, MARK, RECENCY, UNKNOWN, Array, Examples
from ehr_rationale.metrics.lasso import fit_lasso
from ehr_rationale.networks.batch import Batch

BASES = 3
RECENCY_DAYS = 365.0
MAX_EXAMPLES = 100_000
# Wider columns are cheaper under an L1 penalty.
MARKED_SCALE = 3.0
CONTEXT_SCALE = 10.0


def _bases(times: Tensor) -> Tensor:
    """[..., BASES]: the code is present; it is recent; it is repeated."""
    recency, _, count = times.unbind(-1)
    recent = torch.exp(-recency / RECENCY_DAYS) * (recency != UNKNOWN)
    return torch.stack([torch.ones_like(count), recent, count.clamp(min=1).log() / 2], -1)


class Screen(nn.Module):
    """Until it is fitted, every score is zero and every node is live."""

    lineage: Tensor  # [ids, depth]
    live: Tensor  # [ids] 1 where a node has an embedding
    marked: Tensor  # [ids] true where a training patient had the code marked
    weights: Tensor  # [ids, BASES] summed over each id's lineage
    baseline: Tensor  # [CONTEXT + 1] age, sex and the intercept

    def __init__(self, lineage: Array) -> None:
        super().__init__()
        self.register_buffer("lineage", torch.from_numpy(lineage.copy()))
        self.register_buffer("live", (torch.arange(len(lineage)) > 0).float())
        self.register_buffer("marked", torch.zeros(len(lineage), dtype=torch.bool))
        self.register_buffer("weights", torch.zeros(len(lineage), BASES))
        self.register_buffer("baseline", torch.zeros(CONTEXT + 1))

    def forward(self, batch: Batch) -> Tensor:
        """[B, T] in log odds."""
        return (self.weights[batch.ids] * _bases(batch.times)).sum(-1)

    def offset(self, batch: Batch) -> Tensor:
        """[B]: the log odds with no code."""
        return (batch.context * self.baseline[:-1]).sum(1) + self.baseline[-1]

    def strength(self, tokens: Array) -> Array:
        """[tokens]: the size of each row's score. Marked codes come first."""
        ids, times = torch.from_numpy(tokens[:, ID]).long(), torch.from_numpy(tokens[:, RECENCY : COUNT + 1])
        return ((self.weights.cpu()[ids] * _bases(times)).sum(-1).abs() + self.marked.cpu()[ids]).numpy()

    def fit(self, train: Examples, adaptive: bool) -> None:
        for block in train.blocks():
            tokens = block.tokens()
            self.marked[torch.from_numpy(tokens[tokens[:, MARK] == 1, ID]).long()] = True
        train = train.sample(MAX_EXAMPLES)
        marked = self.marked.cpu().numpy()
        scale = np.r_[np.tile(np.where(marked, MARKED_SCALE, 1.0), BASES), np.full(CONTEXT, CONTEXT_SCALE)]
        features = sparse.vstack([self._features(block) for block in train.blocks()]) @ sparse.diags_array(scale)
        coefficients, intercept = fit_lasso(features.tocsr(), train.labels, adaptive)
        coefficients = coefficients * scale
        nodes = torch.from_numpy(coefficients[:-CONTEXT].reshape(BASES, -1).T).to(self.weights)
        self.weights.copy_(nodes[self.lineage].sum(1))
        self.live.copy_((nodes != 0).any(1) | self.marked)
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
