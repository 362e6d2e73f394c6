"""`ehr-rat predict`."""

from pathlib import Path
from typing import Any

import click

from ehr_rationale.cli import options
from ehr_rationale.cli.options import reading, scoring, study
from ehr_rationale.errors import InputError


@click.command()
@options.run
@reading.claims
@options.text
@options.split
@study.enrolment
@study.index_date
@study.only_listed
@scoring.unfamiliar
@click.option("--out", type=options.PATH, required=True, help="A .parquet or .csv file; .jsonl for text.")
@click.option("--all-codes", is_flag=True, help="For auditing: skip the selector and give the predictor every code.")
@click.option("--meds", "as_meds", is_flag=True, help="Write the table that meds-evaluation reads.")
@click.option("--audit/--no-audit", default=None, help="For text: rerun the model for ERASER's faithfulness scores.")
def predict(
    run: Path | None,
    cohort: tuple[Path],
    patients: tuple[Path],
    enrolment: tuple[Path],
    text: Path | None,
    split: str | None,
    out: Path,
    all_codes: bool,
    as_meds: bool,
    **settings: Any,
) -> None:
    """Score everyone in a file. No labels are needed."""
    if bool(cohort) == bool(text):
        raise InputError("Give either --cohort FILE or --text DIR to predict for.")
    from ehr_rationale.runs.run import Run

    opened = Run.open(run)
    from ehr_rationale.api.inputs import Claims
    from ehr_rationale.api.predicting import predict_to
    from ehr_rationale.api.scoring_options import FOR_CLAIMS, warn_of_unused
    from ehr_rationale.cli.console import notice
    from ehr_rationale.cli.progress import progress

    with progress() as observer:
        if text:
            from ehr_rationale.api.text_predicting import predict_text_to

            warn_of_unused(
                {"patients": patients, "enrolment": enrolment, "all_codes": all_codes, "meds": as_meds}, FOR_CLAIMS
            )
            count = predict_text_to(out, opened, text, split, settings, observer)
        else:
            count = predict_to(
                out, opened, Claims(cohort, patients, enrolment), split, all_codes, as_meds, settings, observer
            )
    notice(f"Wrote {count:,} predictions to {out}.")
