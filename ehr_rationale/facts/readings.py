"""A measurement's readings as features: their level, their extremes, their spread and their trend."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.facts.runs import Runs
from ehr_rationale.facts.scales import Scale
from ehr_rationale.tokens.examples import HIGHEST, LAST, LATELY, LOWEST, MEAN, SPREAD, TREND
from ehr_rationale.vocab.systems import SUMMED

LATEST_READINGS = 3  # that count as lately


def totalled(events: pl.DataFrame, codes: pl.DataFrame) -> pl.DataFrame:
    """An amount such as cost counts by its sum over the history, which each of its events then carries."""
    is_summed = codes["code_system"] == SUMMED
    if not is_summed.any():
        return events
    total = pl.col("value").sum().over("example", "code_id")
    return events.with_columns(value=pl.when(is_summed.gather(events["code_id"])).then(total).otherwise("value"))


def plausible(values: pl.Series, tokens: pl.Series, scales: Mapping[int, Scale]) -> pl.Series:
    """False for a reading that no patient can have had."""
    limits = np.full((max(tokens.to_numpy().max(initial=0), *scales) + 1, 2), [-np.inf, np.inf])
    limits[list(scales)] = [scale.limits for scale in scales.values()]
    low, high = limits[tokens.to_numpy()].T
    return values.is_between(pl.Series(low), pl.Series(high)).fill_null(True)


def normal_scores(values: Array, tokens: Array, scales: Mapping[int, Scale]) -> Array:
    """Each value on its token's scale, or NaN if the token has none."""
    scores = np.full(len(values), np.nan)
    order = pl.Series(tokens).arg_sort().to_numpy()
    runs = Runs.of(tokens[order])
    for start, count in zip(runs.starts, runs.counts, strict=True):
        rows = order[start : start + count]
        if (scale := scales.get(tokens[rows[0]])) is not None:
            scores[rows] = scale.scores(values[rows])
    return scores


def reading_features(
    values: Array, runs: Runs, tokens: Array, scales: Mapping[int, Scale]
) -> tuple[dict[str, Array], Array]:
    """The features of each run of events, and every event's own normal score. `tokens` has one for each run."""
    owners = np.repeat(np.arange(len(tokens)), runs.counts)
    every_score = normal_scores(values, tokens[owners], scales)
    is_read = ~np.isnan(every_score)
    scores, values, read = every_score[is_read], values[is_read], Runs.of(owners[is_read])
    measured = owners[is_read][read.starts]
    is_late = np.repeat(read.ends, read.counts) - np.arange(len(scores)) < LATEST_READINGS
    found = {
        LAST: scores[read.ends],
        LOWEST: read.reduce(np.minimum, scores),
        HIGHEST: read.reduce(np.maximum, scores),
        MEAN: normal_scores(read.mean(values), tokens[measured], scales),
        TREND: scores[read.ends] - scores[read.starts],
        SPREAD: np.sqrt((read.mean(scores**2) - read.mean(scores) ** 2).clip(min=0)),
        LATELY: read.reduce(np.add, scores * is_late) / np.minimum(read.counts, LATEST_READINGS),
    }
    return {name: np.bincount(measured, own, len(tokens)) for name, own in found.items()}, every_score
