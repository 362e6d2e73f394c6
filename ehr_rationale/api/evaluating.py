"""`evaluate`: a run's figures on one of its splits, or an external validation."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ehr_rationale.api.scoring_options import warn_of_unused, warn_without_cohort
from ehr_rationale.errors import InputError
from ehr_rationale.evaluation.baselines import baseline_scores, censoring_weights
from ehr_rationale.evaluation.folds import BY_PATIENT
from ehr_rationale.evaluation.performance import evaluation
from ehr_rationale.evaluation.results import public
from ehr_rationale.evaluation.scored import EXTERNAL, FOLDS, SMALLER_CLASS, Scored, left_early
from ehr_rationale.evaluation.study_size import StudySize, study_size
from ehr_rationale.facts.vocabulary import FACT
from ehr_rationale.model.cautions import cautions
from ehr_rationale.observer import Observer, counted, log
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.reports.shift import shift
from ehr_rationale.reports.verdicts import rival_verdict
from ehr_rationale.run_files import BASELINES
from ehr_rationale.runs.rivals import read_baselines, read_validation_aucs, rival_risks
from ehr_rationale.runs.run import Run
from ehr_rationale.schema import SPLITS, TEST
from ehr_rationale.study.cohort import Cohort

if TYPE_CHECKING:
    from ehr_rationale.api.inputs import Claims
    from ehr_rationale.model.fitted import Model
    from ehr_rationale.reading.sources.tables import Input, Inputs


def evaluate(
    run: Run | Path | str | None = None,
    *,
    cohort: "Inputs | None" = None,
    patients: "Inputs | None" = None,
    enrolment: "Inputs | None" = None,
    text: "Input | None" = None,
    split: str | None = None,
    thresholds: Sequence[float] = (),
    min_count: int = MIN_PEOPLE,
    folds: int | None = None,
    folds_by: str | None = None,
    rationales: "Input | None" = None,
    observer: Observer | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The figures that `ehr-rat evaluate --json` prints. docs/evaluation.md explains each.

    With `folds` or `folds_by`, the run's settings are cross-validated on its whole cohort.
    """
    if split not in (None, *SPLITS):
        raise InputError(f"--split is one of {', '.join(SPLITS)}, not '{split}'.")
    check_thresholds(thresholds)
    opened = Run.open(run)
    if folds is not None or folds_by is not None:
        if any(given is not None for given in (cohort, text, split)) or opened.card.kind == "text":
            raise InputError("--folds divides a claims run's own cohort. It takes no --cohort, --text or --split.")
        from ehr_rationale.api.cross_validating import cross_validated

        warn_without_cohort(opened, {"patients": patients, "enrolment": enrolment}, options)
        scored = cross_validated(opened, folds, folds_by or BY_PATIENT, rationales, observer or Observer())
        return figures_of(opened, scored, thresholds, min_count) | {"folds_by": folds_by or BY_PATIENT}
    warn_of_unused({"rationales": rationales}, "it is for the models that --folds fits")
    if text is not None or (cohort is None and opened.card.kind == "text"):
        given = {"cohort": cohort, "patients": patients, "enrolment": enrolment, "thresholds": thresholds}
        warn_of_unused(given | {"min_count": min_count != MIN_PEOPLE}, "it is for claims, not text")
        return _saved_text_figures(opened, split, options) if text is None else _on_text(opened, text, split, options)
    claims = claims_given(opened, cohort, patients, enrolment, options)
    return figures_of(opened, scored_patients(opened, claims, split, options), thresholds, min_count)


def check_thresholds(thresholds: Sequence[float]) -> None:
    if not all(0 < threshold < 1 for threshold in thresholds):
        raise InputError("A --threshold is a risk between 0 and 1, such as 0.2.")


def claims_given(
    run: Run, cohort: "Inputs | None", patients: "Inputs | None", enrolment: "Inputs | None", options: Mapping[str, Any]
) -> "Claims | None":
    """None where the run's own patients are meant."""
    if cohort is None:
        warn_without_cohort(run, {"patients": patients, "enrolment": enrolment}, options)
        return None
    from ehr_rationale.api.inputs import Claims

    return Claims(cohort, patients, enrolment)


def scored_patients(
    run: Run, claims: "Claims | None" = None, split: str | None = None, options: Mapping[str, Any] | None = None
) -> Scored:
    """Labelled patients with the model's scores and its rivals': those of `claims`, or else the run's test split."""
    if claims is not None:
        return _external(run, claims, split, options or {})
    split = split or TEST
    cohort = run.cohort.where(split=split)
    predicted = run.predictions().filter(pl.lit(run.cohort.examples["split"] == split)).collect()
    is_saved = split == TEST and (run.path / BASELINES).exists()
    baselines = read_baselines(run) if is_saved else baselines_for(run, run.model, cohort)
    return Scored.of(cohort, predicted, baselines, run.card, split, read_validation_aucs(run.model_folder))


def figures_of(
    run: Run, scored: Scored, thresholds: Sequence[float] = (), min_count: int = MIN_PEOPLE
) -> dict[str, Any]:
    check_thresholds(thresholds)
    figures: dict[str, Any] = {"auc": None, "examples": 0, "split": scored.split}
    if len(scored.scores):
        found = evaluation(scored, thresholds, min_count)
        figures = public(found) | {"verdict": rival_verdict(found)}
    names = run.tokenizer.vocabulary.table.select(*FACT, "description")
    dropped = () if scored.split == FOLDS else run.card.dropped
    figures["dropped"] = [names.row(fact.token, named=True) | {"effects": dict(fact.effects)} for fact in dropped]
    figures |= {"cautions": cautions(run.card), "assumptions": list(run.card.assumptions)}
    if scored.is_external:
        return figures | {"shift": shift(run, scored, min_count)}
    figures |= {"leaks": run.summary["leaks"]} if "leaks" in run.summary else {}
    if scored.split == TEST and "faithfulness" in run.summary:
        figures["faithfulness"] = run.summary["faithfulness"]
    return figures | {"sample_size": public(_study_size(run))}


def _study_size(run: Run) -> StudySize | None:
    people = run.cohort.examples
    is_seen = ~left_early(people, run.card.settings.design)
    scores = people.with_columns(run.predictions().select("risk").collect()["risk"], weight=is_seen.cast(pl.Float64))
    return study_size(scores, run.card, run.tokenizer.vocabulary, run.scorecard)


def baselines_for(run: Run, model: "Model", cohort: Cohort) -> pl.DataFrame:
    """The saved rivals' scores for a labelled cohort, and its weights for censoring."""
    if cohort.examples.is_empty():
        return baseline_scores(cohort, {}, np.zeros(0))
    examples, space = model.codes.examples(cohort), model.codes.space
    weights = censoring_weights(cohort, examples, space, run.card.settings.design)
    return baseline_scores(cohort, rival_risks(run, model, cohort, examples), weights)


def _external(run: Run, claims: "Claims", split: str | None, options: Mapping[str, Any]) -> Scored:
    from ehr_rationale.model.predictions import predictions
    from ehr_rationale.reading.scratch import Scratch

    model = run.model
    cohort = claims.read_for(
        run.card.settings, model.codes, options, Scratch(), needs_labels=True, split=split, run=run
    )
    cohort = cohort if split else _without_training_examples(run, cohort)
    if shared := cohort.examples.filter(run.was_trained_on(cohort))["patient_id"].n_unique():
        log.warning("%s of these patients were used in training, which flatters the figures.", f"{shared:,}")
    predicted, aucs = pl.concat(predictions(model, cohort)), read_validation_aucs(run.model_folder)
    return Scored.of(cohort, predicted, baselines_for(run, model, cohort), run.card, EXTERNAL, aucs)


def _without_training_examples(run: Run, cohort: Cohort) -> Cohort:
    """The same person on the same index date, if enough others are left. On another date they are a fairer test."""
    if not run.is_whole or run.card.recalibration:
        return cohort
    key = ("patient_id", pl.col("index_date").cast(pl.Datetime("us")))
    seen = run.cohort.where(pl.col("split") != TEST).examples.select(key)
    known = cohort.examples.filter(run.was_trained_on(cohort)).select("example", *key)
    same = known.join(seen, on=seen.columns, how="semi", nulls_equal=True)
    others = cohort.where(~pl.col("example").is_in(same["example"].implode()))
    if same.is_empty() or others.examples.with_columns(weight=1).select(SMALLER_CLASS).item() < MIN_PEOPLE:
        return cohort
    people = counted(same["patient_id"].n_unique(), "patient")
    log.warning("Leaving out %s who were used in training, which flatters the figures. See --split.", people)
    return others


def _saved_text_figures(run: Run, split: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    if split not in (None, TEST):
        raise InputError(f"A run on text keeps its test figures only. For the {split} split, give --text too.")
    warn_of_unused(options, "it is for the documents given with --text")
    return dict(run.summary["evaluation"])


def _on_text(run: Run, text: "Input", split: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    from ehr_rationale.api.text_scoring import as_asked, documents_for, require_labels, results

    model = as_asked(run.model, options)
    is_folder = isinstance(text, str | os.PathLike) and Path(text).is_dir()
    documents = documents_for(model, text, split or (TEST if is_folder else None))
    require_labels(documents)
    return results(model, documents).figures(model.words.labels(documents))
