"""Commands that make cohorts and models: simulate, prepare, train and compare."""

from pathlib import Path
from typing import Any

import click

from ehr_rationale.cli import options
from ehr_rationale.errors import InputError

METHODS = ("causal", "vib", "expred", "full")


def _where_lost(steps: list[dict[str, Any]], listing: Path) -> str:
    return f" Rows left out are listed, with the reason, in {listing}." if any(step["lost"] for step in steps) else ""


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


@click.command()
@options.claims
@options.design
@click.option("--out", type=options.PATH, required=True, help="A .parquet or .csv file.")
def prepare(
    cohort: tuple[Path], patients: tuple[Path], enrolment: tuple[Path], config: Path | None, out: Path, **settings: Any
) -> None:
    """Write the clean cohort that `train` would use, and account for every row."""
    from ehr_rationale.api.inputs import Claims
    from ehr_rationale.api.preparing import beside, prepare_to
    from ehr_rationale.cli.console import notice
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.reports import tables

    steps = prepare_to(out, Claims(cohort, patients, enrolment), config, settings)
    show_table(tables.flow(steps))
    notice(f"Wrote {out}." + _where_lost(steps, beside(out, ".lost_rows.csv")))


@click.command()
@options.claims
@options.text
@options.design
@click.option("--method", type=click.Choice(METHODS), help="[default: causal]")
@options.training
@click.option("--out", type=options.PATH, help="The run's folder. [default: a new one under runs/]")
@click.option("--resume", is_flag=True, help="Continue an interrupted run. [default: the newest]")
def train(**arguments: Any) -> None:
    """Train, evaluate and save a run."""
    import ehr_rationale
    from ehr_rationale.cli.console import is_main_process, notice
    from ehr_rationale.cli.progress import progress
    from ehr_rationale.cli.reading import show_evaluation
    from ehr_rationale.runs.run import LOST_ROWS, Run

    with progress() as observer:
        run = ehr_rationale.train(**arguments, observer=observer)
    if is_main_process():
        show_evaluation(ehr_rationale.evaluate(run), briefly=True)
        notice(f"Saved the run in {run}." + _where_lost(Run.open(run).summary.get("flow", []), run / LOST_ROWS))


@click.command()
@options.claims
@options.text
@options.design
@click.option(
    "--methods", "--method", multiple=True, metavar="NAMES", help="[default: causal,vib,full, and expred with marks]"
)
@click.option("--seeds", type=int, default=3, show_default=True, help="Runs of each method.")
@options.training
@click.option("--out", type=options.PATH, help="A folder to keep the runs in.")
@options.as_json
def compare(methods: tuple[str], as_json: bool, **arguments: Any) -> None:
    """Train methods over several seeds, and give mean ± sd."""
    import ehr_rationale
    from ehr_rationale.cli.console import is_main_process, show_json
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.cli.progress import progress
    from ehr_rationale.reports import tables

    if not is_main_process():
        raise InputError("compare runs in one process. Start it without torchrun or accelerate.")
    names = [name.strip() for item in methods for name in item.split(",")]
    with progress(show_flow=False) as observer:
        rows = ehr_rationale.compare(methods=names, observer=observer, **arguments).to_dicts()
    if as_json:
        show_json(rows)
    else:
        show_table(tables.comparison(rows))


COMMANDS = (simulate, prepare, train, compare)
