"""A measurement's readings as features: its last, lowest, highest and mean value, and its trend."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.facts.scales import Scale
from ehr_rationale.tokens.examples import HIGHEST, LAST, LOWEST, MEAN, TREND
from ehr_rationale.vocab.systems import SUMMED

FIRST = "first"
_VALUE = pl.col("value").drop_nulls()
# Events are in time order, so the first and last of a group are the earliest and latest.
SUMMARIES = {
    FIRST: _VALUE.first(),
    LAST: _VALUE.last(),
    LOWEST: _VALUE.min(),
    HIGHEST: _VALUE.max(),
    MEAN: _VALUE.mean(),
}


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


def reading_features(units: pl.DataFrame, scales: Mapping[int, Scale]) -> dict[str, Array]:
    """`units` has SUMMARIES, `token` and `unseen`. A value is never read on another measurement's scale."""
    values = units.select(*SUMMARIES).to_numpy()
    scores = np.zeros(values.shape, np.float32)
    valued = units.with_row_index().filter(pl.col(LAST).is_not_null(), ~pl.col("unseen"))
    by_token = valued.group_by("token").agg("index")
    for token, rows in zip(by_token["token"], by_token["index"], strict=True):
        if token in scales:
            scores[rows.to_numpy()] = scales[token].scores(values[rows.to_numpy()])
    features = dict(zip(SUMMARIES, scores.T, strict=True))
    first = features.pop(FIRST)
    return features | {TREND: features[LAST] - first}
