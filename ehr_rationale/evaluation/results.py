"""What an evaluation finds. Field names are the public keys."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NamedTuple

from ehr_rationale.metrics.calibration import Calibration, Flagging
from ehr_rationale.metrics.discrimination import Interval
from ehr_rationale.metrics.shares import Estimate
from ehr_rationale.rivals.audit import Smuggling


def public(result: Any) -> Any:
    """As the dictionaries and lists that `--json` prints."""
    if is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in fields(result)}
    elif isinstance(result, tuple) and hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, dict):
        return {name: public(value) for name, value in result.items()}
    return [public(item) for item in result] if isinstance(result, list) else result


class Rival(NamedTuple):
    auc: float | None
    auc_interval: Interval
    auprc: float | None
    auprc_interval: Interval
    difference: float | None  # the model's AUC, less this one
    difference_interval: Interval


@dataclass(frozen=True, kw_only=True)
class Performance:
    examples: int
    patients: int  # people, however many index dates each has
    cases: int | None = None
    auc: float | None = None
    auc_interval: Interval = None
    auprc: float | None = None
    auprc_interval: Interval = None
    baselines: dict[str, Rival]
    calibration: Calibration
    thresholds: list[Flagging]


class Equity(NamedTuple):
    """Whether a group is served as well as everyone else."""

    patients: int
    is_pooled: bool  # with the groups that are too small to stand alone
    observed_rate: float
    expected_rate: float
    observed_to_expected: Estimate
    threshold: float
    sensitivity: Estimate
    sensitivity_gap: Estimate | None  # less that of all other patients


@dataclass(frozen=True, kw_only=True)
class Subgroup(Performance):
    group: str
    value: str
    hidden: bool = False
    equity: Equity | None = None


class Decile(NamedTuple):
    risk: float
    observed: float  # weighted, so that those whose outcome was seen stand for those who left
    aalen_johansen: float | None  # with follow-up times, where the group was followed long enough


class Necessity(NamedTuple):
    code_system: str
    code: str
    description: str
    cpns: float
    patients: int


class Rationales(NamedTuple):
    mean_codes: float
    mean_history_codes: float
    empty_share: float
    log_ocpns: float
    log_ocpns_per_patient: float | None
    cpns: list[Necessity]


@dataclass(frozen=True, kw_only=True)
class Evaluation(Performance):
    split: str
    case_patients: int
    control_patients: int
    censored: int  # examples whose outcome was not seen
    best_rival: str | None
    validation_aucs: dict[str, float | None]
    prevalence: float | None
    min_count: int
    deciles: list[Decile]
    subgroups: list[Subgroup]
    folds: list[Subgroup]  # when cross-validated
    rationales: Rationales


class AtSize(NamedTuple):
    most_codes: int
    mean_codes: float
    auc: float | None


class Faithfulness(NamedTuple):
    examples: int
    comprehensiveness: float
    sufficiency: float
    risk_moved_without: float
    random_rationale_auc: float | None
    size_alone_auc: float | None
    by_size: list[AtSize]
    smuggling: Smuggling | None
    marks: dict[str, float] | None  # the number of marked examples, and the overlap with their marks
