"""How often `monitor` fires on months drawn from a run's test patients, as they are and with a planted fault."""

import argparse
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.results import Results
from ehr_rationale.api.inputs import Claims
from ehr_rationale.api.predicting import read_to_score
from ehr_rationale.model.predictions import predictions
from ehr_rationale.monitoring.drift import Finding, Month
from ehr_rationale.monitoring.familiarity import doubts
from ehr_rationale.monitoring.tally import Tally
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.runs.models import load_model
from ehr_rationale.runs.run import Run

LATE_DAYS = 90
UNIT_FACTOR = 4  # about calcium's, from mmol/L to mg/dL, and smaller than most


class Fault(NamedTuple):
    name: str
    events: pl.DataFrame
    is_named_by: Callable[[Finding], bool]


def faults(events: pl.DataFrame, reasons: pl.DataFrame) -> Iterator[Fault]:
    """The leading code is recoded, and the leading measurement changes its unit without a word."""
    ranked = reasons.group_by("code", is_measured=pl.col("values").list.len() > 0).agg(pl.col("effect").abs().sum())
    ranked = ranked.sort("effect", descending=True)
    for code in ranked.filter(~pl.col("is_measured"))["code"].head(1):
        is_code = pl.col("code") == code
        recoded = events.with_columns(code_system=pl.when(is_code).then(pl.lit("LOCAL")).otherwise("code_system"))
        yield Fault(f"{code} recoded", recoded, _naming(code))
    in_time = events.filter((pl.col("index_date") - pl.col("date")).dt.total_days().fill_null(np.inf) > LATE_DAYS)
    people = events.unique("patient_id").with_columns(code=None, date=None)
    late = pl.concat([in_time, people], how="vertical_relaxed")
    yield Fault(f"{LATE_DAYS} days late", late, lambda finding: finding.topic in ("recency", "feeds"))
    for code in ranked.filter("is_measured")["code"].head(1):
        scaled = events.with_columns(value=pl.col("value") * pl.when(code=code).then(UNIT_FACTOR).otherwise(1))
        yield Fault(f"{code} times {UNIT_FACTOR}", scaled, _naming(code))


def _naming(code: str) -> Callable[[Finding], bool]:
    return lambda finding: finding.name.lower().startswith(code.lower())


def everyone(run: Run, events: pl.DataFrame) -> Month:
    """Read and scored once, as `monitor` does it, so that many months can be drawn."""
    assert run.profile is not None
    cohort = read_to_score(run, Claims(events), {"allow_unfamiliar": True}, Scratch())
    tally = Tally.of(cohort, run.tokenizer)
    return Month(run.profile, tally, tally.scores(pl.concat(predictions(load_model(run.model_folder), tally.cohort))))


def months(whole: Month, size: int, count: int) -> Iterator[Month]:
    """No patient is in two of them, so there may be fewer than `count`."""
    shuffled = whole.tally.people["example"].shuffle(seed=size)
    for number in range(min(count, len(shuffled) // size)):
        is_in = pl.col("example").is_in(shuffled.slice(number * size, size).implode())
        tally = replace(whole.tally, cohort=whole.tally.cohort.where(is_in), facts=whole.tally.facts.filter(is_in))
        yield Month(whole.profile, tally, whole.scores.filter(is_in))


def _tally(flags: list[bool]) -> str:
    return f"{sum(flags)}/{len(flags)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("cohort", type=Path, help="The run's Parquet file, with a split column.")
    parser.add_argument("--split", default="test")
    parser.add_argument("--sizes", type=int, nargs="+", default=[30, 100, 300, 1000])
    parser.add_argument("--months", type=int, default=20, help="The most of each size.")
    args, results = parser.parse_args(), Results()
    logging.disable(logging.WARNING)
    run, events = Run.open(args.run / "model"), pl.read_parquet(args.cohort).filter(split=args.split).drop("label")
    like = everyone(run, events)
    sizes = {str(size): size for size in args.sizes} | {"All": len(like.tally.people)}

    def add(name: str, whole: Month, fires: Callable[[Month], bool], said: str = "") -> None:
        fired = {title: _tally([*map(fires, months(whole, size, args.months))]) for title, size in sizes.items()}
        change = f"{(whole.mean_risk - like.mean_risk) * 100:+.1f}"
        results.add({f"Month ({sizes['All']:,} in all)": name, **fired, "True change": change, "Said": said})

    add("Like", like, lambda month: bool(month.findings()))
    add("Like, and predict warns", like, lambda month: bool(doubts(month.tally, month.profile)))
    for fault in faults(events, like.scores["rationale"].explode().struct.unnest().drop_nulls("code")):
        whole = everyone(run, fault.events)
        changes = [found.risk_change for found in filter(fault.is_named_by, whole.findings())]
        said = next((f"{change * 100:+.1f}" for change in changes if change is not None), "")
        add(fault.name, whole, _fires_on(fault), said)


def _fires_on(fault: Fault) -> Callable[[Month], bool]:
    return lambda month: any(map(fault.is_named_by, month.findings()))


if __name__ == "__main__":
    main()
