"""Training on patients' records: the checks before the fit, and the run's files after it."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ehr_rationale.api.inputs import Claims
from ehr_rationale.evaluation.baselines import rival_aucs, standings
from ehr_rationale.evaluation.drivers.confirmation import confirmed_reasons
from ehr_rationale.evaluation.drivers.reasons import Reasons
from ehr_rationale.evaluation.faithfulness import faithfulness
from ehr_rationale.evaluation.results import public
from ehr_rationale.exports import write_frames
from ehr_rationale.facts.marks import read_marks
from ehr_rationale.files import write_json
from ehr_rationale.model.fitted import Model
from ehr_rationale.model.fitting import AUDIT_EXAMPLES, Fit, check_marks, fit
from ehr_rationale.model.predictions import predictions
from ehr_rationale.monitoring.profile import Profile
from ehr_rationale.observer import Observer
from ehr_rationale.privacy import floored_flow
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import Input
from ehr_rationale.run_files import COHORT, CONFIRMED, LOST_ROWS, MODEL, PREDICTIONS
from ehr_rationale.runs.rivals import save_baselines, save_regression_table, save_rivals
from ehr_rationale.runs.workspace import Workspace
from ehr_rationale.schema import TEST, VAL
from ehr_rationale.settings import Settings
from ehr_rationale.study.flow import Flow
from ehr_rationale.study.splits import with_validation
from ehr_rationale.study.vetting import vet

if TYPE_CHECKING:
    from ehr_rationale.networks.training.fitting import FitMethod


def train_on_claims(
    claims: Claims,
    rationales: Input | None,
    settings: Settings,
    space: Workspace,
    observer: Observer,
    fit_method: "FitMethod",
) -> tuple[Model, dict[str, Any]]:
    """Writes the run's files, but for the model itself. Returns that, and the run's summary."""
    check_marks(settings, rationales is not None)
    observer.begin("Reading claims")
    scratch = space.scratch()
    ledger = Flow(Scratch(scratch))
    cohort = claims.read(settings, ledger, needs_labels=True)
    cohort = replace(cohort, examples=with_validation(cohort.examples, settings.design.split_seed))
    observer.flow(cohort.flow)
    observer.begin("Looking for leaks")
    vetted = vet(cohort, settings)
    settings = vetted.settings
    marks = None if rationales is None else read_marks(rationales, cohort, settings.reading)
    done = fit(
        cohort, settings, observer, marks=marks, folder=scratch, fit_method=fit_method, assumptions=vetted.assumptions
    )
    observer.begin("Scoring patients", total=len(cohort.shards))
    write_frames(observer.counting(predictions(done.model, cohort)), space.path / PREDICTIONS)
    predicted = pl.scan_parquet(space.path / PREDICTIONS, glob=False)
    Profile.of(cohort, done.model.codes, predicted, settings.training, partial(predictions, done.model)).save(
        space.path / MODEL
    )
    cohort.save(space.path / COHORT)
    ledger.write_lost_rows(space.path / LOST_ROWS)
    observer.begin("Comparing with the rivals")
    _save_comparisons(done, space.path)
    return done.model, {
        "flow": floored_flow(cohort.flow),
        "leaks": asdict(vetted.leaks),
        **_faithfulness(done),
        "history": done.history,
    }


def _save_comparisons(done: Fit, run: Path) -> None:
    material, baselines = done.material, standings(done, TEST)
    save_rivals(done.rivals, rival_aucs(standings(done, VAL), material.part(VAL).labels), run / MODEL)
    save_regression_table(done.rivals, material.tokenizer.vocabulary, run)
    save_baselines(baselines, run)
    predicted = pl.read_parquet(run / PREDICTIONS, columns=["risk", "baseline", "rationale"], glob=False)
    reasons = Reasons.of(material.cohort, predicted, material.tokenizer, done.model.card.settings.design)
    rows = material.rows(TEST)
    test = material.cohort.examples[rows].hstack([*predicted.drop("rationale")[rows], baselines["weight"]])
    write_json(run / MODEL / CONFIRMED, confirmed_reasons(reasons, test, done.model.card))


def _faithfulness(done: Fit) -> dict[str, Any]:
    model, test = done.model, done.material.part(TEST).sample(AUDIT_EXAMPLES)
    if not len(test) or model.card.settings.training.method == "full":
        return {}
    found = public(faithfulness(model.method, model.applied(test), model.card.outcome.risk, done.audit))
    # An audit that was not made has no key.
    return {
        "faithfulness": {name: value for name, value in found.items() if value is not None or name.endswith("_auc")}
    }
