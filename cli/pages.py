"""A patient's or a document's page, drawn for the terminal. It reads the same without colour."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from ehr_rationale.cli.console import console, plain
from ehr_rationale.cli.grids import show_table
from ehr_rationale.reports import tables
from ehr_rationale.reports.page import PatientPage, Reason
from ehr_rationale.reports.passage import Passage
from ehr_rationale.reports.wording import counted, figure, percent

MAX_WIDTH, WIDE = 120, 110
MOST_REASONS, MOST_PHRASES = 10, 5
_DENSITY = " ▁▂▃▄"


def _style(reason: Reason) -> str:
    return "red" if reason.effect > 0 else "blue"


def _reasons(reasons: list[Reason], width: int) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0), header_style="dim", width=width)
    table.add_column("Code", max_width=26, overflow="fold")
    table.add_column("Description", ratio=1, overflow="fold")
    is_dated = any(reason.dates for reason in reasons)
    if is_dated:
        table.add_column("Seen", no_wrap=True)
    table.add_column("Risk, points", no_wrap=True)
    for reason in reasons:
        seen = reason.seen if width >= WIDE else reason.seen.replace(" times, ", "x ").replace(" to ", "\nto ")
        change = Text(f"{'▲' if reason.effect > 0 else '▼'} {reason.change}", _style(reason))
        table.add_row(plain(reason.code, "bold"), plain(reason.description), *[seen] * is_dated, change)
    return table


def _timeline(page: PatientPage, reasons: list[Reason], width: int) -> Iterator[Text]:
    if page.period is None:
        return
    (start, end), others = page.period, f"{len(page.left_out)} left out"
    margin = min(20, max([len(others), *(len(reason.code) for reason in reasons)])) + 2
    cells = max(24, width - margin)

    def columns(dates: Iterable[dt.date]) -> Counter[int]:
        return Counter((date - start).days * (cells - 1) // max(1, (end - start).days) for date in dates)

    def line(name: str, track: Text) -> Text:
        label = plain(name)
        label.truncate(margin - 2, overflow="ellipsis", pad=True)
        return label + "  " + track

    for reason in reasons:
        seen = columns(reason.dates)
        yield line(
            reason.code, Text.assemble(*(("●", _style(reason)) if seen[n] else ("·", "dim") for n in range(cells)))
        )
    if page.left_out:
        seen = columns(date for entry in page.left_out for date in entry.dates)
        yield line(others, Text("".join(_DENSITY[min(seen[n], len(_DENSITY) - 1)] for n in range(cells)), "dim"))
    yield line("", Text(f"{start}{end!s:>{cells - 10}}", "dim"))


def _patient(page: PatientPage, width: int, everything: bool) -> Iterator[RenderableType]:
    reasons = page.rationale if everything else page.rationale[:MOST_REASONS]
    yield Text.assemble(plain(f"Patient {page.patient_id}", "bold"), *(plain(f" · {fact}") for fact in page.about))
    yield Rule(style="dim")
    yield plain(page.headline, "bold")
    yield plain(page.comparison)
    if page.what_if:
        yield plain(page.what_if, "bold")
    yield from (plain(f"! {warning}", "yellow") for warning in page.warnings)
    yield ""
    yield plain(page.basis + (":" if reasons else "."), "bold")
    if reasons:
        yield _reasons(reasons, width)
    if len(reasons) < len(page.rationale):
        yield plain(f"and {len(page.rationale) - len(reasons)} more with smaller effects (--all lists them)", "dim")
    yield ""
    yield from _timeline(page, reasons, width)
    if page.left_out and not everything:
        yield plain(f"{counted(len(page.left_out), 'code')} left out; --all lists them.", "dim")
    yield plain(page.footer, "dim")


def show_patient(page: PatientPage, everything: bool, technical: bool) -> None:
    out = console()
    width = min(out.width, MAX_WIDTH)
    for part in _patient(page, width, everything):
        out.print(part, width=width)
    if everything or technical:
        out.print()
    if everything:
        rows = [[entry.code, entry.title, entry.seen] for entry in page.left_out]
        show_table(tables.Table("Left out", ["Code", "Description", "Seen"], rows, text_columns=2))
    if technical:
        rows = [
            [r.code, r.code_system, f"{r.effect:+.4f}", figure(c, spec="+.4f")]
            for r, c in zip(page.rationale, page.cpns, strict=True)
        ]
        note = f"Risk {page.risk:.6f}; label {page.label}; split {page.split}. CPNS needs the true label."
        show_table(tables.Table("Technical detail", ["Code", "System", "Effect", "CPNS"], rows, note, 2))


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
