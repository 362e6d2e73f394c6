"""Stages, epochs, early stopping and checkpoints.

Every epoch is seeded from its own number, so a run that resumes from a checkpoint needs no saved random
state to end exactly where an unbroken one would.
"""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from ehr_rationale.errors import TrainingError
from ehr_rationale.networks.batch import collate
from ehr_rationale.networks.batching import inference_batches, training_batches
from ehr_rationale.networks.devices import seed
from ehr_rationale.networks.methods.base import Method, Stage
from ehr_rationale.networks.training.checkpoint import (
    Checkpoint,
    Position,
    Weights,
    moments_of,
    restore_moments,
    snapshot,
)
from ehr_rationale.networks.training.step import Stepper
from ehr_rationale.networks.training.team import Team
from ehr_rationale.observer import Observer
from ehr_rationale.tokens.examples import Examples, Splits

STEPS_PER_EPOCH, SMALLEST_BATCH = 64, 32


def _running_average(networks: nn.Module, span: float) -> AveragedModel:
    """A plain mean for the first `span` steps, and a moving one after them. It generalises better than the last."""

    def update(averages: list[Tensor], latest: list[Tensor], taken: Tensor | int) -> None:
        torch._foreach_lerp_(averages, latest, 1 / min(int(taken) + 1, span))

    return AveragedModel(networks, multi_avg_fn=update)  # type: ignore[arg-type]


@dataclass
class Trainer:
    method: Method
    team: Team
    observer: Observer = field(default_factory=Observer)
    checkpoint: Path | None = None

    def fit(self, splits: Splits) -> list[dict[str, Any]]:
        """Train every stage, from the checkpoint if there is one. Returns one record for each epoch."""
        self.method.to(self.team.device).eval()
        state = self.team.on_main(lambda: self._start(splits))
        self.method.load_state_dict(state.weights)
        self._save(state.position, state.best, state.moments)
        for stage in self.method.stages()[state.position.stage :]:
            self._run_stage(stage, splits, state)
            state = self._save(Position(stage=state.position.stage + 1, history=state.position.history))
        return state.position.history

    def _start(self, splits: Splits) -> Checkpoint:
        if self.checkpoint and self.checkpoint.exists():
            return Checkpoint.read(self.checkpoint)
        self.method.set_up(splits)
        return Checkpoint(Position(), snapshot(self.method))

    def _save(self, position: Position, best: Weights | None = None, moments: Weights | None = None) -> Checkpoint:
        state = Checkpoint(position, snapshot(self.method), best or {}, moments or {})
        self.team.on_main(lambda: state.write(self.checkpoint) if self.checkpoint else None)
        return state

    def _seed(self, position: Position) -> np.random.Generator:
        key = [self.method.settings.seed, position.stage, position.epoch]
        seed(int(np.random.default_rng([*key, self.team.rank + 1]).integers(2**62)), self.team.device)
        return np.random.default_rng(key)

    def _run_stage(self, stage: Stage, splits: Splits, state: Checkpoint) -> None:
        self.observer.begin(f"{stage.name}: preparing")
        position, best, networks = state.position, state.best, nn.ModuleList(stage.trains)
        self._seed(position)
        if stage.begin and position.epoch == 0:
            stage.begin(splits)
        train, val = stage.data(splits) if stage.data else splits
        if stage.start_competes and position.epoch == 0:
            position.best_loss, best = self._validate(stage, val), snapshot(networks)
        settings = self.method.settings.optimiser
        size = settings.batch_size or int(np.clip(len(train) // STEPS_PER_EPOCH, SMALLEST_BATCH, stage.largest_batch))
        stepper = self._stepper(stage, state, per_epoch=-(-len(train) // size))
        while position.epoch < stage.epochs and position.epochs_since_best < settings.patience:
            started = time.perf_counter()
            loss, candidate = self._run_epoch(stage, stepper, train, size, position)
            val_loss = self._validate_with(candidate, stage, val)
            if not math.isfinite(loss + val_loss):
                raise TrainingError(
                    f"The loss diverged in epoch {position.epoch + 1} of '{stage.name}', so no model was saved. "
                    "Train again with a lower learning_rate (or causal_weight) in --config."
                )
            position.epoch += 1
            position.epochs_since_best += 1
            if val_loss < position.best_loss or not stage.stops_early:
                position.best_loss, position.epochs_since_best, best = val_loss, 0, candidate
            record = {"stage": stage.name, "epoch": position.epoch, "examples": len(train), "loss": loss}
            position.history.append(record | {"val_loss": val_loss, "seconds": time.perf_counter() - started})
            position.scaler = stepper.scaler.state_dict()
            self._save(position, best, moments_of(stepper.optimizer))
        networks.load_state_dict(best)
        if stage.end:
            stage.end(splits)

    def _stepper(self, stage: Stage, state: Checkpoint, per_epoch: int) -> Stepper:
        steps, done = stage.epochs * per_epoch, state.position.epoch * per_epoch
        stepper = Stepper(stage, self.method.settings, self.team, steps, done)
        restore_moments(stepper.optimizer, state.moments)
        if state.position.scaler:
            stepper.scaler.load_state_dict(state.position.scaler)
        return stepper

    def _run_epoch(
        self, stage: Stage, stepper: Stepper, train: Examples, size: int, position: Position
    ) -> tuple[float, Weights]:
        """The mean loss, and the weights that the epoch puts forward."""
        rng, networks = self._seed(position), nn.ModuleList(stage.trains)
        batches = training_batches(train.lengths, size, rng)
        self.observer.begin(stage.name, total=stage.epochs * len(batches), done=position.epoch * len(batches))
        span = self.method.settings.optimiser.averaging * len(batches)
        average = _running_average(networks, span) if span > 1 else None
        total = torch.zeros((), device=self.team.device)
        stepper.objective.train()
        for rows in batches:
            total += stepper(collate(train.take(rows), rng))
            if average is not None:
                average.update_parameters(networks)
            self.observer.advance()
        stepper.objective.eval()
        loss = self.team.total(total) / self.team.size / len(batches)
        return loss, snapshot(networks if average is None else average.module)

    def _validate_with(self, weights: Weights, stage: Stage, val: Examples) -> float:
        networks = nn.ModuleList(stage.trains)
        own = snapshot(networks)
        networks.load_state_dict(weights)
        loss = self._validate(stage, val)
        networks.load_state_dict(own)
        return loss

    @torch.no_grad()
    def _validate(self, stage: Stage, val: Examples) -> float:
        check, total = stage.check or stage.loss, torch.zeros((), device=self.team.device)
        for rows in inference_batches(val)[self.team.share]:
            batch = collate(val.take(rows)).to(self.team.device)
            total += (check(batch) * batch.weights).sum()
        return self.team.total(total) / len(val)
