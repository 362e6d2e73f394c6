"""Fitting a method's networks, the same for facts and for words."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator

from ehr_rationale.model.fitted import threads_for
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.devices import repeatable
from ehr_rationale.networks.methods import build_method
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.networks.training.loop import Trainer
from ehr_rationale.observer import Observer
from ehr_rationale.tokens.examples import Splits


class TrainingInput(NamedTuple):
    """What every process needs in order to train."""

    splits: Splits
    blueprint: Blueprint


def fit_method(
    given: TrainingInput, accelerator: Accelerator, observer: Observer, checkpoint: Path | None = None
) -> tuple[Method, list[dict[str, Any]]]:
    """The trained method, and a record of each epoch."""
    settings = given.blueprint.settings
    with threads_for(settings.network), repeatable(accelerator.device):
        torch.manual_seed(settings.seed)
        method = build_method(given.blueprint)
        return method, Trainer(method, accelerator, observer, checkpoint).fit(given.splits)
