"""An evaluation's two conclusions, each in a sentence."""

from ehr_rationale.evaluation.results import Evaluation
from ehr_rationale.reports.tables import Figures
from ehr_rationale.reports.wording import figure
from ehr_rationale.rivals.audit import SMUGGLING_GAP
from ehr_rationale.rivals.names import IN_A_SENTENCE

LEVEL = 0.005  # of AUC; a smaller difference that may be chance names no leader
_AUDIT = {
    "failed": "AUDIT FAILED: which facts are shown tells more than the facts do. Do not read them as reasons.",
    "passed": "Audit passed: an independent model reads the shown facts about as well.",
    "inconclusive": (
        f"Audit inconclusive: these patients can neither show nor rule out that {SMUGGLING_GAP} of the AUC comes from "
        "which facts were chosen, and not from what they say."
    ),
}


def rival_verdict(found: Evaluation) -> str | None:
    """Against the rival that did best on validation."""
    if found.best_rival is None:
        return None
    rival, name = found.baselines[found.best_rival], IN_A_SENTENCE[found.best_rival]
    if rival.difference is None or rival.difference_interval is None:
        return None
    low, high = rival.difference_interval
    amount = f"AUC difference {figure(rival.difference, (low, high), '+.3f')}"
    chosen = " It was the best rival on validation." if len(found.validation_aucs) > 1 else ""
    is_clear = low > 0 or high < 0
    if not is_clear and abs(rival.difference) < LEVEL:
        return f"The model is level with {name}: {amount}.{chosen}"
    if rival.difference < 0:
        return f"{name[0].upper()}{name[1:]} wins{'' if is_clear else ', though within chance'}: {amount}.{chosen}"
    lead = f"beats {name}" if is_clear else f"is ahead of {name}, though within chance"
    return f"The model {lead}: {amount}.{chosen}"


def audit_verdict(figures: Figures) -> str | None:
    smuggling = figures.get("faithfulness", {}).get("smuggling")
    return _AUDIT[smuggling["verdict"]] if smuggling and smuggling["gap"] is not None else None
