"""`monitor`: this month's patients against those the model was trained on. No labels are needed."""

from typing import Any

import polars as pl

from ehr_rationale.api.inputs import Claims, PathLike
from ehr_rationale.api.predicting import read_to_score
from ehr_rationale.api.scoring_options import ALLOW_UNFAMILIAR
from ehr_rationale.errors import InputError, RunError
from ehr_rationale.model.predictions import predictions
from ehr_rationale.monitoring.drift import Month
from ehr_rationale.monitoring.tally import Tally, inside_study
from ehr_rationale.observer import log
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import Inputs
from ehr_rationale.runs.run import Run

FEW_PATIENTS = 100


def monitor(
    cohort: Inputs,
    *,
    run: PathLike | None = None,
    patients: Inputs | None = None,
    enrolment: Inputs | None = None,
    **options: Any,
) -> dict[str, Any]:
    """What `ehr-rat monitor --json` prints: `drifted`, and the `findings` that say what moved."""
    opened = Run.open(run)
    tokenizer, profile = opened.tokenizer, opened.profile
    if profile is None or not profile.patients:
        raise RunError(f"The model in {opened.path} keeps no profile of its patients. Give its whole run as --run.")
    # A file that `predict` would refuse is the one that most needs describing.
    read = read_to_score(opened, Claims(cohort, patients, enrolment), options | {ALLOW_UNFAMILIAR: True}, Scratch())
    inside = inside_study(read)
    if inside.examples.is_empty():
        raise InputError("Every patient is outside the study, so none can be compared. Check the files and the dates.")
    tally = Tally.of(inside, tokenizer)
    if len(tally.people) < FEW_PATIENTS:
        log.warning("With under %s patients, only a gross change can be seen.", FEW_PATIENTS)
    month = Month(profile, tally, pl.concat(predictions(opened.model, tally.cohort)))
    findings, count = month.findings(), inside.examples["patient_id"].n_unique()
    return {
        "drifted": bool(findings),
        "patients": count,
        "compared": len(tally.people),
        "outside_study": read.examples["patient_id"].n_unique() - count,
        "training_patients": profile.patients,
        "mean_risk": month.mean_risk,
        "training_mean_risk": month.usual_risk,
        "checked": [topic for topic, distributions in profile.distributions.items() if distributions],
        "courses": month.courses(),
        "findings": [finding._asdict() for finding in findings],
    }
