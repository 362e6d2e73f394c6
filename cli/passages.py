"""A document's page, drawn for the terminal. It reads the same without colour."""

from rich.rule import Rule
from rich.text import Text

from ehr_rationale.cli.console import console, plain
from ehr_rationale.cli.grids import show_table
from ehr_rationale.reports import tables
from ehr_rationale.reports.passage import Passage
from ehr_rationale.reports.wording import percent

MOST_PHRASES = 5


def show_passage(page: Passage) -> None:
    out = console()
    chances = ", ".join(f"{name} {percent(chance)}" for name, chance in page.probabilities.items())
    out.print(plain(f"Document {page.id}", "bold"), Rule(style="dim"), sep="\n")
    if page.query:
        out.print(plain(f"Query: {page.query}"))
    out.print(plain(f"Prediction: {page.prediction} ({chances})", "bold"), "", sep="\n")
    pieces = (
        plain(f"«{text}»", "bold reverse") if is_rationale else plain(text) for text, is_rationale in page.pieces()
    )
    out.print(Text(" ").join(pieces), "", sep="\n")
    strongest = sorted(page.rationale, key=lambda phrase: -abs(phrase.effect))[:MOST_PHRASES]
    rows = [[phrase.text[:200], f"{100 * phrase.effect:+.1f}"] for phrase in strongest]
    note = "An effect is what the phrase adds to the probability of the predicted class."
    show_table(tables.Table("The «marked» phrases that matter most", ["Phrase", "Effect, points"], rows, note))
