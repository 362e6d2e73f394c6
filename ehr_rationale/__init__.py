"""Predict a clinical outcome from a patient's record, and show the few facts the prediction was made from.

The names in `__all__` are the whole public interface. Each is imported when first used, so that reading a
saved page never waits for torch.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ehr_rationale.errors import EhrRatError, InputError, LeakError, RunError, TrainingError

if TYPE_CHECKING:
    from ehr_rationale.api.comparing import compare
    from ehr_rationale.api.drivers import drivers
    from ehr_rationale.api.estimator import RationaleModel
    from ehr_rationale.api.evaluating import evaluate
    from ehr_rationale.api.explaining import explain
    from ehr_rationale.api.exporting import export
    from ehr_rationale.api.histories import histories
    from ehr_rationale.api.monitoring import monitor
    from ehr_rationale.api.predicting import predict
    from ehr_rationale.api.preparing import plan, prepare
    from ehr_rationale.api.pretraining import pretrain
    from ehr_rationale.api.recalibrating import recalibrate
    from ehr_rationale.api.reporting import report
    from ehr_rationale.api.simulating import simulate
    from ehr_rationale.api.training import train
    from ehr_rationale.api.worklists import worklist

__all__ = [
    "EhrRatError",
    "InputError",
    "LeakError",
    "RationaleModel",
    "RunError",
    "TrainingError",
    "compare",
    "drivers",
    "evaluate",
    "explain",
    "export",
    "histories",
    "monitor",
    "plan",
    "predict",
    "prepare",
    "pretrain",
    "recalibrate",
    "report",
    "simulate",
    "train",
    "worklist",
]

_MODULES = {
    "RationaleModel": "estimator",
    "compare": "comparing",
    "drivers": "drivers",
    "evaluate": "evaluating",
    "explain": "explaining",
    "export": "exporting",
    "histories": "histories",
    "plan": "preparing",
    "monitor": "monitoring",
    "predict": "predicting",
    "prepare": "preparing",
    "pretrain": "pretraining",
    "recalibrate": "recalibrating",
    "report": "reporting",
    "simulate": "simulating",
    "train": "training",
    "worklist": "worklists",
}

# In a clone without symbolic links, as on Windows, `cli` and `vocab` are only beside this package.
if not Path(__file__).with_name("cli").is_dir():
    __path__.append(str(Path(__file__).parents[1]))


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"ehr_rationale.api.{_MODULES[name]}"), name)
