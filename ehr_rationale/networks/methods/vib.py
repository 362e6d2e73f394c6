"""The sparse information bottleneck (Paranjape et al., 2020)."""

import torch
from torch import Tensor
from torch.distributions import Bernoulli, kl_divergence

from ehr_rationale.arrays import Array
from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.heads import Predictor, Selector
from ehr_rationale.networks.masks import pack, relaxed_bernoulli, top_units
from ehr_rationale.networks.methods.base import Method, Stage, mark_loss, task_loss
from ehr_rationale.tokens.examples import Examples
from ehr_rationale.tokens.ranking import allowance, top_tokens
from ehr_rationale.tokens.rationalizer import Selection

_MAX_PRIOR = 0.99


class Vib(Method):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.selector = Selector(blueprint)
        self.predictor = Predictor(blueprint)

    def stages(self) -> list[Stage]:
        networks = [self.selector, self.predictor]
        return [
            Stage("Selector and predictor", networks, self.loss, self.settings.optimiser.epochs, check=self.hard_loss)
        ]

    def loss(self, batch: Batch) -> Tensor:
        scores = self.selector(batch)
        return self.bottleneck_loss(batch, scores, self.predictor(batch, self.sample(batch, scores)))

    def sample(self, batch: Batch, scores: Tensor) -> Tensor:
        return relaxed_bernoulli(scores, batch.noise[..., 0], self.settings.bottleneck.temperature)

    def bottleneck_loss(self, batch: Batch, scores: Tensor, logits: Tensor) -> Tensor:
        marks = self.settings.mark_weight[0] * mark_loss(scores, batch) / self.marked_share
        return (
            task_loss(logits, batch) + self.settings.bottleneck.sparsity_weight * self._sparsity(batch, scores) + marks
        )

    def _sparsity(self, batch: Batch, scores: Tensor) -> Tensor:
        """KL(Bernoulli(sigmoid(score)) || Bernoulli(share)), averaged over each example's units."""
        budget = self.settings.budget
        counts = batch.units.sum(1, keepdim=True).clamp(min=1).expand_as(scores)
        prior = (budget / counts).clamp(max=_MAX_PRIOR) if budget >= 1 else torch.full_like(scores, budget)
        return batch.unit_mean(kl_divergence(Bernoulli(logits=scores, validate_args=False), Bernoulli(prior)))

    def sizes(self, batch: Batch) -> Array:
        return allowance(self.settings.budget, batch.unit_counts)

    def hard_loss(self, batch: Batch) -> Tensor:
        """The loss as the model will be used: on the top units, with nothing else in sight."""
        sizes = self.sizes(batch)
        kept = top_units(batch, self.selector(batch), sizes)
        return task_loss(self.predictor(pack(batch, kept, sizes)), batch)

    def select(self, examples: Examples) -> Selection:
        scores = self.for_tokens(examples, self.selector)
        return Selection(top_tokens(examples, scores, self.settings.budget), scores)

    def classify(self, batch: Batch) -> Tensor:
        return self.predictor(batch)  # type: ignore[no-any-return]
