"""A risk as a sum: where it starts, what each reason adds, and what is taken off. The printed numbers add up too."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from ehr_rationale.observer import counted
from ehr_rationale.reports.readings import Readings
from ehr_rationale.reports.reasons import Reason

# A reason that moves the risk by less than this share of it is folded away.
TRIVIAL_SHARE = 0.03
MOST_SHOWN, MOST_TWINS = 10, 2
MOST_TITLED, TITLE_WIDTH = 3, 44  # of the folded reasons
RAISING = "What raises the estimate"
OFFSETTING = "What offsets it (a pattern in these records, not a benefit)"
VERDICTS = {True: "✓", False: "?", None: ""}


@dataclass(frozen=True)
class Step:
    """A row of the page. It has one reason, a course, rare siblings that are read as one, or the folded ones."""

    name: str
    words: str
    reasons: Sequence[Reason]
    notes: Sequence[str] = ()  # its dates or readings, which a short screen may leave out
    remarks: Sequence[str] = ()  # always shown
    is_folded: bool = False
    points: str = ""
    span: tuple[float, float] = (0, 0)  # of its bar, as shares of the drawing's width

    @property
    def size(self) -> float:
        return sum(reason.size for reason in self.reasons)

    @property
    def raises(self) -> bool:
        return self.size > 0

    @property
    def line(self) -> str:
        return f"{self.name} {self.words}".strip()

    @property
    def is_course(self) -> bool:
        return bool(self.reasons) and self.reasons[0].course is not None and not self.is_folded

    @property
    def readings(self) -> Readings | None:
        return self.reasons[0].readings if len(self.reasons) == 1 and not (self.is_folded or self.is_course) else None

    @property
    def evidence(self) -> str:
        """Siblings are one row because they rest on the same patients. A course has fewer than any of its codes."""
        return self.reasons[0].evidence if self.reasons and not (self.is_folded or self.is_course) else ""

    @property
    def verdict(self) -> str:
        """Whether it was confirmed."""
        tested = [reason.confirmed for reason in self.reasons if reason.confirmed is not None]
        return VERDICTS[any(tested) if tested and not self.is_folded else None]


@dataclass(frozen=True)
class Breakdown:
    steps: list[Step]
    baseline: Step | None  # None where a run has only each reason's effect, and those do not add up
    total: Step | None

    @property
    def raising(self) -> list[Step]:
        return [step for step in self.shown if step.raises]

    @property
    def offsetting(self) -> list[Step]:
        return [step for step in self.shown if not step.raises]

    @property
    def sections(self) -> list[tuple[str, list[Step]]]:
        return [section for section in ((RAISING, self.raising), (OFFSETTING, self.offsetting)) if section[1]]

    @property
    def shown(self) -> list[Step]:
        return [step for step in self.steps if not step.is_folded]

    @property
    def folded(self) -> list[Step]:
        return [step for step in self.steps if step.is_folded]

    @property
    def has_evidence(self) -> bool:
        return any(step.evidence or step.verdict for step in self.steps)


def _step(reasons: list[Reason], on_page: Mapping[str, str]) -> Step:
    """`on_page` has the code for each reason's line. A twin with a line of its own needs no title here."""
    first = reasons[0]
    members = [f"recorded as {'; '.join(reason.members)}" for reason in reasons if reason.members]
    if first.course:
        in_order = sorted(reasons, key=lambda reason: reason.moments[:1])
        codes = [f"{reason.line if reason.readings else reason.name} · {reason.all_seen}" for reason in in_order]
        return Step(first.course, "", in_order, remarks=[*codes, *members])
    named = [on_page.get(twin, twin) for twin in first.twins[:MOST_TWINS]]
    twins = [f"the data cannot tell this from {' or '.join(named)}"] if named else []
    if len(reasons) == 1:
        category = [f"counted as {first.read_as}"] if first.read_as else []
        measured = ["counts for having been measured, more than for its value"] * first.counts_as_measured
        return Step(*first.heading, reasons, first.record, [*members, *category, *measured, *twins])
    name, _, words = (first.read_as or "").partition(" ")
    return Step(name, words, reasons, remarks=[f"recorded as {'; '.join(r.line for r in reasons)}", *twins])


def steps_of(reasons: Sequence[Reason]) -> list[Step]:
    """Those that raise the risk, then the others, each largest first."""
    siblings: dict[object, list[Reason]] = {}
    for number, reason in enumerate(reasons):
        row = reason.course or (None if reason.values else reason.read_as) or number
        siblings.setdefault(row, []).append(reason)
    on_page = {reason.line: reason.code for reason in reasons}
    steps = (_step(group, on_page) for group in siblings.values())
    return sorted(steps, key=lambda step: (not step.raises, -abs(step.size)))


def reason_lines(rationale: Sequence[Mapping[str, Any]]) -> list[str]:
    """What raises a prediction's risk, largest first: `urea 68 mg/dL and rising`. A course is one line."""
    return [step.line for step in steps_of([Reason(**reason) for reason in rationale]) if step.raises]


def _in_brief(steps: list[Step]) -> str:
    titled = [textwrap.shorten(step.line, TITLE_WIDTH, placeholder="…") for step in steps[:MOST_TITLED]]
    named = [reason.heading[0].rstrip(":") for step in steps[MOST_TITLED:MOST_SHOWN] for reason in step.reasons]
    return "; ".join([*titled, *named, *["…"] * (len(steps) > MOST_SHOWN)])


def _folded(steps: list[Step], least: float) -> list[Step]:
    largest = sorted(steps, key=lambda step: -abs(step.size))[:MOST_SHOWN]
    shown = [step for step in steps if step in largest and (abs(step.size) >= least or step is largest[0])]
    rest = [step for step in steps if step not in shown]
    if not rest:
        return shown
    words = f"{counted(len(rest), 'small reason')}: {_in_brief(rest)}"
    return [*shown, Step("", words, [reason for step in rest for reason in step.reasons], is_folded=True)]


def rounded_to(total: int, parts: Sequence[float]) -> list[int]:
    """Whole numbers with this sum, each as near to its part as that allows."""
    whole = [round(part) for part in parts]
    while whole and (gap := total - sum(whole)):
        direction = 1 if gap > 0 else -1
        nearest = max(range(len(whole)), key=lambda n: direction * (parts[n] - whole[n]))
        whole[nearest] += direction
    return whole


def _signed(units: int, decimals: int) -> str:
    return f"{units / 10**decimals:+.{decimals}f}" if units else "0"


def _level(risk: float, decimals: int) -> tuple[int, str]:
    """No risk is printed as none, or as certain."""
    scale = 10**decimals
    units = min(round(risk * 100 * scale), 99 * scale)
    text = f"<{1 / scale:g}" if units == 0 else ">99" if risk > 0.99 else f"{units / scale:.{decimals}f}"
    return units, f"{text}%"


def _effects(steps: list[Step]) -> Breakdown:
    widest = max((abs(step.size) for step in steps), default=0) or 1
    decimals = int(widest < 0.0995)
    drawn = [
        replace(
            step, points=_signed(round(step.size * 100 * 10**decimals), decimals), span=(0, abs(step.size) / widest)
        )
        for step in steps
    ]
    return Breakdown(drawn, None, None)


def break_down(risk: float, baseline: float | None, start: str, reasons: Sequence[Reason], fold: bool) -> Breakdown:
    """`start` names the baseline."""
    decimals = int(risk < 0.0995)
    scale, steps = 100 * 10**decimals, steps_of(reasons)
    if fold:
        steps = _folded(steps, max(0.5 / scale, TRIVIAL_SHARE * max(risk, baseline or 0)))
    if baseline is None:
        return _effects(steps)
    baseline = baseline if steps else risk
    (first, first_text), (last, last_text) = _level(baseline, decimals), _level(risk, decimals)
    points = rounded_to(last - first, [step.size * scale for step in steps])
    levels = list(accumulate((step.size for step in steps), initial=baseline))
    widest = max(*levels, risk, math.ulp(0))
    edges = [max(0, level) / widest for level in levels]
    drawn = [
        replace(step, points=_signed(units, decimals), span=(min(edges[n : n + 2]), max(edges[n : n + 2])))
        for n, (step, units) in enumerate(zip(steps, points, strict=True))
    ]
    return Breakdown(
        drawn,
        baseline=Step("", start, (), points=first_text, span=(0, edges[0])),
        total=Step("Risk", "", (), points=last_text, span=(0, risk / widest)),
    )
