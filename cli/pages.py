"""A patient's page, drawn for the terminal. It reads the same without colour, and gives up detail to fit a screen."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ehr_rationale.cli.console import console, plain
from ehr_rationale.cli.grids import show_table
from ehr_rationale.reports import tables
from ehr_rationale.reports.breakdown import Breakdown, Step
from ehr_rationale.reports.page import CONFIRMED, OFFSETTING, RAISING, PatientPage

MAX_WIDTH = 120
PIPED_LINES = 30  # where there is no screen to measure
POINTS_WIDTH, EVIDENCE_WIDTH, TRACK_WIDTH = 6, 9, 12
_DENSITY = " ▁▂▃▄"


def _style(step: Step) -> str:
    return "dim" if step.is_folded else "" if not step.reasons else "red" if step.raises else "blue"


def _bar(step: Step, cells: int) -> Text:
    """Each starts where the one above ends. What is taken off is hollow."""
    start, end = (round(edge * cells) for edge in step.span)
    block = "░" if step.reasons and not step.raises else "█"
    return Text(" " * min(start, cells - 1) + (block * (end - start) or "▏"), _style(step))


@dataclass(frozen=True)
class _Drawing:
    page: PatientPage
    breakdown: Breakdown
    width: int
    is_folded: bool
    has_timeline: bool
    detailed: int  # this many of the largest reasons may spend a line on their dates or readings

    @property
    def _bar_width(self) -> int:
        return self.width // 8

    @property
    def _words_width(self) -> int:
        evidence = EVIDENCE_WIDTH + 1 if self.breakdown.has_evidence else 0
        return max(1, self.width - POINTS_WIDTH - self._bar_width - evidence - 2)

    def _columns(self, words: Text, points: Text, bar: Text, evidence: Text, indent: int = 0) -> RenderableType:
        row, has_evidence = Table.grid(padding=(0, 1)), self.breakdown.has_evidence
        row.add_column(width=self._words_width - indent, overflow="fold")
        row.add_column(width=POINTS_WIDTH, justify="right")
        row.add_column(width=self._bar_width, no_wrap=True)
        if has_evidence:
            row.add_column(width=EVIDENCE_WIDTH, no_wrap=True)
        row.add_row(words, points, bar, *[evidence] * has_evidence)
        return Padding(row, (0, 0, 0, indent))

    def _cells(self, dates: Iterable[dt.date], count: int) -> Counter[int]:
        assert self.page.period is not None
        start, end = self.page.period
        return Counter((date - start).days * (count - 1) // max(1, (end - start).days) for date in dates)

    def _track(self, step: Step, count: int) -> Text:
        seen = self._cells(step.dates, count)
        return Text.assemble(*(("●", _style(step)) if seen[n] else ("·", "dim") for n in range(count)))

    def _course(self, step: Step) -> Text:
        if step.readings:
            return Text(step.readings.sparkline, _style(step))
        is_drawn = step.dates and self.page.has_timeline and not self.has_timeline
        return self._track(step, TRACK_WIDTH) if is_drawn else Text()

    def _row(self, step: Step, indent: int = 0) -> Iterator[RenderableType]:
        words = plain(f" {step.words}".rstrip() if step.name else step.words, "dim" if step.is_folded else "")
        words, room = Text.assemble(plain(step.name, "bold"), words), self._words_width - indent
        notes = Text(" ").join(filter(None, [self._course(step), plain(" · ".join(step.notes), "dim")]))
        below = [plain(caution, "dim") for caution in step.cautions]
        is_detailed = sum(abs(other.size) > abs(step.size) for other in self.breakdown.shown) < self.detailed
        if step.notes and words.cell_len + 3 + notes.cell_len <= room:
            words += Text(" · ", "dim") + notes
        elif step.notes and is_detailed:
            below.insert(0, notes)
        elif step.readings and step.readings.typical is not None:
            words += plain(f" · {step.notes[0]}", "dim")
        evidence = Text(f"{step.evidence:>{EVIDENCE_WIDTH - 2}} {CONFIRMED[step.confirmed]}")
        yield self._columns(words, Text(step.points, _style(step)), _bar(step, self._bar_width), evidence, indent)
        yield from (Padding(line, (0, 0, 0, indent + 2)) for line in below)

    def _sum(self) -> Iterator[RenderableType]:
        breakdown = self.breakdown
        yield self._columns(plain(self.page.basis, "bold"), Text("Points", "dim"), Text(), Text("Patients", "dim"))
        if breakdown.baseline:
            yield from self._row(breakdown.baseline)
        for heading, steps in ((RAISING, breakdown.raising), (OFFSETTING, breakdown.offsetting)):
            if steps:
                yield Text(f"{heading}:", "italic")
            for step in steps:
                yield from self._row(step, indent=2)
        for step in (*breakdown.folded, *filter(None, [breakdown.total])):
            yield from self._row(step)

    def _timeline(self) -> Iterator[Text]:
        page, steps = self.page, self.breakdown.dated
        assert page.period is not None
        others = f"{len(page.left_out)} left out"
        margin = min(20, max([len(others), *(len(step.name) for step in steps)])) + 2
        count = max(24, self.width - margin)

        def line(name: str, track: Text) -> Text:
            label = plain(name)
            label.truncate(margin - 2, overflow="ellipsis", pad=True)
            return label + "  " + track

        yield from (line(step.name, self._track(step, count)) for step in steps)
        if page.left_out:
            seen = self._cells((date for entry in page.left_out for date in entry.dates), count)
            yield line(others, Text("".join(_DENSITY[min(seen[n], len(_DENSITY) - 1)] for n in range(count)), "dim"))
        yield line("", Text(f"{page.period[0]}{page.period[1]!s:>{count - 10}}", "dim"))

    def _parts(self) -> Iterator[RenderableType]:
        page = self.page
        yield Text.assemble(plain(f"Patient {page.patient_id}", "bold"), *(plain(f" · {fact}") for fact in page.about))
        yield plain(page.headline, "bold")
        yield from (plain(sentence) for sentence in (page.comparison, page.sooner) if sentence)
        yield from (plain(sentence, "bold") for sentence in (page.what_if, *page.answers) if sentence)
        yield from (plain(f"! {warning}", "yellow") for warning in page.warnings)
        yield ""
        yield from self._sum() if self.breakdown.steps else [plain(f"{page.basis}.", "bold")]
        yield ""
        if self.has_timeline:
            yield from self._timeline()
        hint = f"{len(page.left_out):,} left out; --all says why." if page.left_out and self.is_folded else ""
        if notes := f"{hint} {page.legend}".strip():
            yield plain(notes, "dim")
        yield plain(page.footer, "dim")

    def __rich__(self) -> Group:
        return Group(*self._parts())

    def ever_shorter(self) -> Iterator["_Drawing"]:
        """Itself; then without the timeline; then with the smallest reasons on one line each."""
        yield self
        for detailed in range(self.detailed, -1, -1):
            yield replace(self, has_timeline=False, detailed=detailed)


def show_patient(page: PatientPage, everything: bool, technical: bool) -> None:
    out, breakdown = console(), page.breakdown(fold=not everything)
    width, height = min(out.width, MAX_WIDTH), out.height - 1 if out.is_terminal else PIPED_LINES
    has_timeline = page.has_timeline and bool(breakdown.dated)
    fullest = _Drawing(page, breakdown, width, not everything, has_timeline, detailed=len(breakdown.steps))
    for drawing in fullest.ever_shorter():
        if everything or len(out.render_lines(drawing, out.options.update_width(width))) <= height:
            break
    out.print(drawing, width=width)
    if everything or technical:
        out.print()
    if everything:
        for table in tables.left_out(page):
            show_table(table)
    if technical:
        show_table(tables.technical(page))
