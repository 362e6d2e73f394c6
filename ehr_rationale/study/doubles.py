"""One person under two ids, found by a record too like another's to be chance.

Each record is reduced to a few of its events, drawn so that like records draw the same ones: the events are hashed into
bins, and each bin keeps its lowest hash (one-permutation MinHash).
Doubles are never merged. They are only kept in one split, so a false match costs little.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.observer import counted, log
from ehr_rationale.study import windows
from ehr_rationale.study.cohort import Cohort, Part

_DRAWS = 16
_NONE, _CODE_BITS, _ODD = np.uint64(2**64 - 1), np.uint64(0xFFFF), np.uint64(0x9E3779B97F4A7C15)
# Records that differ must agree on this share of their draws, with events of so many codes that few others drew.
_SHARED, _RARE_CODES, _RARE_CARRIERS = 0.35, 3, 4
# Records that are the same must be this unlikely, as a power of the number of patients.
_SURPRISE = 2.5


def _mixed(numbers: Array) -> Array:
    """SplitMix64's finaliser. Polars' own hash changes between versions."""
    numbers = (numbers ^ (numbers >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(numbers ^ (numbers >> 31))


def _drawn(part: Part) -> Array:
    """[examples, draws]: the hashes of the events drawn, whose last bits tell codes apart."""
    events, drawn = part.events, np.full(len(part.examples) * _DRAWS, _NONE)
    hashes = codes = events["code_id"].to_numpy().astype(np.uint64)
    for column in events.select(windows.known_at(events), pl.col("^value$")).fill_null(0):
        hashes = hashes * _ODD + column.to_numpy().view(np.uint64)
    hashes = _mixed(hashes)
    sizes = np.diff(np.searchsorted(events["example"].to_numpy(), part.examples["example"]), append=len(events))
    bins = np.repeat(np.arange(0, len(drawn), _DRAWS), sizes) + (hashes & (_DRAWS - 1)).view(np.int64)
    np.minimum.at(drawn, bins, (hashes & ~_CODE_BITS) | (codes & _CODE_BITS))
    return drawn.reshape(-1, _DRAWS)


def _candidates(drawn: Array) -> Iterator[Array]:
    """[pairs, 2]: neighbours among the records that agree on two draws, or on all."""
    for draws in (*np.split(drawn, _DRAWS // 2, axis=1), drawn):
        key = draws.sum(1)
        order = np.argsort(key, kind="stable")
        pairs = np.c_[order[:-1], order[1:]][key[order[:-1]] == key[order[1:]]]
        ours, theirs = drawn[pairs[:, 0]], drawn[pairs[:, 1]]
        has_event = np.minimum(ours, theirs) != _NONE
        yield pairs[(has_event & (ours == theirs)).sum(1) > _SHARED * has_event.sum(1)]


def _is_first(drawn: Array) -> Array:
    return np.stack([(drawn[:, :draw] != drawn[:, [draw]]).all(1) for draw in range(_DRAWS)], axis=1)


def _are_doubles(pairs: Array, drawn: Array, people: pl.DataFrame, is_dated: bool) -> Array:
    ours, theirs = drawn[pairs[:, 0]], drawn[pairs[:, 1]]
    carriers = np.empty(ours.shape, int)
    for draw in range(_DRAWS):
        hashes, counts = np.unique(drawn[:, draw], return_counts=True)
        carriers[:, draw] = counts[np.searchsorted(hashes, ours[:, draw])]
    is_shared = (ours == theirs) & (ours != _NONE)
    # One code in each month of a pregnancy is one coincidence, not nine.
    surprise = ((is_shared & _is_first(ours & _CODE_BITS)) * np.log(len(drawn) / carriers)).sum(1)
    kinds = people.select(pl.struct("age", "sex").rank("dense")).to_series().to_numpy()
    are_same = (ours == theirs).all(1) & (kinds[pairs[:, 0]] == kinds[pairs[:, 1]])
    is_rare = is_shared & (carriers <= _RARE_CARRIERS)
    are_alike = (is_rare & _is_first(np.where(is_rare, ours & _CODE_BITS, ours))).sum(1) >= _RARE_CODES
    return np.asarray((are_same & (surprise > _SURPRISE * np.log(len(drawn)))) | (are_alike & is_dated))


def _first_ids(cohort: Cohort) -> pl.Series:
    """For each example, the first id that its person has."""
    latest, ids = cohort.where(pl.col("patient_id").is_last_distinct()), cohort.examples["patient_id"]
    people, drawn = latest.examples, np.concatenate([_drawn(part) for part in latest.parts()])
    pairs = np.unique(np.concatenate(list(_candidates(drawn))), axis=0)
    pairs = pairs[_are_doubles(pairs, drawn, people, cohort.is_dated)] if len(pairs) else pairs
    first = np.arange(len(people))
    while (first[pairs[:, 0]] != first[pairs[:, 1]]).any():
        np.minimum.at(first, pairs, first[pairs].min(1, keepdims=True))
    return people["patient_id"].gather(first).gather(ids.rle_id())


def with_persons(cohort: Cohort) -> Cohort:
    """If there are doubles, the examples gain `person`."""
    examples = cohort.examples.with_columns(person=_first_ids(cohort))
    doubles = examples.filter(pl.col("person") != pl.col("patient_id"))
    if doubles.is_empty():
        return cohort
    log.warning(
        "Another id's record is repeated under %s, such as %s's under %s. Each pair is kept in one split.",
        counted(doubles["patient_id"].n_unique(), "id"), *doubles["person", "patient_id"].row(0),
    )  # fmt: skip
    return replace(cohort, examples=examples)
