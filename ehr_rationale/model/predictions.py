"""A model's predictions for a cohort, as frames."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.facts.readings import totalled
from ehr_rationale.facts.tokenizer import Encoded
from ehr_rationale.facts.vocabulary import Hierarchy
from ehr_rationale.model.cautions import patient_cautions
from ehr_rationale.model.corrected import Corrected
from ehr_rationale.model.fitted import Model
from ehr_rationale.observer import log
from ehr_rationale.risk.outcome import Outcome
from ehr_rationale.schema import PREDICTIONS, RATIONALE
from ehr_rationale.scorecard.scorecard import parties
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import GROUP, Examples
from ehr_rationale.tokens.ranking import allowance
from ehr_rationale.tokens.rationalizer import Scores, Selection
from ehr_rationale.vocab.systems import KEY

_REASON = ["example", "fact"]


def score_examples(model: Model, all_codes: bool, grouped: Examples) -> Scores:
    examples = model.applied(grouped)
    return model.method.score(examples, Selection.everything(examples) if all_codes else model.method.select(examples))


def predictions(
    model: Model, cohort: Cohort, all_codes: bool = False, scorer: Callable[[Examples], Scores] | None = None
) -> Iterator[pl.DataFrame]:
    """One frame for each shard, in the order of the cohort's examples. `scorer` may share the work among processes."""
    scorer, settings = scorer or partial(score_examples, model, all_codes), model.card.settings.training
    over_budget = 0
    for encoded in model.codes.encode(cohort):
        examples = encoded.examples.with_columns(**{GROUP: encoded.units["fact"].to_numpy()})
        yield _frame(model, cohort, encoded, scorer(examples))
        over_budget += int((examples.lengths > allowance(settings.budget, examples.lengths)).sum())
    if all_codes and over_budget and settings.selects and model.card.network != "none":
        log.warning(
            "%s patients have more codes than the model's budget. The predictor never saw such input in training, "
            "so their risks are for auditing only.", f"{over_budget:,}",
        )  # fmt: skip


def contributions(outcome: Outcome, scores: Scores) -> Array:
    """[groups]: shares of the risk above the baseline, in proportion to what each adds to the log odds.

    For a model that is no sum, that is what it adds beside the others, and what is left over is spread by their sizes.
    """
    rows, whole = scores.removed.rows, outcome.calibrated(scores.logits)
    added = whole - outcome.calibrated(scores.empty_logits)
    if scores.shares is not None:
        shares = outcome.slope * scores.shares
    else:
        own = whole[rows] - outcome.calibrated(scores.logits_without)
        sizes, left_over = np.abs(own) + 1e-12, added - np.bincount(rows, own, len(whole))
        shares = own + left_over[rows] * sizes / np.bincount(rows, sizes, len(whole))[rows]
    risks = outcome.risk(scores.logits)
    rise = risks - outcome.risk(scores.empty_logits)
    slopes = np.divide(rise, added, out=risks * (1 - risks), where=np.abs(added) > 1e-9)
    return np.asarray(shares * slopes[rows])


def _described(codes: pl.DataFrame, model: Model, cohort: Cohort) -> pl.DataFrame:
    """A model's own descriptions come first, so that its pages do not change with the ICD tables."""
    named = model.codes.vocabulary.table.filter(pl.col("description") != "").unique(KEY).select(*KEY, "description")
    known = codes.join(named, on=KEY, how="left", maintain_order="left")
    rows = known.select(*KEY, "description").iter_rows()
    titles = [title or cohort.terminology.describe(system, code) for system, code, title in rows]
    concept_of = Hierarchy.of(cohort.codes, cohort.terminology, model.card.facts).concept_of
    titles = [concept_of.get(code, title) for code, title in zip(known.select(KEY).iter_rows(), titles, strict=True)]
    return known.with_columns(description=pl.Series(titles, dtype=pl.String))


def _courses(model: Model, shown: Examples) -> dict[str, pl.Series]:
    """For each shown token, the weightiest course that it is part of."""
    owners, name = shown.owners(), model.codes.vocabulary.name
    sentences, patterns = np.full(len(owners), None), np.full(len(owners), None)
    for course, found in reversed(list(model.scorecard.findings(shown)) if model.scorecard else []):
        names = name(course.first.node), name(course.then.node) if course.then else ""
        for tokens, sign in parties(course, found, owners):
            holds = sign > 0
            told = tokens[found.holds[owners[tokens]] == holds]
            gaps, which = np.unique(found.gaps[owners[told]], return_inverse=True)
            sentences[told] = np.array([course.sentence(*names, gap, holds) for gap in gaps], object)[which]
            patterns[told] = course.pattern(*names) if holds else None
    if isinstance(model.method, Corrected):
        for tokens, sentence, pattern in model.method.sentences(model.applied(shown), name):
            sentences[tokens], patterns[tokens] = sentence, pattern
    return {
        name: pl.Series(own.tolist(), dtype=pl.String) for name, own in (("course", sentences), ("pattern", patterns))
    }


def _records(cohort: Cohort, encoded: Encoded, kept: pl.DataFrame, by_event: bool) -> pl.DataFrame:
    """For each reason, what the patient's record holds of it."""
    events = encoded.events.with_row_index()
    events = events[kept["index"]] if by_event else events.join(kept, on=_REASON, how="semi", maintain_order="left")
    if "value" not in events.columns:
        events = events.with_columns(value=pl.lit(None, pl.Float64))
    events = totalled(events, cohort.codes).with_columns(recorded=cohort.codes["code"].gather(events["code_id"]))
    return events.group_by(_REASON).agg(
        pl.col("code_id").last(),
        dates=pl.col("date").drop_nulls(),
        values=pl.col("value").drop_nulls(),
        also_recorded_as=pl.col("recorded").unique().sort(),
    )


def _rationales(model: Model, cohort: Cohort, encoded: Encoded, scores: Scores) -> pl.DataFrame:
    outcome, rows, kept = model.card.outcome, scores.removed.rows, encoded.units.filter(scores.kept)
    shared_out = contributions(outcome, scores)
    effects = pl.DataFrame(
        {
            "example": encoded.people["example"].gather(rows),
            "fact": pl.Series(scores.removed.numbers, dtype=pl.UInt32),
            "effect": outcome.risk(scores.logits)[rows] - outcome.risk(scores.logits_without),
            "contribution": shared_out,
            "size": np.abs(shared_out if scores.shares is None else scores.shares),
        }
    )
    records = _records(cohort, encoded, kept, by_event=model.card.facts.newest_events is not None)
    typical = {token: scale.typical for token, scale in model.codes.vocabulary.scales.items()}
    tokens = kept.select(*_REASON, pl.when(~pl.col("unseen")).then("token"))
    tokens = tokens.with_columns(**_courses(model, encoded.examples.keep(scores.kept))).unique(_REASON)
    codes = _described(cohort.codes.join(records, on="code_id", how="semi"), model, cohort)
    reasons = effects.join(records, on=_REASON).join(codes, on="code_id").join(tokens, on=_REASON, how="left")
    reasons = reasons.with_columns(
        typical=pl.col("token").replace_strict(typical, default=None, return_dtype=pl.Float64),
        also_recorded_as=pl.col("also_recorded_as").list.set_difference(pl.concat_list("code")),
    )
    reasons = reasons.sort("example", -pl.col("size").round(6), "code_id")
    return reasons.group_by("example").agg(rationale=pl.struct(field.name for field in RATIONALE.fields))


def _risks(model: Model, encoded: Encoded, scores: Scores) -> dict[str, pl.Series]:
    outcome, examples = model.card.outcome, encoded.examples
    variances = model.scorecard.uncertainty(examples.keep(scores.kept)) if model.scorecard else np.zeros(len(examples))
    low, high = outcome.risk_range(scores.logits, variances)
    risk, has_reasons = outcome.risk(scores.logits), examples.total(scores.kept) > 0
    # The two come from different batches, whose rounding would otherwise part them.
    baseline = np.where(has_reasons, outcome.risk(scores.empty_logits), risk)
    risks = {"risk": risk, "baseline": baseline, "risk_low": low, "risk_high": high}
    risks |= {f"risk_by_day_{days}": by_then for days, by_then in outcome.earlier_risks(scores.logits).items()}
    return {name: pl.Series(values, nan_to_null=True) for name, values in risks.items()}


def _frame(model: Model, cohort: Cohort, encoded: Encoded, scores: Scores) -> pl.DataFrame:
    facts = encoded.units.unique(_REASON) if model.card.facts.newest_events else encoded.units
    sizes = facts.group_by("example").agg(history_codes=pl.len(), unseen_codes=pl.col("unseen").sum())
    risks = _risks(model, encoded, scores)
    outside = pl.col("outside_study") if "outside_study" in encoded.people.columns else pl.lit(None, pl.String)
    frame = encoded.people.select("example", "patient_id", "index_date", "age", "sex", outside_study=outside, **risks)
    for found in (_rationales(model, cohort, encoded, scores), sizes):
        frame = frame.join(found, on="example", how="left", maintain_order="left")
    frame = frame.with_columns(pl.col("rationale").fill_null([]), pl.col("history_codes", "unseen_codes").fill_null(0))
    is_thin = pl.col("history_codes") - pl.col("unseen_codes") < model.card.facts.thin_below
    earlier = [name for name in risks if name not in PREDICTIONS]
    caution = pl.concat_str(patient_cautions(model.card), separator=" ", ignore_nulls=True).replace("", None)
    frame = frame.with_columns(thin_history=is_thin, model=pl.lit(model.card.fingerprint))
    frame = frame.with_columns(caution=caution).select(*PREDICTIONS, *earlier)
    return frame.cast({name: kind for name, kind in PREDICTIONS.items() if name != "index_date"})
