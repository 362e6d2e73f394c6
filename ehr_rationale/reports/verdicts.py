"""An evaluation's two conclusions, each in a sentence."""

from ehr_rationale.evaluation.results import SMUGGLING_GAP, Evaluation
from ehr_rationale.evaluation.rivals.names import IN_A_SENTENCE
from ehr_rationale.reports.tables import Figures
from ehr_rationale.reports.wording import figure

_AUDIT = {
    "failed": "AUDIT FAILED: the selector may be signalling the label by its choice. Do not read the codes as reasons.",
    "passed": "Audit passed: an independent model reads these rationales about as well.",
    "inconclusive": (
        f"Audit inconclusive: these patients can neither show nor rule out that the predictor makes {SMUGGLING_GAP} of "
        "AUC more of the rationales than an independent model does."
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
    if rival.difference < 0:
        return f"{name[0].upper()}{name[1:]} wins{'' if high < 0 else ', though within chance'}: {amount}.{chosen}"
    return f"The model {'beats' if low > 0 else 'is level with'} {name}: {amount}.{chosen}"


def audit_verdict(figures: Figures) -> str | None:
    smuggling = figures.get("faithfulness", {}).get("smuggling")
    return _AUDIT[smuggling["verdict"]] if smuggling and smuggling["gap"] is not None else None
