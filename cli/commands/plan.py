"""`ehr-rat plan`."""

from pathlib import Path
from typing import Any

import click

from ehr_rationale.cli import options
from ehr_rationale.cli.options import reading, study


@click.command()
@reading.claims
@study.design
@click.option("--out", type=options.PATH, help="A .json file, to edit and pass back as --plan.")
@options.as_json
def plan(out: Path | None, as_json: bool, **settings: Any) -> None:
    """Show how each file and column would be read, going by the first rows alone."""
    from ehr_rationale.api import preparing
    from ehr_rationale.cli.console import console, notice, plain, show_json
    from ehr_rationale.reading.plan.outline import in_full

    found = preparing.plan(out=out, **settings)
    if as_json:
        show_json(found)
    else:
        for line in in_full(found):
            console().print(plain(line), soft_wrap=True)
    if out:
        notice(f"Wrote {out}. Edit it, and pass it back with --plan.")
