"""What `train` needs from a kind of data: examples before the training, and figures after it."""

from typing import Any, NamedTuple, Protocol

from ehr_rationale.model.methods.base import Method
from ehr_rationale.model.networks.encoder import Blueprint
from ehr_rationale.observer import Observer
from ehr_rationale.runs.model import Model
from ehr_rationale.runs.workspace import Workspace
from ehr_rationale.tokens.examples import Splits


class Lesson(NamedTuple):
    """What every process needs in order to train."""

    splits: Splits
    blueprint: Blueprint
    is_audited: bool
    identity: str  # what the ids in `splits` stand for, so that a resumed run can tell that its data are the same


class Task(Protocol):
    """Only the main process calls these."""

    def prepare(self, space: Workspace, observer: Observer) -> Lesson: ...

    def conclude(
        self, method: Method, auditor: Method | None, space: Workspace, observer: Observer
    ) -> tuple[Model, dict[str, Any]]:
        """Write the run's patient-level files. Returns the model and the run's summary."""
