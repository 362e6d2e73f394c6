"""Algorithm 1 of On Causal Rationalization (Zhang, Wu, Wang, Cai and Cai, 2022), and its bounded term of 2023."""

import numpy as np
import torch
from torch import Tensor

from ehr_rationale.arrays import Array
from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.masks import flips, pack, top_units
from ehr_rationale.networks.methods.base import Stage, task_loss
from ehr_rationale.networks.methods.vib import Vib
from ehr_rationale.tokens.ranking import allowance

# Flipping a unit that the sample had turned off changes nothing, and rounding must not decide its gradient.
ROUNDING = 1e-5


def _mean_by_example(batch: Batch, rows: Array, values: Tensor) -> Tensor:
    """[flips] to [B]. An example with nothing to flip gets zero."""
    counts = batch.tensor(np.bincount(rows, minlength=len(batch))).clamp(min=1)
    return values.new_zeros(len(batch)).index_add(0, batch.tensor(rows), values) / counts


class CausalRationalization(Vib):
    def stages(self) -> list[Stage]:
        networks = [self.selector, self.predictor]
        warmup = int(self.settings.optimiser.epochs * self.settings.causal_term.warmup_share)
        stages = [
            Stage("Warm-up", networks, self.loss, warmup, check=self.hard_loss, stops_early=False),
            Stage(
                "Causal term", networks, self.causal_loss, self.settings.optimiser.epochs - warmup, check=self.hard_loss
            ),
        ]
        return [stage for stage in stages if stage.epochs]

    def flip_counts(self, batch: Batch) -> Array:
        """The paper's k: a share of the length, drawn from the selected units."""
        counts = np.minimum(allowance(self.settings.causal_term.flip_share, batch.unit_counts), self.sizes(batch))
        return np.asarray(np.minimum(counts, self.settings.causal_term.max_flips or counts))

    def causal_loss(self, batch: Batch) -> Tensor:
        scores = self.selector(batch)
        sample = self.sample(batch, scores)
        logits = self.predictor(batch, sample)
        kept = top_units(batch, scores, self.sizes(batch))
        if self.settings.objective == "bounded":
            term = self._bounded_term(batch, kept, sample, logits)
        else:
            term = self._equation_3(batch, kept)
        return self.bottleneck_loss(batch, scores, logits) + self.settings.causal_term.causal_weight * term

    def _equation_3(self, batch: Batch, kept: Tensor) -> Tensor:
        """The loss on the rationale, less its mean with one unit flipped. All passes are packed into one batch."""
        rows, flipped = flips(batch, kept, self.flip_counts(batch))
        passes = batch.take(np.concatenate([np.arange(len(batch)), rows]))
        masks = torch.cat([kept, kept[batch.tensor(rows)] & ~flipped])
        losses = task_loss(self.predictor(pack(passes, masks, self.sizes(passes))), passes)
        whole, without = losses[: len(batch)], losses[len(batch) :]
        return _mean_by_example(batch, rows, whole[batch.tensor(rows)] - without)

    def _bounded_term(self, batch: Batch, kept: Tensor, sample: Tensor, logits: Tensor) -> Tensor:
        """-mean log(1 + max(0, p - p without j)). It is taken on the soft sample, so it trains the selector too."""
        rows, flipped = flips(batch, kept, self.flip_counts(batch))
        if not len(rows):
            return logits.new_zeros(len(batch))
        index, passes = batch.tensor(rows), batch.take(rows)
        whole = torch.exp(-task_loss(logits, batch)).detach()[index]
        without = torch.exp(-task_loss(self.predictor(passes, sample[index] * ~flipped), passes))
        return -_mean_by_example(batch, rows, torch.threshold(whole - without, ROUNDING, 0.0).log1p())
