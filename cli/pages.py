"""A patient's or a document's page, drawn for the terminal. It reads the same without colour."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from ehr_rationale.cli.console import console, plain
from ehr_rationale.cli.grids import show_table
from ehr_rationale.reports import tables
from ehr_rationale.reports.breakdown import Breakdown, Step
from ehr_rationale.reports.page import OFFSETTING, RAISING, PatientPage
from ehr_rationale.reports.passage import Passage
from ehr_rationale.reports.wording import percent

MAX_WIDTH, POINTS_WIDTH = 120, 6
MOST_PHRASES = 5
_DENSITY = " ▁▂▃▄"


def _style(step: Step) -> str:
    return "dim" if step.is_folded else "" if not step.reasons else "red" if step.raises else "blue"


def _bar(step: Step, cells: int) -> Text:
    """Each starts where the one above ends. What is taken off is hollow."""
    start, end = (round(edge * cells) for edge in step.span)
    block = "░" if step.reasons and not step.raises else "█"
    return Text(" " * min(start, cells - 1) + (block * (end - start) or "▏"), _style(step))


def _row(step: Step, width: int, indent: int = 0) -> Iterator[RenderableType]:
    cells = width // 7
    row = Table.grid(padding=(0, 1))
    row.add_column(width=width - indent - cells - POINTS_WIDTH - 2, overflow="fold")
    row.add_column(width=POINTS_WIDTH, justify="right")
    row.add_column(width=cells, no_wrap=True)
    words = plain(f" {step.words}" if step.name else step.words, "dim" if step.is_folded else "")
    row.add_row(Text.assemble(plain(step.name, "bold"), words), Text(step.points, _style(step)), _bar(step, cells))
    yield Padding(row, (0, 0, 0, indent))
    if step.notes:
        course = Text(f"{step.readings.sparkline} ".lstrip() if step.readings else "", _style(step))
        yield Padding(Text.assemble(course, plain(" · ".join(step.notes), "dim")), (0, 0, 0, indent + 2))


def _sum(breakdown: Breakdown, width: int) -> Iterator[RenderableType]:
    if breakdown.baseline:
        yield from _row(breakdown.baseline, width)
    for heading, steps in ((RAISING, breakdown.raising), (OFFSETTING, breakdown.offsetting)):
        if steps:
            yield Text(f"{heading}:", "italic")
        for step in steps:
            yield from _row(step, width, indent=2)
    for step in (*breakdown.folded, *filter(None, [breakdown.total])):
        yield from _row(step, width)


def _timeline(page: PatientPage, steps: list[Step], width: int) -> Iterator[Text]:
    assert page.period is not None
    (start, end), others = page.period, f"{len(page.left_out)} left out"
    margin = min(20, max([len(others), *(len(step.name) for step in steps)])) + 2
    cells = max(24, width - margin)

    def columns(dates: Iterable[dt.date]) -> Counter[int]:
        return Counter((date - start).days * (cells - 1) // max(1, (end - start).days) for date in dates)

    def line(name: str, track: Text) -> Text:
        label = plain(name)
        label.truncate(margin - 2, overflow="ellipsis", pad=True)
        return label + "  " + track

    for step in steps:
        seen = columns(step.dates)
        yield line(step.name, Text.assemble(*(("●", _style(step)) if seen[n] else ("·", "dim") for n in range(cells))))
    if page.left_out:
        seen = columns(date for entry in page.left_out for date in entry.dates)
        yield line(others, Text("".join(_DENSITY[min(seen[n], len(_DENSITY) - 1)] for n in range(cells)), "dim"))
    yield line("", Text(f"{start}{end!s:>{cells - 10}}", "dim"))


def _patient(page: PatientPage, width: int, everything: bool) -> Iterator[RenderableType]:
    breakdown = page.breakdown(fold=not everything)
    yield Text.assemble(plain(f"Patient {page.patient_id}", "bold"), *(plain(f" · {fact}") for fact in page.about))
    yield Rule(style="dim")
    yield plain(page.headline, "bold")
    yield from (plain(sentence) for sentence in (page.comparison, page.sooner) if sentence)
    yield from (plain(sentence, "bold") for sentence in (page.what_if, *page.answers) if sentence)
    yield from (plain(f"! {warning}", "yellow") for warning in page.warnings)
    yield ""
    yield plain(page.basis + (", in points of risk:" if breakdown.steps else "."), "bold")
    if breakdown.steps:
        yield from _sum(breakdown, width)
    yield ""
    if page.has_timeline:
        yield from _timeline(page, breakdown.dated, width)
    hint = f"{len(page.left_out):,} left out; --all says why." if page.left_out and not everything else ""
    yield plain(f"{hint} {page.legend}".strip(), "dim")
    yield plain(page.footer, "dim")


def show_patient(page: PatientPage, everything: bool, technical: bool) -> None:
    out = console()
    width = min(out.width, MAX_WIDTH)
    for part in _patient(page, width, everything):
        out.print(part, width=width)
    if everything or technical:
        out.print()
    if everything:
        for table in tables.left_out(page):
            show_table(table)
    if technical:
        show_table(tables.technical(page))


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
    show_table(tables.Table("The «marked» phrases that matter most", ["Phrase", "Effect, points"], rows))
