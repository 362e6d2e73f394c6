"""`report`: the validation report, in one offline file."""

from collections.abc import Sequence
from pathlib import Path

from ehr_rationale.api.drivers import drivers
from ehr_rationale.api.evaluating import figures_of, scored_patients
from ehr_rationale.api.explaining import explain
from ehr_rationale.errors import InputError
from ehr_rationale.evaluation.scored import MIN_COUNT
from ehr_rationale.exports import check_output
from ehr_rationale.files import write_text
from ehr_rationale.reports.characteristics import characteristics
from ehr_rationale.reports.html import render
from ehr_rationale.runs.run import Run

TOP_DRIVERS = 20


def report(
    out: Path | str,
    *,
    run: Path | str | None = None,
    include: Sequence[str] = (),
    thresholds: Sequence[float] = (),
    min_count: int = MIN_COUNT,
) -> Path:
    """Write the report. It holds nothing about any one patient, unless ids are given in `include`."""
    out, opened = Path(out), Run.open(run)
    check_output(out, suffixes=(".html", ".htm"))
    try:
        from ehr_rationale.reports.charts import charts
    except ModuleNotFoundError as error:
        raise InputError("The report's charts need the 'report' extra: pip install '.[report]'.") from error
    cohort, scored = opened.cohort, scored_patients(opened)
    figures = figures_of(opened, scored, thresholds, min_count)
    if figures["auc"] is None:
        raise InputError(
            "The run's test split lacks cases or controls, so there is nothing to report. Use more patients."
        )
    page = render(
        "report.html",
        card=opened.card,
        flow=opened.summary["flow"],
        figures=figures,
        characteristics=characteristics(opened.scores().drop("rationale").collect(), cohort.groups, min_count),
        charts=charts(scored.scores, opened.card),
        drivers=drivers(opened.path, min_count=min_count, top=TOP_DRIVERS).to_dicts(),
        pages=[explain(patient, run=opened.path) for patient in include],
        min_count=min_count,
    )
    write_text(out, page)
    return out
