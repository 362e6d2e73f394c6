"""The last step of training on claims: the rivals, and the audit of the rationales."""

from pathlib import Path
from typing import Any

from ehr_rationale.evaluation.faithfulness import faithfulness
from ehr_rationale.evaluation.regression import Regression, baseline_scores
from ehr_rationale.exports import write_frames
from ehr_rationale.model.fitted import Model
from ehr_rationale.observer import Observer
from ehr_rationale.runs.run import BASELINES, REGRESSION
from ehr_rationale.schema import TEST
from ehr_rationale.training.facts import FactFit

AUDIT_EXAMPLES = 10_000


class Assessment:
    """Made before the networks are trained, and finished after."""

    def __init__(self, fit: FactFit) -> None:
        self._fit = fit

    def finish(self, model: Model, run: Path, observer: Observer) -> dict[str, Any]:
        """Writes into the run, whose predictions are there already. Returns what to add to its summary."""
        fit, cohort = self._fit, self._fit.cohort
        observer.begin("Fitting the regression")
        regression, test = Regression.fit(cohort, fit.tokenizer), cohort.where(split=TEST)
        write_frames([regression.weights], run / REGRESSION)
        write_frames([baseline_scores(test, regression, fit.tokenizer)], run / BASELINES)
        if test.examples.is_empty() or fit.settings.training.method == "full":
            return {}
        observer.begin("Auditing the rationales")
        examples = fit.examples.take(fit.rows(TEST)).sample(AUDIT_EXAMPLES)
        return {"faithfulness": faithfulness(model.method, examples, model.card.outcome.risk)}
