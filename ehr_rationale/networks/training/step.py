"""One optimisation step, the same on one process or many."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.methods.base import Stage
from ehr_rationale.networks.training.team import Team
from ehr_rationale.settings.training import Training

MAX_GRADIENT_NORM = 1.0
WARMUP_SHARE = 0.1


def half_precision(settings: Training, device: torch.device) -> torch.dtype | None:
    """bfloat16 pays only where the hardware has it, and on a CPU only at a pretrained encoder's width."""
    if settings.optimiser.precision != "auto":
        return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(settings.optimiser.precision)
    if device.type == "cuda":
        pays = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        pays = bool(settings.network.encoder and torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if pays else None


class Objective(nn.Module):
    """A stage's networks as one module whose forward is the loss, which is what DDP needs to see."""

    def __init__(self, stage: Stage, half: torch.dtype | None = None) -> None:
        super().__init__()
        self.networks = nn.ModuleList(stage.trains)
        self._stage, self._half = stage, half

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(batch.ids.device.type, self._half, enabled=self._half is not None):
            return (self._stage.loss(batch) * batch.weights).sum()


def synchronised(objective: Objective, settings: Training, team: Team) -> nn.Module:
    """Its gradients are averaged over the processes."""
    if team.size == 1:
        return objective
    # Some pretrained encoders hold weights that no loss reaches.
    has_unused = bool(settings.network.encoder)
    return DistributedDataParallel(objective, find_unused_parameters=has_unused, broadcast_buffers=False)


def share_of(batch: Batch, team: Team) -> Batch:
    """This process's examples. One left with none runs a weightless example, to take part in the reduction."""
    if team.size == 1:
        return batch
    rows = np.arange(len(batch))[team.share]
    return batch.take(rows) if len(rows) else replace(batch.take(np.arange(1)), weights=torch.zeros(1))


def batch_loss(objective: nn.Module, batch: Batch, team: Team) -> Tensor:
    """Its gradient, averaged over the processes, is that of the whole batch's mean loss, however it divides."""
    loss: Tensor = objective(share_of(batch, team).to(team.device))
    return loss * team.size / len(batch)


def _parameter_groups(networks: Sequence[nn.Module], settings: Training) -> list[dict[str, Any]]:
    modules = (module for network in networks for module in network.modules())
    pretrained = {id(p) for module in modules if getattr(module, "is_pretrained", False) for p in module.parameters()}
    chosen, groups = settings.optimiser, defaultdict(list)
    for parameter in (p for network in networks for p in network.parameters() if p.requires_grad):
        rate = chosen.pretrained_learning_rate if id(parameter) in pretrained else chosen.learning_rate
        groups[rate, chosen.weight_decay if parameter.dim() > 1 else 0.0].append(parameter)
    return [
        {"params": members, "lr": rate, "initial_lr": rate, "weight_decay": decay}
        for (rate, decay), members in groups.items()
    ]


class Stepper:
    """Takes a stage's `steps` steps, of which `done` are taken. The rate rises for a tenth, then falls to zero."""

    def __init__(self, stage: Stage, settings: Training, team: Team, steps: int, done: int) -> None:
        half, self._team = half_precision(settings, team.device), team
        self.objective = synchronised(Objective(stage, half), settings, team)
        self.optimizer = torch.optim.AdamW(_parameter_groups(stage.trains, settings), fused=True)
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=half == torch.float16)
        self._parameters = list(self.objective.parameters())

        def rate(step: int) -> float:
            progress = (step + 0.5) / steps
            return min(progress / WARMUP_SHARE, (1 - progress) / (1 - WARMUP_SHARE))

        self._schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, rate, last_epoch=done - 1)

    def __call__(self, batch: Batch) -> Tensor:
        self.optimizer.zero_grad()
        loss = batch_loss(self.objective, batch, self._team)
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._schedule.step()
        return loss.detach()
