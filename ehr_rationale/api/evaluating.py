"""`evaluate`: a run's test figures, or an external validation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.evaluation.performance import evaluation
from ehr_rationale.observer import log
from ehr_rationale.reports.shift import shift
from ehr_rationale.runs.run import BASELINES, REGRESSION, Run
from ehr_rationale.schema import TEST
from ehr_rationale.study.cohort import Cohort

if TYPE_CHECKING:
    from ehr_rationale.api.inputs import Claims
    from ehr_rationale.reading.tables import Inputs


def evaluate(
    run: Path | str | None = None,
    *,
    cohort: "Inputs | None" = None,
    patients: "Inputs | None" = None,
    enrolment: "Inputs | None" = None,
    text: Path | str | None = None,
    split: str | None = None,
    thresholds: Sequence[float] = (),
    **options: Any,
) -> dict[str, Any]:
    """The figures that `ehr-rat evaluate --json` prints. docs/reports.md explains each."""
    if not all(0 < threshold < 1 for threshold in thresholds):
        raise InputError("A --threshold is a risk between 0 and 1, such as 0.2.")
    opened = Run.open(run)
    if text is not None:
        return _on_text(opened, Path(text), split, options)
    if cohort is not None:
        from ehr_rationale.api.inputs import Claims

        return _external(opened, Claims(cohort, patients, enrolment), split, thresholds, options)
    if opened.card.kind == "text":
        return dict(opened.summary["evaluation"])
    figures = evaluation(test_scores(opened), opened.cohort.groups, opened.card, thresholds)
    return figures | {name: opened.summary[name] for name in ("faithfulness", "leaks") if name in opened.summary}


def test_scores(run: Run) -> pl.DataFrame:
    return run.scores().filter(split=TEST).join(run.scan(BASELINES), on="example", maintain_order="left").collect()


def _on_text(run: Run, text: Path, split: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    from ehr_rationale.api.text_task import documents_for, require_labels, results
    from ehr_rationale.runs.models import load_model

    model = load_model(run.model_folder)
    documents = documents_for(model, text, split or (TEST if text.is_dir() else None), options)
    require_labels(documents)
    return results(model, documents).figures(model.words.labels(documents))


def _external(
    run: Run, claims: "Claims", split: str | None, thresholds: Sequence[float], options: Mapping[str, Any]
) -> dict[str, Any]:
    from ehr_rationale.evaluation.regression import Regression, baseline_scores
    from ehr_rationale.model.predictions import predictions
    from ehr_rationale.reading.scratch import Scratch
    from ehr_rationale.runs.models import load_model

    model = load_model(run.model_folder)
    cohort = claims.read_for(
        run.card.settings, model.codes, options, Scratch(), needs_labels=True, split=split, run=run
    )
    regression = Regression(run.scan(REGRESSION).collect()) if run.is_whole else None
    predicted = pl.concat(predictions(model, cohort)).drop("patient_id", "index_date", "outside_study")
    scores = cohort.examples.hstack(predicted).hstack(baseline_scores(cohort, regression, model.codes).drop("example"))
    if run.is_whole:
        _warn_of_overlap(run.cohort, cohort)
    # An external cohort is taken as it is: --prevalence describes the training sample, not this one.
    figures = evaluation(scores, cohort.groups, run.card, thresholds, reweigh=False)
    return figures | {"shift": shift(run, cohort, scores)}


def _warn_of_overlap(own: Cohort, other: Cohort) -> None:
    seen = own.where(pl.col("split") != TEST).examples
    shared = other.examples.join(seen, on=["patient_id", "index_date"], how="semi", nulls_equal=True)
    if len(shared):
        log.warning(
            "%s of these patients were used in training, which flatters the figures. See --split.", f"{len(shared):,}"
        )
