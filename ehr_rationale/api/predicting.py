"""`predict`: a risk and a rationale for everyone in a file, or ERASER results for documents."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.api.inputs import Claims, PathLike, scratch_beside
from ehr_rationale.api.scoring import assist, dismiss, predictions
from ehr_rationale.api.text_task import documents_for, results
from ehr_rationale.errors import InputError
from ehr_rationale.evaluation.eraser import with_span_first
from ehr_rationale.exports import check_output, write_frames
from ehr_rationale.files import write_text
from ehr_rationale.observer import Observer
from ehr_rationale.reading import meds
from ehr_rationale.reading.tables import Inputs
from ehr_rationale.runs.model import Model
from ehr_rationale.runs.run import Run
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.training.processes import gathered, lead, new_accelerator


def predict(
    cohort: Inputs | None = None,
    *,
    run: PathLike | None = None,
    patients: Inputs | None = None,
    text: PathLike | None = None,
    split: str | None = None,
    all_codes: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """One row for each patient and index date; for `text`, one ERASER result for each document."""
    if (cohort is None) == (text is None):
        raise InputError("Give either a cohort or text to predict for.")
    model = Model.load(Run.open(run).model_folder)
    if cohort is None:
        return pl.DataFrame(
            results(model, documents_for(model, Path(str(text)), split, options)).rows(), infer_schema_length=None
        )
    with scratch_beside(None) as scratch:
        read = Claims(cohort, patients).read_for(model.card.settings, model.codes, options, scratch)
        return pl.concat(predictions(model, of_split(read, split), all_codes))


def of_split(cohort: Cohort, split: str | None) -> Cohort:
    chosen = cohort if split is None else cohort.where(split=split)
    if chosen.examples.is_empty():
        raise InputError(f"No patient is in the {split} split. Leave out --split to score everyone.")
    return chosen


def predict_to(
    out: Path,
    run: Run,
    claims: Claims,
    split: str | None,
    all_codes: bool,
    as_meds: bool,
    options: Mapping[str, Any],
    observer: Observer,
) -> int:
    """As `predict`, to a file, in bounded memory and on every process there is. Returns the number of rows."""
    check_output(out, claims.inputs(), *([(".parquet",)] if as_meds else []))
    team = new_accelerator()
    model = Model.load(run.model_folder, team.device)
    if not team.is_main_process:
        assist(model, all_codes, team)
        return 0
    try:
        with scratch_beside(out) as scratch:
            observer.begin("Reading claims")
            cohort = of_split(claims.read_for(model.card.settings, model.codes, options, scratch), split)
            observer.begin("Scoring patients", total=len(cohort.shards))
            frames = observer.counting(predictions(model, cohort, all_codes, team))
            if as_meds:
                frames = iter(
                    [meds.as_predictions(pl.concat(frame.drop("rationale") for frame in frames), cohort.examples)]
                )
            write_frames(frames, out)
            return len(cohort.examples)
    finally:
        dismiss(team)


def predict_text_to(
    out: Path, run: Run, text: Path, split: str | None, options: Mapping[str, Any], observer: Observer
) -> int:
    check_output(out, [text], (".jsonl",))
    team = new_accelerator()
    model = Model.load(run.model_folder, team.device)
    documents = documents_for(model, text, split, options)
    share = documents[team.process_index :: team.num_processes]
    shares = gathered(team, results(model, share, observer).rows() if share else [])
    lines = (json.dumps(row) + "\n" for row in with_span_first([row for rows in shares for row in rows]))
    lead(team, lambda: write_text(out, "".join(lines)))
    return len(documents)
