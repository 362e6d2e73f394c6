"""`ehr-rat drivers`."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options


def export(frame: Any, out: Path | None, inputs: tuple[Path, ...] = ()) -> None:
    from ehr_rationale.cli.console import notice
    from ehr_rationale.exports import check_output, write_frames

    if out:
        check_output(out, inputs)
        write_frames([frame], out)
        notice(f"Wrote {out}.")


@click.command()
@options.run
@click.option(
    "--by", type=click.Choice(["code", "category", "ccs"]), default="code", show_default=True, help="Roll up."
)
@click.option("--top", type=click.IntRange(1), help="[default: 20 in the terminal, otherwise all]")
@options.min_count
@click.option("--out", type=options.PATH, help="Also write a .csv or .parquet file.")
@options.as_json
def drivers(out: Path | None, as_json: bool, top: int | None, min_count: int, **arguments: Any) -> None:
    """Show the codes that drive risk across the cohort."""
    from ehr_rationale.cli.console import notice, show_json
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.reports import evaluation_tables as tables

    found = ehr_rationale.drivers(top=top, min_count=min_count, **arguments)
    export(found, out)
    if as_json:
        show_json(found.to_dicts())
    elif found.is_empty():
        notice(f"No code is in the rationales of {min_count} or more patients.")
    else:
        show_table(tables.drivers(found.head(top or 20).to_dicts(), min_count))
