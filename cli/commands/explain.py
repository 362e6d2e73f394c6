"""`ehr-rat explain`."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.options import reading, scoring, study


@click.command()
@click.argument("name", metavar="ID")
@options.run
@click.option("--without", multiple=True, metavar="CODE", help="What if: remove this code, and run the model again.")
@click.option("--why", multiple=True, metavar="CODE", help="Say why this code, or one with this word, was left out.")
@click.option("--over-time", is_flag=True, help="Draw the risk as it was after each event, with what raised it.")
@click.option("--all", "everything", is_flag=True, help="Unfold every reason, and say why each code was left out.")
@click.option("--technical", is_flag=True, help="Add exact contributions and effects, and each code's CPNS.")
@click.option("--out", "--html", type=options.PATH, help="Write the page to an .html file.")
@options.as_json
@study.index_date
@study.enrolment
@study.only_listed
@reading.claims
@scoring.unfamiliar
@options.text
def explain(
    name: str, cohort: tuple[Path], everything: bool, technical: bool, out: Path | None, as_json: bool, **arguments: Any
) -> None:
    """Show one patient's or document's page."""
    from ehr_rationale.api.scoring_options import warn_of_unused
    from ehr_rationale.cli.console import notice, show_json
    from ehr_rationale.cli.pages import show_patient
    from ehr_rationale.cli.passages import show_passage
    from ehr_rationale.exports import check_output
    from ehr_rationale.files import write_text
    from ehr_rationale.reports.passage import Passage

    if out:
        inputs = (*cohort, *arguments["patients"], *arguments["enrolment"], arguments["text"])
        check_output(out, inputs, (".html", ".htm"), arguments)
    page = ehr_rationale.explain(name, cohort=cohort or None, **arguments)
    if isinstance(page, Passage):
        warn_of_unused({"--all": everything, "--technical": technical}, "it is for claims, not text")
    elif as_json:
        warn_of_unused({"--all": everything and not out, "--technical": technical}, "the JSON always has everything")
    if out:
        write_text(out, page.to_html() if isinstance(page, Passage) else page.to_html(everything))
        notice(f"Wrote {out}.")
    if as_json:
        show_json(page.to_dict())
    elif isinstance(page, Passage):
        show_passage(page)
    else:
        show_patient(page, everything, technical)
