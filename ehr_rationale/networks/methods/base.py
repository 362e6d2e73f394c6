"""What the training loop and the scorer ask of every method."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ehr_rationale.arrays import Array
from ehr_rationale.networks.batch import Batch, collate
from ehr_rationale.networks.batching import inference_batches
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.devices import threads_for
from ehr_rationale.tokens.examples import UNKNOWN, Examples, Splits, ranges
from ehr_rationale.tokens.rationalizer import Rationalizer

Loss = Callable[[Batch], Tensor]  # [B], one value for each example


@dataclass(frozen=True)
class Stage:
    """One pass of the training loop over some of a method's networks."""

    name: str
    trains: Sequence[nn.Module]
    loss: Loss
    epochs: int
    check: Loss | None = None  # what early stopping watches, if not the loss
    start_competes: bool = False  # keep the starting weights unless an epoch beats them
    stops_early: bool = True
    largest_batch: int = 256  # where the settings leave the size to follow from the number of examples
    begin: Callable[[Splits], None] | None = None
    # Called again when a run resumes, so it may use only networks that this stage does not train.
    data: Callable[[Splits], Splits] | None = None
    end: Callable[[Splits], None] | None = None


def task_loss(logits: Tensor, batch: Batch) -> Tensor:
    return nn.functional.cross_entropy(logits, batch.labels, reduction="none")


def mark_loss(scores: Tensor, batch: Batch) -> Tensor:
    """ExPred's Equation 1: each unit weighs the inverse of its class's share. Zero for unmarked examples."""
    marked, unmarked = batch.marks == 1, batch.marks == 0
    weights = marked / marked.sum(1, keepdim=True).clamp(min=1) + unmarked / unmarked.sum(1, keepdim=True).clamp(min=1)
    losses = nn.functional.binary_cross_entropy_with_logits(scores, marked.float(), reduction="none")
    return (weights * losses * (batch.marks != UNKNOWN)).sum(1)


class Method(nn.Module, Rationalizer):
    marked_share: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint, self.settings = blueprint, blueprint.settings
        # Dividing by this makes a batch's mark loss, on average, the mean over its marked examples.
        self.register_buffer("marked_share", torch.tensor(1.0))

    @property
    def device(self) -> torch.device:
        return self.marked_share.device

    def set_up(self, splits: Splits) -> None:
        """Whatever is learned without gradients, before the first stage."""
        self.marked_share.fill_(max(splits.train.is_marked().sum(), 1) / len(splits.train))

    @abstractmethod
    def stages(self) -> list[Stage]: ...

    @abstractmethod
    def classify(self, batch: Batch) -> Tensor:
        """[B, classes] from every token of the batch."""

    def label_loss(self, batch: Batch) -> Tensor:
        return task_loss(self.classify(batch), batch)

    def predictor_stage(
        self, name: str, predictor: nn.Module, epochs: int, data: Callable[[Splits], Splits] | None = None
    ) -> Stage:
        """Behind a screen the predictor starts as good as it, and so must improve on validation to change at all."""
        return Stage(name, [predictor], self.label_loss, epochs, start_competes=self.settings.screen, data=data)

    def logits(self, shown: Examples) -> Array:
        return self.run(shown, lambda batch: (self.classify(batch), batch.units))[0]

    def for_tokens(self, examples: Examples, compute: Callable[[Batch], Tensor]) -> Array:
        """[tokens], from a function that gives [B, U]."""
        filled = examples.take(examples.lengths > 0)
        return self.run(filled, lambda batch: (batch.labels, compute(batch)))[1] if len(filled) else np.zeros(0, "f")

    @torch.no_grad()
    def run(self, examples: Examples, compute: Callable[[Batch], tuple[Tensor, Tensor]]) -> tuple[Array, Array]:
        """[examples, ...] and [tokens], from a function that gives [B, ...] and [B, U]."""
        batches, starts = inference_batches(examples), np.cumsum(examples.lengths) - examples.lengths
        by_example, by_token = [], np.zeros(examples.lengths.sum(), np.float32)
        with threads_for(self.settings.network):
            for rows in batches:
                batch = collate(examples.take(rows)).to(self.device)
                whole, units = compute(batch)
                by_example.append(whole.float().cpu().numpy())
                tokens = batch.per_token(units)[batch.real]
                by_token[ranges(starts[rows], examples.lengths[rows])] = tokens.float().cpu().numpy()
        return np.concatenate(by_example)[np.argsort(np.concatenate(batches))], by_token
