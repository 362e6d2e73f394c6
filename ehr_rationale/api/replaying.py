"""One patient as they were after each event of their record, ready to be scored."""

from dataclasses import replace

import numpy as np
import polars as pl

from ehr_rationale.settings.design import Design
from ehr_rationale.study import windows
from ehr_rationale.study.cohort import Cohort

MINUTE, YEAR = 60_000_000, round(365.25 * windows.DAY)  # microseconds
MOST_EVENTS = 2_000_000  # in all the histories together. A longer record is replayed at fewer times.


def replayed(patient: Cohort, design: Design, reads_times: bool) -> Cohort:
    """An example for each earlier index time at which something new was known, and then the patient's own.

    `patient` has one example. An undated fact is in every history, since nothing says when it became known.
    """
    (part,), example = patient.parts(), patient.examples
    events = part.events.drop("example")
    known = events.select(windows.known_at(events)).to_series()
    dated = known.drop_nulls().to_numpy()
    step = MINUTE if design.has_hours or (reads_times and "time" in events.columns) else windows.DAY
    cutoffs = np.unique(((dated + windows.span(design.gap)) // step + 1) * step)
    last = example.select(windows.cutoff(example)).item() or int(cutoffs.max(initial=0))
    cutoffs = cutoffs[cutoffs < last][:: 1 + len(cutoffs) * len(events) // MOST_EVENTS]
    times = pl.Series(cutoffs).cast(windows.MOMENT)
    earlier = example[[0] * len(times)].drop("prediction_time", strict=False)
    earlier = earlier.with_columns(index_date=times, age=pl.col("age") - pl.Series((last - cutoffs) // YEAR))
    own = example.with_columns(index_date=pl.lit(last - last % 1000).cast(windows.MOMENT))
    examples = pl.concat([earlier, own], how="diagonal").drop("example").with_row_index("example")
    opens, closes, _ = windows.history_edges(pl.DataFrame({"cutoff": np.r_[cutoffs, last]}), design)
    histories = [
        events.filter(known.is_between(start, end, "left").fill_null(True)).with_columns(example=pl.lit(n, pl.UInt32))
        for n, (start, end) in enumerate(zip(opens.tolist(), closes.tolist(), strict=True))
    ]
    if (examples["index_date"].cast(pl.Int64) % windows.DAY == 0).all() and "prediction_time" not in examples.columns:
        examples = examples.with_columns(pl.col("index_date").dt.date())
    examples = examples.with_columns(pl.col("age").clip(0))
    return replace(patient, examples=examples, shards=[pl.concat(histories).lazy()])
