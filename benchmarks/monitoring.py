"""What `predict` and `monitor` make of months drawn from a run's test patients, with and without a planted fault."""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from benchmarks.results import Results
from ehr_rationale.api.inputs import Claims
from ehr_rationale.api.predicting import read_to_score
from ehr_rationale.model.predictions import predictions
from ehr_rationale.monitoring.drift import Month
from ehr_rationale.monitoring.familiarity import doubts
from ehr_rationale.monitoring.harms import share_moved
from ehr_rationale.monitoring.recognition import cut_to
from ehr_rationale.monitoring.tally import Tally
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.runs.run import Run

DAYS = (pl.col("index_date") - pl.col("date")).dt.total_days()
UNIT_FACTOR = 4  # about calcium's, from mmol/L to mg/dL, and smaller than most


def faults(events: pl.DataFrame, reasons: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    """Those that these data can have. Nobody is lost, though their history may be."""

    def only(is_kept: pl.Expr) -> pl.DataFrame:
        return events.with_columns(code=pl.when(is_kept.fill_null(True)).then("code"))

    if {"index_date", "date"} <= set(events.columns):
        yield from ((f"Feed {days} days late", only(days < DAYS)) for days in (2, 90))
        yield "One year of history", only(DAYS <= 365)
    yield "Codes cut to three characters", events.with_columns(cut_to(3))
    ranked = reasons.group_by("code", is_measured=pl.col("values").list.len() > 0).agg(pl.col("effect").abs().sum())
    ranked = ranked.sort("effect", descending=True)
    for code in ranked.filter(~pl.col("is_measured"))["code"].head(1):
        system = pl.when(code=code).then(pl.lit("LOCAL")).otherwise("code_system")
        yield f"{code} recoded", events.with_columns(code_system=system)
    for code in ranked.filter("is_measured")["code"].head(1):
        factor = pl.when(code=code).then(UNIT_FACTOR).otherwise(1)
        yield f"{code} times {UNIT_FACTOR}", events.with_columns(pl.col("value") * factor)


def everyone(run: Run, events: pl.DataFrame) -> Month:
    """Read and scored once, as `monitor` does it, so that many months can be drawn."""
    assert run.profile is not None
    tally = Tally.of(read_to_score(run, Claims(events), {"allow_unfamiliar": True}, Scratch()), run.tokenizer)
    return Month(run.profile, tally, tally.scores(pl.concat(predictions(run.model, tally.cohort))))


def months(whole: Month, sizes: list[int], count: int) -> Iterator[Month]:
    for seed in range(count):
        drawn = whole.tally.people["example"].sample(min(sizes[seed % len(sizes)], len(whole.scores)), seed=seed)
        is_in = pl.col("example").is_in(drawn.implode())
        tally = replace(whole.tally, cohort=whole.tally.cohort.where(is_in), facts=whole.tally.facts.filter(is_in))
        yield Month(whole.profile, tally, whole.scores.filter(is_in))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("cohort", type=Path, help="The run's cohort as `prepare` writes it, in Parquet.")
    parser.add_argument("--sizes", type=int, nargs="+", default=[30, 100, 300, 1000], help="Taken in turn.")
    parser.add_argument(
        "--months", type=int, default=20, help="For each fault. There are five times as many like ones."
    )
    args, results = parser.parse_args(), Results()
    logging.disable(logging.WARNING)
    run, events = Run.open(args.run / "model"), pl.read_parquet(args.cohort).filter(split="test").drop("label")
    like = everyone(run, events)
    risks = like.scores["risk"].to_numpy()

    def add(name: str, whole: Month, count: int) -> None:
        drawn = list(months(whole, args.sizes, count))
        found = [doubts(month.tally, month.profile) for month in drawn]
        refused = sum(any(doubt.is_grave for doubt in some) for some in found)
        said = max((doubt.moved for doubt in doubts(whole.tally, whole.profile)), default=None)
        results.add(
            {
                "Month": name,
                "Risks moved": f"{share_moved(risks, whole.scores['risk'].to_numpy() - risks):.0%}",
                "As predict put it": "" if said is None else f"{said:.0%}",
                "Months": count,
                "Refused": refused,
                "Only warned of": sum(map(bool, found)) - refused,
                "Drift found": sum(bool(month.findings()) for month in drawn),
            }
        )

    add("Like training", like, 5 * args.months)
    for name, spoiled in faults(events, like.scores["rationale"].explode().struct.unnest().drop_nulls("code")):
        if not spoiled.equals(events):
            add(name, everyone(run, spoiled), args.months)


if __name__ == "__main__":
    main()
