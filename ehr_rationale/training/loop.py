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
from accelerate import Accelerator
from torch import nn

from ehr_rationale.errors import TrainingError
from ehr_rationale.model.methods.base import Method, Stage
from ehr_rationale.model.networks.batch import collate
from ehr_rationale.model.networks.batching import inference_batches, training_batches
from ehr_rationale.observer import Observer
from ehr_rationale.tokens.examples import Examples, Splits
from ehr_rationale.training.averaging import RunningAverage
from ehr_rationale.training.checkpoint import Checkpoint, Position, Weights, moments_of, restore_moments, snapshot
from ehr_rationale.training.processes import lead
from ehr_rationale.training.step import Objective, new_optimizer, take_step

STEPS_PER_EPOCH = 64
BATCH_SIZES = (32, 256)


@dataclass
class Trainer:
    method: Method
    accelerator: Accelerator
    observer: Observer = field(default_factory=Observer)
    checkpoint: Path | None = None

    def fit(self, splits: Splits) -> list[dict[str, Any]]:
        """Train every stage, from the checkpoint if there is one. Returns one record for each epoch."""
        self.method.to(self.accelerator.device).eval()
        state = lead(self.accelerator, lambda: self._start(splits))
        self.method.load_state_dict(state.weights)
        for stage in self.method.stages()[state.position.stage :]:
            self._run_stage(stage, splits, state)
            state = self._save(Position(stage=state.position.stage + 1, history=state.position.history))
        return state.position.history

    def _start(self, splits: Splits) -> Checkpoint:
        if self.checkpoint and self.checkpoint.exists():
            return Checkpoint.read(self.checkpoint)
        self.observer.begin(self.method.survey_name)
        self.method.survey(splits)
        return self._save(Position())

    def _save(self, position: Position, best: Weights | None = None, moments: Weights | None = None) -> Checkpoint:
        state = Checkpoint(position, snapshot(self.method), best or {}, moments or {})
        if self.checkpoint and self.accelerator.is_main_process:
            state.write(self.checkpoint)
        return state

    def _seed(self, position: Position) -> np.random.Generator:
        key = [self.method.settings.seed, position.stage, position.epoch]
        torch.manual_seed(int(np.random.default_rng([*key, self.accelerator.process_index + 1]).integers(2**62)))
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
        objective, optimizer = self._prepare(stage, state)
        while position.epoch < stage.epochs and position.epochs_since_best < self.method.settings.patience:
            started = time.perf_counter()
            average = RunningAverage(networks)
            loss = self._run_epoch(stage, objective, optimizer, average, train, position)
            with average.applied():
                val_loss, candidate = self._validate(stage, val), snapshot(networks)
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
            position.scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else {}
            self._save(position, best, moments_of(optimizer))
        networks.load_state_dict(best)
        self.accelerator.free_memory()
        if stage.end:
            stage.end(splits)

    def _prepare(self, stage: Stage, state: Checkpoint) -> tuple[nn.Module, torch.optim.Optimizer]:
        optimizer = new_optimizer(stage.trains, self.method.settings)
        restore_moments(optimizer, state.moments)
        if state.position.scaler and self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(state.position.scaler)
        objective, optimizer = self.accelerator.prepare(Objective(stage), optimizer)
        return objective, optimizer

    def _run_epoch(
        self,
        stage: Stage,
        objective: nn.Module,
        optimizer: torch.optim.Optimizer,
        average: RunningAverage,
        train: Examples,
        position: Position,
    ) -> float:
        rng = self._seed(position)
        size = self.method.settings.batch_size or int(np.clip(len(train) // STEPS_PER_EPOCH, *BATCH_SIZES))
        batches = training_batches(train.lengths, size, rng)
        done, steps = position.epoch * len(batches), stage.epochs * len(batches)
        self.observer.begin(stage.name, total=steps, done=done)
        total = torch.zeros((), device=self.accelerator.device)
        objective.train()
        for step, rows in enumerate(batches, done):
            batch = collate(train.take(rows), rng)
            total += take_step(objective, optimizer, batch, (step + 0.5) / steps, self.accelerator)
            average.update(span=self.method.settings.averaging * len(batches))
            self.observer.advance()
        objective.eval()
        return float(self.accelerator.reduce(total, "mean")) / len(batches)

    @torch.no_grad()
    def _validate(self, stage: Stage, val: Examples) -> float:
        check, total = stage.check or stage.loss, torch.zeros((), device=self.accelerator.device)
        for rows in inference_batches(val)[self.accelerator.process_index :: self.accelerator.num_processes]:
            batch = collate(val.take(rows)).to(self.accelerator.device)
            total += (check(batch) * batch.weights).sum()
        return float(self.accelerator.reduce(total, "sum")) / len(val)
