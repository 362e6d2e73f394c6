"""A command's table, written where --out asks."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl


def export(frame: "pl.DataFrame", out: Path | None) -> None:
    """The command has already given `out` to `check_output`, before its work."""
    from ehr_rationale.cli.console import notice
    from ehr_rationale.exports import write_frames

    if out:
        write_frames([frame], out)
        notice(f"Wrote {out}.")
