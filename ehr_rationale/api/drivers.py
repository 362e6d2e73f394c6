"""`drivers`: the reasons that the model gives across a cohort."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ehr_rationale.api.evaluating import claims_given, scored_patients
from ehr_rationale.errors import InputError
from ehr_rationale.evaluation.drivers.headings import LEVELS
from ehr_rationale.evaluation.drivers.reasons import Reasons
from ehr_rationale.evaluation.drivers.table import driver_table
from ehr_rationale.evaluation.scored import Scored
from ehr_rationale.observer import log
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.reports.wording import warn_of_faults
from ehr_rationale.runs.run import Run

if TYPE_CHECKING:
    from ehr_rationale.reading.sources.tables import Inputs


def drivers(
    run: Path | str | None = None,
    *,
    cohort: "Inputs | None" = None,
    patients: "Inputs | None" = None,
    enrolment: "Inputs | None" = None,
    split: str | None = None,
    by: str = "code",
    min_count: int = MIN_PEOPLE,
    top: int | None = None,
    **options: Any,
) -> pl.DataFrame:
    """The facts that drive risk, strongest first. `by` may also be "category" or "ccs".

    They are confirmed on all of the run's patients or, given a labelled `cohort`, on those alone.
    """
    if by not in LEVELS:
        raise InputError(f"Drivers can be rolled up by {', '.join(LEVELS)}, not by '{by}'.")
    opened = Run.open(run)
    claims = claims_given(opened, cohort, patients, enrolment, options)
    if claims is None and split is not None:
        log.warning("The option split does not apply: it is for the files given with --cohort.")
    warn_of_faults(opened.card)
    table = drivers_of(opened, scored_patients(opened, claims, split if claims else None, options), by, min_count)
    return table if top is None else table.head(top)


def drivers_of(run: Run, scored: Scored, by: str = "code", min_count: int = MIN_PEOPLE) -> pl.DataFrame:
    """`scored` is an external cohort, or else the run's test split, and then the run's whole cohort is described."""
    cohort, predicted = scored.cohort, scored.scores
    if not scored.is_external:
        cohort, predicted = run.cohort, run.predictions().select("risk", "baseline", "rationale").collect()
    reasons = Reasons.of(cohort, predicted, run.tokenizer, run.card.settings.design)
    held_out = scored.scores.filter(~run.was_trained_on(scored.cohort))
    fitted = reasons.people.clear() if scored.is_external else reasons.people_besides(held_out)
    considered = np.flatnonzero(run.scorecard.considered if run.scorecard else [])
    return driver_table(reasons, held_out, fitted, run.card, considered, by, min_count)
