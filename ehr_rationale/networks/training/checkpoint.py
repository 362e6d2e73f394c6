"""Where training stands after an epoch, in one file that is replaced whole."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from ehr_rationale.errors import RunError
from ehr_rationale.files import replacing

Weights = dict[str, Tensor]


def snapshot(module: nn.Module) -> Weights:
    return {name: value.detach().cpu().clone().contiguous() for name, value in module.state_dict().items()}


@dataclass
class Position:
    stage: int = 0
    epoch: int = 0  # finished in this stage
    best_loss: float = math.inf
    epochs_since_best: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)


@dataclass
class Checkpoint:
    position: Position
    weights: Weights
    best: Weights = field(default_factory=dict)
    moments: Weights = field(default_factory=dict)

    def write(self, path: Path) -> None:
        parts = {"weights": self.weights, "best": self.best, "moments": self.moments}
        tensors = {f"{part}/{name}": value for part, values in parts.items() for name, value in values.items()}
        with replacing(path) as draft:
            draft.write_bytes(save(tensors, {"position": json.dumps(asdict(self.position))}))

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        parts: dict[str, Weights] = {"weights": {}, "best": {}, "moments": {}}
        try:
            with safe_open(path, "pt") as file:
                for key in file.keys():  # noqa: SIM118 - not a dict
                    part, _, name = key.partition("/")
                    parts[part][name] = file.get_tensor(key).clone()
                return cls(Position(**json.loads(file.metadata()["position"])), **parts)
        except (SafetensorError, KeyError, ValueError, TypeError) as error:
            raise RunError(f"The checkpoint {path} is damaged ({error}). Train again without --resume.") from error


def moments_of(optimizer: torch.optim.Optimizer) -> Weights:
    state = optimizer.state_dict()["state"]
    return {f"{index}.{name}": value.cpu() for index, values in state.items() for name, value in values.items()}


def restore_moments(optimizer: torch.optim.Optimizer, moments: Weights) -> None:
    state: dict[int, Weights] = {}
    for key, value in moments.items():
        index, _, name = key.partition(".")
        state.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
