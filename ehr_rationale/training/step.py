"""One optimisation step, the same on one process or many."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from ehr_rationale.model.methods.base import Stage
from ehr_rationale.model.networks.batch import Batch
from ehr_rationale.model.networks.encoder import Encoder
from ehr_rationale.settings.training import Training

MAX_GRADIENT_NORM = 1.0
WARMUP_SHARE = 0.1


class Objective(nn.Module):
    """A stage's networks as one module whose forward is the loss, which is what DDP needs to see."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.networks = nn.ModuleList(stage.trains)
        self._loss = (stage.loss,)

    def forward(self, batch: Batch) -> Tensor:
        return (self._loss[0](batch) * batch.weights).sum()


def share_of(batch: Batch, accelerator: Accelerator) -> Batch:
    """This process's examples. One left with none runs a weightless example, to take part in the reduction."""
    if accelerator.num_processes == 1:
        return batch
    rows = np.arange(len(batch))[accelerator.process_index :: accelerator.num_processes]
    return batch.take(rows) if len(rows) else replace(batch.take(np.arange(1)), weights=torch.zeros(1))


def backward(objective: nn.Module, batch: Batch, accelerator: Accelerator) -> Tensor:
    """Leaves the gradient of the whole batch's mean loss on every process, however unevenly the batch divides."""
    loss: Tensor = objective(share_of(batch, accelerator).to(accelerator.device))
    loss = loss * accelerator.num_processes / len(batch)
    accelerator.backward(loss)
    return loss.detach()


def new_optimizer(networks: Sequence[nn.Module], settings: Training) -> torch.optim.Optimizer:
    encoders = [module for network in networks for module in network.modules() if isinstance(module, Encoder)]
    pretrained = {id(p) for encoder in encoders for p in encoder.transformer.parameters() if settings.encoder}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in (p for network in networks for p in network.parameters() if p.requires_grad):
        rate = settings.pretrained_learning_rate if id(parameter) in pretrained else settings.learning_rate
        groups.setdefault((rate, settings.weight_decay if parameter.dim() > 1 else 0.0), []).append(parameter)
    return torch.optim.AdamW(
        [{"params": members, "peak": rate, "weight_decay": decay} for (rate, decay), members in groups.items()],
        fused=True,
    )


def take_step(
    objective: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch, progress: float, accelerator: Accelerator
) -> Tensor:
    """`progress` through the stage, in (0, 1), sets the learning rate: up for a tenth, then down to zero."""
    for group in optimizer.param_groups:
        group["lr"] = group["peak"] * min(progress / WARMUP_SHARE, (1 - progress) / (1 - WARMUP_SHARE))
    optimizer.zero_grad()
    loss = backward(objective, batch, accelerator)
    accelerator.clip_grad_norm_(objective.parameters(), MAX_GRADIENT_NORM)
    optimizer.step()
    return loss
