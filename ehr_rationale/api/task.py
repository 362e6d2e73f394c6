"""What `train` needs from a kind of data: examples before the networks are fitted, and a saved model after."""

from typing import Any, Protocol

from ehr_rationale.model.fitted import Model
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.networks.training.fitting import TrainingInput
from ehr_rationale.observer import Observer
from ehr_rationale.runs.workspace import Workspace


class Task(Protocol):
    """Only the main process calls these."""

    def read(self, space: Workspace, observer: Observer) -> TrainingInput: ...

    def identity(self) -> str:
        """What the ids in the examples stand for, so that a resumed run can tell that its data are the same."""

    def evaluate(self, method: Method, space: Workspace, observer: Observer) -> tuple[Model, dict[str, Any]]:
        """Write the run's patient-level files. Returns the model and the run's summary."""

    def close(self) -> None:
        """End any work in the background, however training ended."""
