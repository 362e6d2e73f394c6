"""Commands that read a run: predict, explain, evaluate, drivers, worklist and report."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.errors import InputError


@click.command()
@options.run
@options.claims
@options.text
@options.split
@options.index_date
@click.option("--out", type=options.PATH, required=True, help="A .parquet or .csv file; .jsonl for text.")
@click.option("--all-codes", is_flag=True, help="For auditing: skip the selector and give the predictor every code.")
@click.option("--meds", "as_meds", is_flag=True, help="Write the table that meds-evaluation reads.")
def predict(
    run: Path | None,
    cohort: tuple[Path],
    patients: tuple[Path],
    text: Path | None,
    split: str | None,
    out: Path,
    all_codes: bool,
    as_meds: bool,
    **settings: Any,
) -> None:
    """Score everyone in a file. No labels are needed."""
    if bool(cohort) == bool(text):
        raise InputError("Give either --cohort FILE or --text DIR to predict for.")
    from ehr_rationale.runs.run import Run

    opened = Run.open(run)
    from ehr_rationale.api.inputs import Claims
    from ehr_rationale.api.predicting import predict_text_to, predict_to
    from ehr_rationale.cli.console import notice
    from ehr_rationale.cli.progress import progress

    with progress() as observer:
        if text:
            count = predict_text_to(out, opened, text, split, settings, observer)
        else:
            count = predict_to(out, opened, Claims(cohort, patients), split, all_codes, as_meds, settings, observer)
    notice(f"Wrote {count:,} predictions to {out}.")


@click.command()
@click.argument("name", metavar="ID")
@options.run
@click.option("--without", multiple=True, metavar="CODE", help="What if: remove this code, and run the model again.")
@click.option("--all", "everything", is_flag=True, help="List the codes that were left out.")
@click.option("--technical", is_flag=True, help="Add exact effects and each code's CPNS.")
@click.option("--out", "--html", type=options.PATH, help="Write the page to an .html file.")
@options.as_json
@options.index_date
@options.claims
@options.text
def explain(
    name: str, cohort: tuple[Path], everything: bool, technical: bool, out: Path | None, as_json: bool, **arguments: Any
) -> None:
    """Show one patient's or document's page."""
    from ehr_rationale.cli.console import notice, show_json
    from ehr_rationale.cli.pages import show_passage, show_patient
    from ehr_rationale.exports import check_output
    from ehr_rationale.files import write_text
    from ehr_rationale.reports.passage import Passage

    if out:
        check_output(out, suffixes=(".html", ".htm"))
    page = ehr_rationale.explain(name, cohort=cohort or None, **arguments)
    if out:
        write_text(out, page.to_html())
        notice(f"Wrote {out}.")
    if as_json:
        show_json(page.to_dict())
    elif isinstance(page, Passage):
        show_passage(page)
    else:
        show_patient(page, everything, technical)


def show_evaluation(figures: dict[str, Any], briefly: bool = False) -> None:
    from ehr_rationale.cli.console import notice
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.reports import tables

    if not figures["examples"]:
        notice("There is no test split, so there are no test figures.")
    elif "macro_f1" in figures:
        show_table(tables.text_evaluation(figures))
    else:
        for table in (
            [tables.rationales(figures), tables.discrimination(figures)] if briefly else tables.evaluation(figures)
        ):
            show_table(table)


@click.command()
@options.run
@options.thresholds
@options.as_json
@options.claims
@options.enrolment
@options.index_date
@options.data_end
@options.text
@options.split
def evaluate(cohort: tuple[Path], as_json: bool, **arguments: Any) -> None:
    """Show the run's test figures or, with --cohort, validate it on another cohort."""
    from ehr_rationale.cli.console import show_json

    (show_json if as_json else show_evaluation)(ehr_rationale.evaluate(cohort=cohort or None, **arguments))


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
    from ehr_rationale.reports import tables

    found = ehr_rationale.drivers(top=top, min_count=min_count, **arguments)
    _export(found, out)
    if as_json:
        show_json(found.to_dicts())
    elif found.is_empty():
        notice(f"No code is in the rationales of {min_count} or more patients.")
    else:
        show_table(tables.drivers(found.head(top or 20).to_dicts(), min_count))


def _export(frame: Any, out: Path | None, inputs: tuple[Path, ...] = ()) -> None:
    from ehr_rationale.cli.console import notice
    from ehr_rationale.exports import check_output, write_frames

    if out:
        check_output(out, inputs)
        write_frames([frame], out)
        notice(f"Wrote {out}.")


@click.command()
@options.run
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many patients.")
@click.option("--out", type=options.PATH, help="Also write a .csv or .parquet file.")
@options.as_json
@options.index_date
@options.claims
def worklist(cohort: tuple[Path], out: Path | None, as_json: bool, **arguments: Any) -> None:
    """List the patients at highest risk, with their top reasons."""
    from ehr_rationale.cli.console import show_json
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.reports import tables

    found = ehr_rationale.worklist(cohort=cohort or None, **arguments)
    _export(found, out, (*cohort, *arguments["patients"]))
    if as_json:
        show_json(found.to_dicts())
    else:
        show_table(tables.worklist(found.to_dicts()))


@click.command()
@options.run
@click.option("--out", type=options.PATH, required=True, help="An .html file.")
@click.option("--include", multiple=True, metavar="ID", help="Add this patient's page. May be repeated.")
@options.thresholds
@options.min_count
def report(**arguments: Any) -> None:
    """Write the validation report, as one offline HTML file."""
    from ehr_rationale.cli.console import notice

    notice(f"Wrote {ehr_rationale.report(**arguments)}.")


COMMANDS = (predict, explain, evaluate, drivers, worklist, report)
