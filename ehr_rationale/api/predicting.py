"""`predict`: a risk and a rationale for everyone in a file, or ERASER results for documents."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.api.inputs import Claims, PathLike, scratch_beside
from ehr_rationale.api.scoring_options import FOR_CLAIMS, warn_of_unused, warn_without_outcomes
from ehr_rationale.errors import InputError
from ehr_rationale.exports import SUFFIXES, check_output, write_frames
from ehr_rationale.launcher import process_count
from ehr_rationale.model.fitted import Model
from ehr_rationale.model.predictions import predictions, score_examples
from ehr_rationale.observer import Observer
from ehr_rationale.reading.layouts.meds_predictions import as_predictions
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import Input, Inputs
from ehr_rationale.reports.wording import warn_of_faults
from ehr_rationale.runs.models import load_model
from ehr_rationale.runs.run import Run
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import Examples
from ehr_rationale.tokens.rationalizer import Scores

Scorer = Callable[[Examples], Scores]


def predict(
    cohort: Inputs | None = None,
    *,
    run: PathLike | None = None,
    patients: Inputs | None = None,
    enrolment: Inputs | None = None,
    text: Input | None = None,
    split: str | None = None,
    all_codes: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """One row for each patient and index date; for `text`, one ERASER result for each document."""
    if cohort is None and text is not None:
        from ehr_rationale.api.text_predicting import predict_text

        warn_of_unused({"patients": patients, "enrolment": enrolment, "all_codes": all_codes}, FOR_CLAIMS)
        return predict_text(Run.open(run), text, split, options)
    if cohort is None or text is not None:
        raise InputError("Give either a cohort or text to predict for.")
    opened = Run.open(run)
    read = read_to_score(opened, Claims(cohort, patients, enrolment), options, Scratch(), split, all_codes)
    return pl.concat(predictions(opened.model, read, all_codes))


def read_to_score(
    run: Run,
    claims: Claims,
    options: Mapping[str, Any],
    scratch: Scratch,
    split: str | None = None,
    all_codes: bool = False,
) -> Cohort:
    """Patients whose outcomes are not needed."""
    warn_without_outcomes(options)
    warn_of_faults(run.card)
    return claims.read_for(
        run.card.settings, run.tokenizer, options, scratch, split=split, run=run, is_whole=not all_codes
    )


def _on_every_process(run: Run, all_codes: bool, write: Callable[[Model, Scorer], int]) -> int:
    from ehr_rationale.networks.training.processes import shared
    from ehr_rationale.networks.training.team import Team

    team = Team.launched()
    model = load_model(run.model_folder, team.device)

    def score(score_all: Callable[[list[Examples]], list[Scores]], examples: Examples) -> Scores:
        shares = [examples.take(rows) for rows in np.array_split(np.arange(len(examples)), team.size) if len(rows)]
        # A share goes to another process with its own tokens only.
        return Scores.joined(score_all([share.with_parts([share]) for share in shares]))

    return shared(
        team, partial(score_examples, model, all_codes), lambda score_all: write(model, partial(score, score_all))
    )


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
    check_output(out, claims.inputs(), (".parquet",) if as_meds else SUFFIXES, options)

    def write(model: Model, scorer: Scorer | None = None) -> int:
        with scratch_beside(out) as scratch:
            observer.begin("Reading claims")
            cohort = read_to_score(run, claims, options, scratch, split, all_codes)
            observer.begin("Scoring patients", total=len(cohort.shards))
            frames = observer.counting(predictions(model, cohort, all_codes, scorer))
            if as_meds:
                risks = pl.concat(frame.drop("rationale") for frame in frames)
                frames = iter([as_predictions(risks, cohort.examples)])
            write_frames(frames, out)
            return len(cohort.examples)

    return write(run.model) if process_count() == 1 else _on_every_process(run, all_codes, write)
