"""The last step of training on claims: the rivals, the test of each reason, and the audit of the rationales."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.evaluation.contest import Contest, Standings
from ehr_rationale.evaluation.drivers.confirmation import confirmed_tokens
from ehr_rationale.evaluation.drivers.reasons import Reasons
from ehr_rationale.evaluation.faithfulness import faithfulness
from ehr_rationale.evaluation.results import public
from ehr_rationale.files import write_json
from ehr_rationale.model.fitted import Model
from ehr_rationale.model.fitting import FactFit
from ehr_rationale.networks.devices import threads_for
from ehr_rationale.observer import Observer
from ehr_rationale.runs.rivals import save_baselines, save_regression_table, save_rivals
from ehr_rationale.runs.run import CONFIRMED, MODEL, PREDICTIONS
from ehr_rationale.schema import TEST

AUDIT_EXAMPLES = 10_000


def assess(fit: FactFit, model: Model, contest: Contest, run: Path, observer: Observer) -> dict[str, Any]:
    """Writes into the run, whose predictions are there already. Returns what to add to its summary."""
    observer.begin("Fitting the rivals")
    standings = contest.standings(model.screen)
    save_rivals(standings.rivals, standings.validation_aucs, run / MODEL)
    save_regression_table(standings.rivals, fit.tokenizer.vocabulary, run)
    save_baselines(standings.baselines, run)
    _confirm(fit, model, standings, run)
    if standings.baselines.is_empty() or fit.settings.training.method == "full":
        return {}
    observer.begin("Auditing the rationales")
    return {"faithfulness": _audit(fit, model, standings)}


def _confirm(fit: FactFit, model: Model, standings: Standings, run: Path) -> None:
    predicted = pl.read_parquet(run / PREDICTIONS, columns=["risk", "baseline", "rationale"], glob=False)
    reasons, rows = Reasons.of(fit.cohort, predicted, fit.tokenizer, fit.settings.design), fit.rows(TEST)
    test = fit.cohort.examples[rows].hstack([*predicted.drop("rationale")[rows], standings.baselines["weight"]])
    write_json(run / MODEL / CONFIRMED, confirmed_tokens(reasons, test, model.card.outcome.beats_chance))


def _audit(fit: FactFit, model: Model, standings: Standings) -> dict[str, Any]:
    training = fit.settings.training
    test = replace(fit.examples.take(fit.rows(TEST)), weights=standings.baselines["weight"].to_numpy())
    auditor = partial(standings.rivals.read, space=fit.tokenizer.space) if training.audit else None
    with threads_for(training.network):
        found = faithfulness(model.method, test.sample(AUDIT_EXAMPLES), model.card.outcome.risk, auditor)
    # An audit that was not made has no key.
    return {name: value for name, value in public(found).items() if value is not None or name.endswith("_auc")}
