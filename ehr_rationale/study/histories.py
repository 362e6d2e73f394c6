"""Each example's events, in order and each once."""

import datetime as dt

import polars as pl

from ehr_rationale.reading.dates import FIRST_DAY

DAY_BITS, CODE_BITS = 18, 22


def sorted_once(events: pl.DataFrame) -> pl.DataFrame:
    """Sorted by example, date, code and time, with `is_repeat`. One packed key sorts much faster than three."""
    day = (pl.col("date").cast(pl.Int32) - pl.lit(FIRST_DAY).cast(pl.Int32) + 1).fill_null(0).cast(pl.UInt64)
    example = (pl.col("example") - pl.col("example").min()).cast(pl.UInt64)
    events = events.with_columns(key=(example * (1 << DAY_BITS) + day) * (1 << CODE_BITS) + pl.col("code_id"))
    identity, ties = ["key"], []
    if "value" in events.columns:
        # Readings with no time of day stay in the file's order, so only one that follows its like is a repeat.
        is_timed = pl.col("time") > dt.time()
        identity += ["time", "value"]
        ties += [pl.col("time"), pl.when(is_timed).then("value"), pl.when(pl.col("value").is_not_null()).then(_place())]
    # Of one day's repeats of a code, the one from a stay and in the highest position is kept.
    ties += [pl.col(name).to_physical() for name in ("setting", "position", "start_date") if name in events.columns]
    ordered = events.sort("key", *ties, nulls_last=True)
    is_repeat = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in identity)
    return ordered.with_columns(is_repeat=is_repeat)


def _place() -> pl.Expr:
    return pl.col("file").cast(pl.UInt64) * (1 << 32) + pl.col("row")
