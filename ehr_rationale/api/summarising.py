"""`worklist`: what the model says across a cohort."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ehr_rationale.runs.run import Run

if TYPE_CHECKING:
    from ehr_rationale.reading.tables import Inputs

REASONS = 3


def worklist(
    run: Path | str | None = None,
    *,
    cohort: "Inputs | None" = None,
    patients: "Inputs | None" = None,
    top: int = 20,
    **options: Any,
) -> pl.DataFrame:
    """The patients at highest risk on their latest index date, with the codes that raise it most."""
    opened = Run.open(run)
    if cohort is None:
        scores = opened.scores()
    else:
        from ehr_rationale.api.predicting import predict

        scores = predict(cohort, run=opened.path, patients=patients, **options).lazy()
    latest = scores.filter(pl.col("patient_id").is_last_distinct())
    highest = latest.sort("risk", "patient_id", descending=[True, False]).head(top).collect()
    reason = pl.element().struct
    raising = pl.col("rationale").list.eval(pl.element().filter(reason.field("effect") > 0))
    named = raising.list.eval(
        pl.concat_str(reason.field("code"), reason.field("description"), separator=" ").str.strip_chars()
    )
    reasons = (named.list.get(n, null_on_oob=True).alias(f"reason_{n + 1}") for n in range(REASONS))
    return highest.select("patient_id", "index_date", "risk", *reasons, "thin_history").with_row_index("rank", 1)
