"""What is compared: for each aspect of a cohort, one number for each patient who has it."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.monitoring.tally import Tally

Topic = Literal["volume", "feeds", "recency", "unknown", "drivers", "values", "people", "risk"]
Aspects = dict[str, Array]  # a share of patients is an array of booleans
ANY_FACT, UNKNOWN_FACTS, ALL_KINDS, RISK = "any code", "unknown codes", "all codes", "risk"


def _flags(count: int, patients: int) -> Array:
    return np.arange(patients) < count


def _by(facts: pl.DataFrame, name: str, number: pl.Expr) -> Aspects:
    numbers = facts.group_by(name, "example").agg(number=number).drop_nulls("number")
    return {str(key): part["number"].to_numpy() for (key,), part in numbers.partition_by(name, as_dict=True).items()}


def _volume(tally: Tally) -> Aspects:
    sizes = tally.recorded.group_by("example").agg(facts=pl.len(), events=pl.col("events").sum())
    empty = (0, len(tally.people) - len(sizes))
    return {
        ANY_FACT: _flags(len(sizes), len(tally.people)),
        "distinct codes": np.pad(sizes["facts"].to_numpy(), empty),
        "events": np.pad(sizes["events"].to_numpy(), empty),
    }


def _recency(tally: Tally) -> Aspects:
    """By kind as well, since one feed may be late alone."""
    if tally.tokenizer.spec.timing != "index":
        return {}
    newest = tally.recorded.group_by("example", "kind").agg(pl.col("days").min())
    by_kind = _by(newest, "kind", pl.col("days").min())
    return _by(newest.with_columns(kind=pl.lit(ALL_KINDS)), "kind", pl.col("days").min()) | by_kind


def unknown_shares(recorded: pl.DataFrame) -> Array:
    """Of each patient's codes."""
    return recorded.group_by("example").agg(pl.col("unknown").mean())["unknown"].to_numpy()


def _drivers(tally: Tally, drivers: Collection[int]) -> Aspects:
    facts = tally.facts.filter(pl.col("token").is_in(list(drivers)), ~pl.col("unknown"))
    counts = dict(facts.group_by("token").agg(pl.col("example").n_unique()).rows())
    return {str(token): _flags(counts.get(token, 0), len(tally.people)) for token in drivers}


def _people(tally: Tally) -> Aspects:
    people, known = tally.people, tally.tokenizer.spec.demographics
    aspects = {f"sex {sex}": people["sex"].eq_missing(sex).to_numpy() for sex in known.sexes}
    if known.has_age:
        aspects |= {"age": people["age"].drop_nulls().to_numpy(), "a known age": people["age"].is_not_null().to_numpy()}
    return aspects


def aspects_of(tally: Tally, kinds: Collection[str], drivers: Collection[int], risks: Array) -> dict[Topic, Aspects]:
    return {
        "volume": _volume(tally),
        "feeds": {kind: _flags(tally.kinds.get(kind, 0), len(tally.people)) for kind in kinds},
        "recency": _recency(tally),
        "unknown": {UNKNOWN_FACTS: unknown_shares(tally.recorded)},
        "drivers": _drivers(tally, drivers),
        "values": _by(tally.readings, "token", pl.col("value").max()),
        "people": _people(tally),
        "risk": {RISK: risks},
    }
