"""Fitting a method's networks, the same for facts and for words."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.devices import own_random_state, repeatable, seed, threads_for
from ehr_rationale.networks.methods import build_method
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.networks.training.loop import Trainer
from ehr_rationale.networks.training.team import Team
from ehr_rationale.observer import Observer
from ehr_rationale.tokens.examples import Splits

History = list[dict[str, Any]]  # a record of each epoch


class TrainingInput(NamedTuple):
    """What every process needs in order to train."""

    splits: Splits
    blueprint: Blueprint


class FitMethod(Protocol):
    def __call__(
        self, given: TrainingInput, observer: Observer, checkpoint: Path | None = None
    ) -> tuple[Method, History]: ...


def fit_as(
    team: Team, given: TrainingInput, observer: Observer, checkpoint: Path | None = None
) -> tuple[Method, History]:
    """This process's part in a training. Only the main one needs the checkpoint."""
    settings = given.blueprint.settings
    with threads_for(settings.network), own_random_state(team.device), repeatable(team.device):
        seed(settings.seed, team.device)
        method = build_method(given.blueprint)
        return method, Trainer(method, team, observer, checkpoint).fit(given.splits)


def fit_method(given: TrainingInput, observer: Observer, checkpoint: Path | None = None) -> tuple[Method, History]:
    """Train on this process alone."""
    return fit_as(Team.alone(), given, observer, checkpoint)
