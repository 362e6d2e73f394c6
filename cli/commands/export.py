"""`ehr-rat export`."""

from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.options import SOURCE, scoring, study


@click.command()
@options.run
@click.option("--out", type=options.PATH, required=True, help="A .sql file for a query, or .html for a points card.")
@click.option("--dialect", metavar="NAME", help="duckdb, postgres, spark or sqlite; snowflake, bigquery or tsql.")
@click.option("--cohort", type=SOURCE, multiple=True, help="Records whose columns and codes the query is to know.")
@click.option("--patients", type=SOURCE, multiple=True, help="The patients of those records.")
@click.option("--config", type=options.PATH, help="A TOML file that says how to read them.")
@study.index_date
@scoring.unfamiliar
def export(cohort: tuple[str], **arguments: Any) -> None:
    """Write the model as one SQL query that scores in your database, or as a points card to print."""
    from ehr_rationale.cli.console import notice

    notice(f"Wrote {ehr_rationale.export(cohort=cohort or None, **arguments)}.")
