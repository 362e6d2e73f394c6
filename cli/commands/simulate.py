"""`ehr-rat simulate`."""

from pathlib import Path
from typing import Any

import click

from ehr_rationale.cli import options


@click.command()
@click.option("--out", type=options.PATH, required=True, help="A .parquet or .csv file. The truth goes beside it.")
@click.option("--patients", type=int, help="[default: 4000]")
@click.option("--case-rate", metavar="RATE", help="[default: 0.28]")
@click.option("--events", type=int, help="Mean events for a patient. [default: 115]")
@click.option("--signal", type=float, help="Scales every effect; 0 is pure noise. [default: 1]")
@click.option("--disease", type=click.Choice(["ga", "random"]), help="'random' draws new causes from the seed.")
@click.option("--seed", type=int, help="[default: 0]")
def simulate(out: Path, **settings: Any) -> None:
    """Write a simulated cohort with known causes, and a shifted test set."""
    from ehr_rationale.api.simulating import simulate_to
    from ehr_rationale.cli.console import notice

    notice(f"Wrote {', '.join(map(str, simulate_to(out, settings)))}")
