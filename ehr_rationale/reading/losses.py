"""Why a row of a file gives no event."""

import polars as pl

ROW_LOSSES = EMPTY, HEADER, TRAILER, NO_ID, STATUS, REVERSED, NO_CODE, BAD_DATE = (
    "empty row", "header repeated", "trailer or total", "no patient id", "left out by status",
    "cancelled by a reversal", "no code", "missing or impossible date",
)  # fmt: skip
LOSS = pl.Enum(ROW_LOSSES)
LOST = pl.Schema({"file": pl.UInt32(), "row": pl.UInt32(), "reason": LOSS})


def first_loss(tests: list[tuple[pl.Expr, str]]) -> pl.Expr:
    """The reason of the first test that holds, or null."""
    return pl.coalesce(*(pl.when(test).then(pl.lit(reason, LOSS)) for test, reason in tests), pl.lit(None, LOSS))
