"""What is compared: for each aspect of a cohort, one number for each patient who has it."""

from collections.abc import Collection

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.monitoring.recognition import ALL_KINDS, CUT_LENGTHS, cut_to, longer_than
from ehr_rationale.monitoring.tally import Tally
from ehr_rationale.vocab.systems import DIAGNOSES

Aspects = dict[str, Array]  # a share of patients is an array of booleans
ANY_FACT, UNKNOWN_FACTS, RISK = "any code", "unknown codes", "risk"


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


def _by_kind(tally: Tally, days: pl.Expr) -> Aspects:
    """Of all codes, and then of each kind if there are several, since one feed may fail alone."""
    if tally.tokenizer.spec.timing != "index":
        return {}
    by_kind = _by(tally.recorded, "kind", days)
    return _by(tally.recorded.with_columns(kind=pl.lit(ALL_KINDS)), "kind", days) | (
        by_kind if len(by_kind) > 1 else {}
    )


def recency(tally: Tally) -> Aspects:
    return _by_kind(tally, pl.col("newest").min())


def history(tally: Tally) -> Aspects:
    return _by_kind(tally, pl.col("oldest").max())


def detail(tally: Tally) -> Aspects:
    """Among patients with diagnoses, whether any is longer than each of the lengths to which exports cut them."""
    longer = {longer_than(length): cut_to(length) != pl.col("code") for length in CUT_LENGTHS}
    codes = tally.codes.filter(pl.col("code_system").is_in(DIAGNOSES)).select("code_id", **longer)
    found = (
        tally.facts.select("example", "code_id")
        .join(codes, on="code_id")
        .group_by("example")
        .agg(pl.col(*longer).any())
    )
    return {name: found[name].to_numpy() for name in longer}


def unknown_shares(recorded: pl.DataFrame) -> Array:
    """Of each patient's codes."""
    return recorded.group_by("example").agg(pl.col("unknown").mean())["unknown"].to_numpy()


def _drivers(tally: Tally, drivers: Collection[int]) -> Aspects:
    facts = tally.facts.filter(pl.col("token").is_in(list(drivers)), ~pl.col("unknown"))
    counts = dict(facts.group_by("token").agg(pl.col("example").n_unique()).rows())
    return {str(token): _flags(counts.get(token, 0), len(tally.people)) for token in drivers}


def _courses(tally: Tally, scores: pl.DataFrame, patterns: Collection[str]) -> Aspects:
    counts = dict(tally.courses(scores).select("pattern", "patients").rows())
    return {pattern: _flags(counts.get(pattern, 0), len(scores)) for pattern in patterns}


def _people(tally: Tally) -> Aspects:
    people, known = tally.people, tally.tokenizer.spec.demographics
    aspects = {f"sex {sex}": people["sex"].eq_missing(sex).to_numpy() for sex in known.sexes}
    if known.has_age:
        aspects |= {"age": people["age"].drop_nulls().to_numpy(), "a known age": people["age"].is_not_null().to_numpy()}
    return aspects


def aspects_of(
    tally: Tally, scores: pl.DataFrame, kinds: Collection[str], drivers: Collection[int], patterns: Collection[str]
) -> dict[str, Aspects]:
    return {
        "volume": _volume(tally),
        "feeds": {kind: _flags(tally.kinds.get(kind, 0), len(tally.people)) for kind in kinds},
        "recency": recency(tally),
        "history": history(tally),
        "detail": detail(tally),
        "unknown": {UNKNOWN_FACTS: unknown_shares(tally.recorded)},
        "drivers": _drivers(tally, drivers),
        "courses": _courses(tally, scores, patterns),
        "values": _by(tally.readings, "token", pl.col("value").max()),
        "people": _people(tally),
        "risk": {RISK: scores["risk"].to_numpy()},
    }
