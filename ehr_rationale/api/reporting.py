"""`report`: the validation report, in one offline file."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ehr_rationale.api.drivers import drivers_of
from ehr_rationale.api.evaluating import claims_given, figures_of, scored_patients
from ehr_rationale.api.explaining import page_of
from ehr_rationale.api.scoring_options import warn_of_unused
from ehr_rationale.errors import InputError
from ehr_rationale.exports import check_output
from ehr_rationale.files import write_text
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.runs.run import Run

if TYPE_CHECKING:
    from ehr_rationale.reading.sources.tables import Inputs


def report(
    out: Path | str,
    *,
    run: Path | str | None = None,
    cohort: "Inputs | None" = None,
    patients: "Inputs | None" = None,
    enrolment: "Inputs | None" = None,
    split: str | None = None,
    include: Sequence[str] = (),
    thresholds: Sequence[float] = (),
    min_count: int = MIN_PEOPLE,
    **options: Any,
) -> Path:
    """Write the report on the run's test split or, as an external validation, on a labelled `cohort`.

    It holds nothing about any one patient, unless ids are given in `include`.
    """
    out, opened = Path(out), Run.open(run)
    claims = claims_given(opened, cohort, patients, enrolment, options)
    check_output(out, claims.inputs() if claims else (), (".html", ".htm"), options)
    if find_spec("matplotlib") is None:
        raise InputError("The report's charts need the 'report' extra: pip install '.[report]'.")
    from ehr_rationale.reports.report import Report

    if claims is None:
        warn_of_unused({"split": split}, "it is for the files given with --cohort")
    scored = scored_patients(opened, claims, split if claims else None, options)
    figures = figures_of(opened, scored, thresholds, min_count)
    if figures["auc"] is None:
        who = "This cohort" if claims else "The run's test split"
        raise InputError(f"{who} lacks cases or controls, so there is nothing to report. Use more patients.")
    named = [include] if isinstance(include, str) else include
    found = Report(
        run=opened,
        scored=scored,
        figures=figures,
        drivers=drivers_of(opened, scored, min_count=min_count).to_dicts(),
        pages=[page_of(opened, patient, scored.cohort if claims else None) for patient in named],
        min_count=min_count,
        has_trained_patients=opened.was_trained_on(scored.cohort).any(),
    )
    write_text(out, found.to_html())
    return out
