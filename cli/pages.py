"""A patient's page, drawn for the terminal. It reads the same without colour, and gives up detail to fit a screen."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ehr_rationale.cli.console import console, notice, plain
from ehr_rationale.cli.grids import show_table
from ehr_rationale.reports.breakdown import Breakdown, Step
from ehr_rationale.reports.over_time import Chart
from ehr_rationale.reports.page import PatientPage
from ehr_rationale.reports.timeline import Track
from ehr_rationale.reports.wording import percent

MAX_WIDTH = 120
PIPED_LINES = 30  # where there is no screen to measure
POINTS_WIDTH, EVIDENCE_WIDTH, TRACK_WIDTH = 6, 9, 12
CHART_LINES, AXIS_WIDTH = 6, 11
_DENSITY, _BLOCKS = " ▁▂▃▄", "▁▂▃▄▅▆▇█"


def _style(step: Step) -> str:
    return "dim" if step.is_folded else "" if not step.reasons else "red" if step.raises else "blue"


def _bar(step: Step, cells: int) -> Text:
    """Each starts where the one above ends. What is taken off is hollow."""
    start, end = (round(edge * cells) for edge in step.span)
    block = "░" if step.reasons and not step.raises else "█"
    return Text(" " * min(start, cells - 1) + (block * (end - start) or "▏"), _style(step))


def _block(height: float) -> str:
    return _BLOCKS[round(height * (len(_BLOCKS) - 1))]


def _track(track: Track, count: int) -> Text:
    cells = [round(place * (count - 1)) for place in track.places]
    if track.raises is None:
        seen = Counter(cells)
        return Text("".join(_DENSITY[min(seen[n], len(_DENSITY) - 1)] for n in range(count)), "dim")
    marks = dict(zip(cells, map(_block, track.heights), strict=True)) if track.heights else dict.fromkeys(cells, "●")
    style = "red" if track.raises else "blue"
    return Text.assemble(*((marks[n], style) if n in marks else ("·", "dim") for n in range(count)))


@dataclass(frozen=True)
class _Drawing:
    page: PatientPage
    breakdown: Breakdown
    width: int
    tracks: list[Track]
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

    def _sketch(self, step: Step) -> Text:
        """Beside a reason: its readings or, where the page has no room for the timeline, its dates."""
        if step.readings:
            return Text("".join(map(_block, step.readings.outline)), _style(step))
        if (
            self.tracks
            or step.is_folded
            or (timeline := self.page.timeline) is None
            or not any(r.dates for r in step.reasons)
        ):
            return Text()
        places = [timeline.place(time) for reason in step.reasons for time in reason.moments]
        return _track(Track("", places, [], step.raises), TRACK_WIDTH)

    def _row(self, step: Step, indent: int = 0) -> Iterator[RenderableType]:
        words = plain(f" {step.words}".rstrip() if step.name else step.words, "dim" if step.is_folded else "")
        words, room = Text.assemble(plain(step.name, "bold"), words), self._words_width - indent
        notes = Text(" ").join(filter(None, [self._sketch(step), plain(" · ".join(step.notes), "dim")]))
        below = [plain(remark, "dim") for remark in step.remarks]
        is_detailed = sum(abs(other.size) > abs(step.size) for other in self.breakdown.shown) < self.detailed
        if notes and words.cell_len + 3 + notes.cell_len <= room:
            words += Text(" · ", "dim") + notes
        elif notes and is_detailed:
            below.insert(0, notes)
        elif step.readings and step.readings.typical is not None:
            words += plain(f" · {step.notes[0]}", "dim")
        evidence = Text(f"{step.evidence:>{EVIDENCE_WIDTH - 2}} {step.verdict}")
        yield self._columns(words, Text(step.points, _style(step)), _bar(step, self._bar_width), evidence, indent)
        yield from (Padding(line, (0, 0, 0, indent + 2)) for line in below)

    def _sum(self) -> Iterator[RenderableType]:
        breakdown = self.breakdown
        yield self._columns(plain(self.page.basis, "bold"), Text("Points", "dim"), Text(), Text("Patients", "dim"))
        if breakdown.baseline:
            yield from self._row(breakdown.baseline)
        for heading, steps in breakdown.sections:
            yield Text(f"{heading}:", "italic")
            for step in steps:
                yield from self._row(step, indent=2)
        for step in (*breakdown.folded, *filter(None, [breakdown.total])):
            yield from self._row(step)

    def _timeline(self) -> Iterator[Text]:
        assert self.page.timeline is not None
        margin = min(self.width // 3, max(len(track.name) for track in self.tracks))
        count, (start, end) = max(32, self.width - margin - 2), self.page.timeline.ends
        for track in self.tracks:
            label = plain(track.name)
            label.truncate(margin, overflow="ellipsis", pad=True)
            yield label + "  " + _track(track, count)
        yield Text(f"{'':{margin + 2}}{start}{end:>{count - len(start)}}", "dim")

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
        if self.tracks:
            yield from self._timeline()
        left_out = f"{len(page.left_out):,} left out." if page.left_out and not self.tracks else ""
        if notes := f"{left_out} {page.legend}".strip():
            yield plain(notes, "dim")
        yield plain(page.footer, "dim")

    def __rich__(self) -> Group:
        return Group(*self._parts())

    def ever_shorter(self) -> Iterator["_Drawing"]:
        """Itself; then without the timeline, unless order counted; then with the smallest reasons on one line each."""
        yield self
        is_in_order = any(step.is_course for step in self.breakdown.steps)
        for detailed in range(self.detailed, -1, -1):
            yield replace(self, tracks=self.tracks if is_in_order else [], detailed=detailed)


def _chart(chart: Chart, width: int) -> Iterator[Text]:
    """Each column has the highest risk that it covers, so that no peak is lost."""
    count, (start, end) = max(36, width - AXIS_WIDTH), chart.ends
    columns: dict[int, list[float]] = {}
    for point in chart.points:
        columns.setdefault(round(chart.place(point) * (count - 1)), []).append(chart.height(point))
    heights, standing = [], 0.0
    for column in range(count):
        own = columns.get(column, [standing])
        heights.append(max(own))
        standing = own[-1]
    for line in reversed(range(CHART_LINES)):
        eighths = (min(8, max(line == 0, round(8 * (height * CHART_LINES - line)))) for height in heights)
        label = {CHART_LINES - 1: percent(chart.highest), 0: "0"}.get(line, "")
        yield Text(f"{label:>{AXIS_WIDTH - 1}} ", "dim") + Text(
            "".join(f" {_BLOCKS}"[n] for n in eighths), "not dim red"
        )
    marks = ""
    for number, point in enumerate(chart.marked, 1):
        marks = marks.ljust(min(round(chart.place(point) * (count - 1)), count - 1 - len(chart.marked) + number))
        marks += str(number)
    yield Text(" " * AXIS_WIDTH + marks, "bold")
    yield Text(f"{'':{AXIS_WIDTH}}{start}{end:>{count - len(start)}}", "dim")


def show_patient(page: PatientPage, everything: bool, technical: bool) -> None:
    out, breakdown = console(), page.breakdown(fold=not everything)
    width, height = min(out.width, MAX_WIDTH), out.height - 2 if out.is_terminal else PIPED_LINES
    fullest = _Drawing(page, breakdown, width, page.tracks(breakdown), detailed=len(breakdown.steps))
    for drawing in fullest.ever_shorter():
        if everything or len(out.render_lines(drawing, out.options.update_width(width))) <= height:
            break
    out.print(drawing, width=width)
    if everything or technical or page.chart:
        out.print()
    if chart := page.chart:
        out.print(Text("The risk as it was after each event", "bold"), *_chart(chart, width), sep="\n")
        out.print(plain(chart.note, "dim"), "", sep="\n")
        show_table(chart.table)
    if everything:
        for table in page.left_out_tables():
            show_table(table)
    elif page.left_out:
        notice("--all says why each was left out.", "dim")
    if technical:
        show_table(page.technical_table())
