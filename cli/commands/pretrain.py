"""`ehr-rat pretrain`."""

from typing import Any

import click

from ehr_rationale.cli import options
from ehr_rationale.cli.options import reading


@click.command()
@reading.claims
@click.option("--index-date", metavar=options.DATE, help="Learn only from events before this day.")
@options.codes("--exclude-codes", "Codes or prefixes to take out of every history.")
@click.option("--out", type=options.PATH, required=True, help="A new or empty folder.")
def pretrain(**arguments: Any) -> None:
    """Learn code vectors from unlabelled claims, for `train --pretrained`."""
    from ehr_rationale.api import pretraining
    from ehr_rationale.cli.console import notice
    from ehr_rationale.cli.progress import progress
    from ehr_rationale.pretraining.vectors import CodeVectors

    with progress() as observer:
        folder = pretraining.pretrain(**arguments, observer=observer)
    learned = CodeVectors.load(folder)
    notice(
        f"Saved vectors for {len(learned.codes):,} codes and ancestors, from {learned.about['patients']:,} patients. "
        f"Use them with `ehr-rat train --pretrained {folder}`."
    )
