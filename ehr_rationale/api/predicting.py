"""`predict`: a risk and a rationale for everyone in a file, or ERASER results for documents."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.api.inputs import Claims, PathLike, scratch_beside
from ehr_rationale.errors import InputError
from ehr_rationale.exports import check_output, write_frames
from ehr_rationale.model.methods.scoring import Scores, joined
from ehr_rationale.model.predictions import predictions, score_examples
from ehr_rationale.observer import Observer, log
from ehr_rationale.reading import meds
from ehr_rationale.reading.tables import Inputs
from ehr_rationale.runs.models import load_model
from ehr_rationale.runs.run import Run
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import Examples
from ehr_rationale.training.processes import Workers, new_accelerator


def predict(
    cohort: Inputs | None = None,
    *,
    run: PathLike | None = None,
    patients: Inputs | None = None,
    enrolment: Inputs | None = None,
    text: PathLike | None = None,
    split: str | None = None,
    all_codes: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """One row for each patient and index date; for `text`, one ERASER result for each document."""
    if (cohort is None) == (text is None):
        raise InputError("Give either a cohort or text to predict for.")
    if cohort is None:
        from ehr_rationale.api.text_predicting import predict_text

        warn_of_claims_options(patients=patients, enrolment=enrolment, all_codes=all_codes)
        return predict_text(Run.open(run), Path(str(text)), split, options)
    model = load_model(Run.open(run).model_folder)
    with scratch_beside(None) as scratch:
        read = Claims(cohort, patients, enrolment).read_for(model.card.settings, model.codes, options, scratch)
        return pl.concat(predictions(model, of_split(read, split), all_codes))


def warn_of_claims_options(**given: object) -> None:
    for name, value in given.items():
        if value is not None and value is not False and not (isinstance(value, tuple) and not value):
            log.warning("The option %s does not apply: it is for claims, not text.", name)


def of_split(cohort: Cohort, split: str | None) -> Cohort:
    chosen = cohort if split is None else cohort.where(split=split)
    if chosen.examples.is_empty():
        raise InputError(f"No patient is in the {split} split. Leave out --split to score everyone.")
    return chosen


def _shared(score_all: Callable[[list[Examples]], list[Scores]], processes: int, examples: Examples) -> Scores:
    shares = [examples.take(rows) for rows in np.array_split(np.arange(len(examples)), processes) if len(rows)]
    # A share goes to another process with its own tokens only.
    return joined(score_all([share.with_parts([share]) for share in shares] if processes > 1 else shares))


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
    accelerator = new_accelerator()
    model = load_model(run.model_folder, accelerator.device)
    workers = Workers(accelerator, partial(score_examples, model, all_codes))
    if not accelerator.is_main_process:
        workers.serve()
        return 0
    with workers.mapping() as score_all, scratch_beside(out) as scratch:
        observer.begin("Reading claims")
        cohort = of_split(claims.read_for(model.card.settings, model.codes, options, scratch), split)
        observer.begin("Scoring patients", total=len(cohort.shards))
        scorer = partial(_shared, score_all, accelerator.num_processes)
        frames = observer.counting(predictions(model, cohort, all_codes, scorer))
        if as_meds:
            risks = pl.concat(frame.drop("rationale") for frame in frames)
            frames = iter([meds.as_predictions(risks, cohort.examples)])
        write_frames(frames, out)
        return len(cohort.examples)
