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
@options.flag("--courses", "Add risks that lie in order and timing: after, soon after, no follow-up, a burst.")
@options.flag("--shuffle-dates", "Pair each patient's codes and dates at random, so that order means nothing.")
@options.flag("--measurements", "Add labs: one U-shaped, one a trend, one monotone, and four of no effect.")
@click.option("--sites", type=int, help="Hospitals with coding shortcuts. Test patients are at one more.")
@options.flag("--time-to-event", "Give followup_days and event in place of a label. The next four imply it.")
@click.option("--horizon", type=int, metavar="DAYS", help="The true risk is the risk by then. [default: 365]")
@click.option("--censored", metavar="RATE", help="The share lost before the horizon. [default: 0.3]")
@click.option("--censoring-by-illness", type=float, help="How much sooner the ill leave. [default: 0.5]")
@click.option("--death-rate", metavar="RATE", help="The share who die first, by the horizon. [default: 0.05]")
@click.option("--seed", type=int, help="[default: 0]")
def simulate(out: Path, **settings: Any) -> None:
    """Write a simulated cohort with known causes, and a shifted test set."""
    from ehr_rationale.api.simulating import simulate_to
    from ehr_rationale.cli.console import notice

    notice(f"Wrote {', '.join(map(str, simulate_to(out, settings)))}")
