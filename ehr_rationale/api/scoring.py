"""A model's predictions for a cohort, as frames."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from accelerate import Accelerator

from ehr_rationale.arrays import Array
from ehr_rationale.evaluation.regression import Regression
from ehr_rationale.model.methods.base import Selection
from ehr_rationale.model.methods.scoring import Scores, joined, score
from ehr_rationale.model.networks.masks import allowance
from ehr_rationale.observer import log
from ehr_rationale.runs.model import Model
from ehr_rationale.schema import PREDICTIONS, RATIONALE
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import Examples
from ehr_rationale.tokens.facts import CodeTokenizer, Encoded
from ehr_rationale.training.processes import gathered, lead
from ehr_rationale.vocab.titles import describe

Work = tuple[Examples, Array]  # and each token's code


def _score(model: Model, work: Work, all_codes: bool, team: Accelerator | None) -> Scores:
    examples, codes = work
    if team is not None and team.num_processes > 1:
        rows = np.array_split(np.arange(len(examples)), team.num_processes)[team.process_index]
        share = (examples.take(rows), codes[np.isin(examples.owners(), rows)])
        return joined(
            [part for part in gathered(team, _score(model, share, all_codes, None) if len(rows) else None) if part]
        )
    selection = Selection.everything(examples) if all_codes else model.method.select(examples)
    return score(model.method, examples, codes, selection)


def assist(model: Model, all_codes: bool, team: Accelerator) -> None:
    """What the other processes do while the main one runs `predictions`: take their share, until `dismiss`."""
    work: Any
    while work := lead(team, lambda: None):
        _score(model, work, all_codes, team)


def dismiss(team: Accelerator) -> None:
    lead(team, lambda: None)


def predictions(
    model: Model, cohort: Cohort, all_codes: bool = False, team: Accelerator | None = None
) -> Iterator[pl.DataFrame]:
    """One frame for each shard, with the columns of `schema.PREDICTIONS`, in the order of the cohort's examples."""
    over_budget = 0
    for encoded in model.codes.encode(cohort):
        work = (encoded.examples, encoded.units["code_id"].to_numpy())
        if team is not None:
            lead(team, lambda work=work: work)  # type: ignore[misc]
        yield _frame(model, cohort, encoded, _score(model, work, all_codes, team))
        budget, lengths = model.card.settings.training.budget, encoded.examples.lengths
        over_budget += int((lengths > allowance(budget, lengths)).sum())
    if all_codes and over_budget and model.card.settings.training.selects:
        log.warning(
            "%s patients have more codes than the model's budget. The predictor never saw such input in training, "
            "so their risks are for auditing only.", f"{over_budget:,}",
        )  # fmt: skip


def _described(codes: pl.DataFrame, model: Model) -> pl.DataFrame:
    """A model's own descriptions come first, so that its pages do not change with the ICD tables."""
    known = codes.join(model.codes.vocabulary.table, on=["code_system", "code"], how="left")
    rows = known.select("code_system", "code", "description").iter_rows()
    titles = [describe(system, code) if title is None else title for system, code, title in rows]
    return known.with_columns(description=pl.Series(titles, dtype=pl.String))


def _rationales(model: Model, cohort: Cohort, encoded: Encoded, scores: Scores, risks: Array) -> pl.DataFrame:
    rows = scores.removed.rows
    effects = pl.DataFrame(
        {
            "example": encoded.part.examples["example"].gather(rows),
            "code_id": pl.Series(scores.removed.units, dtype=pl.UInt32),
            "effect": risks[rows] - model.risk(scores.logits_without),
        }
    )
    keys, kept = ["example", "code_id"], encoded.units.filter(scores.kept)
    used = (
        kept.select(*keys, date="last")
        if model.codes.inputs.newest_events
        else encoded.part.events.join(effects, on=keys, how="semi")
    )
    dates = used.group_by(keys).agg(dates=pl.col("date").drop_nulls().sort())
    codes = _described(cohort.codes.join(effects, on="code_id", how="semi"), model)
    reasons = (
        effects.join(dates, on=keys)
        .join(codes, on="code_id")
        .sort("example", -pl.col("effect").abs().round(6), "code_id")
    )
    return reasons.group_by("example").agg(rationale=pl.struct(field.name for field in RATIONALE.fields))


def _frame(model: Model, cohort: Cohort, encoded: Encoded, scores: Scores) -> pl.DataFrame:
    risks = model.risk(scores.logits)
    distinct = encoded.units.unique(["example", "code_id"])
    sizes = distinct.group_by("example").agg(history_codes=pl.len(), unseen_codes=pl.col("unseen").sum())
    frame = encoded.part.examples.select("example", "patient_id", "index_date", risk=risks)
    for facts in (_rationales(model, cohort, encoded, scores, risks), sizes):
        frame = frame.join(facts, on="example", how="left", maintain_order="left")
    frame = frame.with_columns(pl.col("rationale").fill_null([]), pl.col("history_codes", "unseen_codes").fill_null(0))
    is_thin = pl.col("history_codes") - pl.col("unseen_codes") < model.codes.inputs.thin_below
    return frame.with_columns(thin_history=is_thin).select(*PREDICTIONS).cast(PREDICTIONS)


def baseline_scores(cohort: Cohort, regression: Regression | None, tokenizer: CodeTokenizer) -> pl.DataFrame:
    """For each example, its number of `events` and, given a regression, that model's risk."""
    counts = [part.events.group_by("example").agg(events=pl.len()) for part in cohort.parts()]
    scores = cohort.examples.select("example")
    if counts:
        scores = scores.join(pl.concat(counts), on="example", how="left", maintain_order="left").fill_null(0)
    return scores if regression is None else scores.with_columns(regression=regression.risks(cohort, tokenizer))
