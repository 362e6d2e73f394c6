"""A patient's page: its facts, and the plain words for them that the terminal and HTML share."""

import datetime as dt
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from ehr_rationale.observer import counted
from ehr_rationale.reports.breakdown import VERDICTS, Breakdown, break_down
from ehr_rationale.reports.html import render
from ehr_rationale.reports.over_time import Chart, Point
from ehr_rationale.reports.reasons import HistoryCode, Reason, when
from ehr_rationale.reports.tables import Table
from ehr_rationale.reports.timeline import Timeline, Track
from ehr_rationale.reports.wording import FOOTER, about_period, figure, frequency, percent
from ehr_rationale.vocab.systems import bare

# Risk over the cohort's, from the top down.
_LEVELS = (
    (2.0, "Much higher than"),
    (1.25, "Higher than"),
    (0.8, "About"),
    (0.5, "Lower than"),
    (0.0, "Much lower than"),
)
HIGH_PERCENTILE = 75
MOST_TRACKS = 3  # on the timeline, besides those of courses


@dataclass(frozen=True, kw_only=True)
class Entry(HistoryCode):
    why: str | None = None  # it was left out; None if the model's rationale has it


@dataclass(frozen=True)
class PatientPage:
    patient_id: str
    index_date: dt.date | None
    age: float | None
    sex: str | None
    risk: float
    base_rate: float
    percentile: int
    rationale: list[Reason]
    history: list[Entry]
    warnings: list[str]
    label: int | None
    split: str | None
    selects: bool
    guaranteed: bool
    outcome: str  # what the risk is of, and by when
    beats_chance: bool
    baseline: float | None
    risk_low: float | None
    risk_high: float | None
    earlier: dict[int, float]  # the risk by each of these days
    outside_study: str | None
    top_tenth: float  # its mean risk in validation. Calibration was checked in no group with a higher one.
    without: list[str] = field(default_factory=list)
    risk_with: float | None = None  # before the codes in `without` were removed
    answers: list[str] = field(default_factory=list)  # about the codes that were asked after
    over_time: list[Point] = field(default_factory=list)
    lacks_older: bool = False  # its earlier points could not see what lies before the last one's look-back

    def to_dict(self) -> dict[str, Any]:
        page = asdict(self)
        for reason, cpns in zip(page["rationale"], self.cpns, strict=True):
            reason["cpns"] = cpns
        return page | {"left_out": len(self.left_out)}

    def to_html(self, everything: bool = False) -> str:
        """With `everything`, no reason is folded away and the codes left out are listed openly."""
        return render("patient.html", page=self, everything=everything)

    def _repr_html_(self) -> str:
        return render("patient.html", page=self, everything=False, embedded=True)

    def breakdown(self, fold: bool = True) -> Breakdown:
        known = " and ".join(self._demographics).capitalize()
        start = f"{known}, before any reason" if known else "Starting risk"
        return break_down(self.risk, self.baseline, start, self.rationale, fold)

    def answer(self, asked: str) -> list[str]:
        """Why the codes that start so, or have these words in their titles, are or are not among the reasons."""
        found = [entry for entry in self.history if bare(entry.code).startswith(bare(asked))]
        found = found or [
            entry for entry in self.history if asked.lower() in f"{entry.description} {entry.concept or ''}".lower()
        ]
        answers = [f"{e.line} was left out: {e.why}." if e.why else f"{e.line} is among the reasons." for e in found]
        return answers or [f"Nothing like {asked} is in the history that the model was given."]

    @property
    def cpns(self) -> list[float | None]:
        """Theorem 2.1: how much each code adds to the probability of the true label, where that is known."""
        return [None if self.label is None else reason.effect * (2 * self.label - 1) for reason in self.rationale]

    @property
    def left_out(self) -> list[Entry]:
        return [entry for entry in self.history if entry.why]

    def left_out_tables(self) -> list[Table]:
        """One for each cause of being left out, the shortest first."""
        by_why: dict[str | None, list[list[str]]] = {}
        for entry in self.left_out:
            by_why.setdefault(entry.why, []).append([*entry.heading, entry.last_seen])
        tables = [Table(f"Left out: {why}", ["", "", ""], rows, text_columns=3) for why, rows in by_why.items()]
        return sorted(tables, key=lambda table: len(table.rows))

    def technical_table(self) -> Table:
        rows = [
            [r.code, r.code_system, *(figure(value, spec="+.4f") for value in (r.contribution, r.effect, cpns))]
            for r, cpns in zip(self.rationale, self.cpns, strict=True)
        ]
        note = (
            f"Risk {self.risk:.6f}; baseline {figure(self.baseline, spec='.6f')}; label {self.label}; "
            f"split {self.split}. CPNS needs the true label."
        )
        return Table("Technical detail", ["Code", "System", "Contribution", "Effect", "CPNS"], rows, note, 2)

    @cached_property
    def timeline(self) -> Timeline | None:
        timeline = Timeline.of(self.history, self.index_date)
        return timeline if timeline and timeline.is_drawn else None

    def tracks(self, breakdown: Breakdown) -> list[Track]:
        """Every course, the largest other reasons that raise the risk, and then all that was left out."""
        if (timeline := self.timeline) is None:
            return []
        # Over months a measurement's own sparkline says enough.
        dated = (s for s in breakdown.raising if s.reasons[0].dates and (timeline.is_hourly or not s.readings))
        largest = list(dated)[:MOST_TRACKS]
        steps = [step for step in breakdown.steps if step.is_course or step in largest]
        tracks = [timeline.track(reason, step.raises) for step in steps for reason in step.reasons if reason.dates]
        rest = timeline.rest(self.left_out)
        return [*tracks, rest] if tracks and rest.places else tracks

    @property
    def chart(self) -> Chart | None:
        notes = {
            "Each point uses only what was known then.": True,
            "Undated facts count throughout.": any(not entry.dates for entry in self.history),
            "Events before this page's look-back were not at hand, so earlier points may lack some.": self.lacks_older,
        }
        note = " ".join(sentence for sentence, applies in notes.items() if applies)
        return Chart(self.over_time, note) if self.over_time else None

    @property
    def _demographics(self) -> list[str]:
        return [name for name, value in (("age", self.age), ("sex", self.sex)) if value is not None]

    @property
    def about(self) -> list[str]:
        age = None if self.age is None else f"age {self.age:g}"
        sex = self.sex if self.sex is None or self.sex.endswith("male") else f"sex {self.sex}"
        return [fact for fact in (age, sex, self.index_date and f"as of {when(self.index_date)}") if fact]

    @property
    def level(self) -> str:
        return next(words for ratio, words in _LEVELS if self.risk >= ratio * self.base_rate) + " average"

    @property
    def _range(self) -> str | None:
        low, high = percent(self.risk_low), percent(self.risk_high)
        return None if low == high or not self.beats_chance else f"{low} to {high}"

    @property
    def headline(self) -> str:
        likely = f" (likely {self._range})" if self._range else ""
        return f"Risk of {self.outcome}: {percent(self.risk)}{likely}"

    @property
    def comparison(self) -> str:
        rate = percent(self.base_rate)
        if not self.beats_chance:
            return f"The cohort's rate is {rate}."
        is_high = self.percentile >= HIGH_PERCENTILE and self.risk > self.base_rate
        rank = f" Top {100 - self.percentile}%." if is_high else ""
        if self.risk <= self.top_tenth or percent(self.risk) == percent(self.top_tenth):
            return f"{self.level} ({rate}): {frequency(self.risk)}.{rank}"
        beyond = f"The top tenth averages {percent(self.top_tenth)}, and higher estimates are less certain."
        return f"{self.level} ({rate}).{rank} {beyond}"

    @property
    def sooner(self) -> str | None:
        first_days = {percent(risk): days for days, risk in sorted(self.earlier.items(), reverse=True)}
        risks = [f"{risk} within {about_period(days)}" for risk, days in reversed(first_days.items())]
        return f"Sooner: {', '.join(risks)}." if risks else None

    @property
    def what_if(self) -> str | None:
        if self.risk_with is None:
            return None
        before, after = percent(self.risk_with), percent(self.risk)
        return f"What if: without {', '.join(self.without)} on record, the estimate goes from {before} to {after}."

    @property
    def basis(self) -> str:
        also = f", with {' and '.join(self._demographics)}" if self._demographics else ""
        noun = "fact" if any(entry.values for entry in self.history) else "code"
        everything = counted(len(self.history), noun)
        if not self.history:
            return "There are no codes, so this is the risk the model learned for no reasons" + also
        if not self.selects:
            return f"This model reads all {everything}{also}"
        if not self.rationale:
            return f"Of {everything}, none stood out: this is the risk with no reasons"
        return f"Made from {len(self.rationale)} of {everything}{also}"

    @property
    def legend(self) -> str:
        """What the page's terms mean, for those that it uses."""
        verdicts = {reason.confirmed for reason in self.rationale}
        has_typical = any(reason.typical is not None for reason in self.rationale)
        terms = {
            "Likely means about 4 times in 5.": self._range is not None,
            "Patients: how many a reason was learned from.": any(reason.evidence for reason in self.rationale),
            "Typical is this cohort's median, not a normal range.": has_typical,
            f"{VERDICTS[True]} confirmed: unlikely to be chance.": True in verdicts,
            f"{VERDICTS[False]} not confirmed.": False in verdicts,
            "Points are the change if that one reason is taken out; they do not add up to the risk.": (
                self.baseline is None and bool(self.rationale)
            ),
        }
        return " ".join(sentence for sentence, is_used in terms.items() if is_used)

    @property
    def footer(self) -> str:
        caveat = " The guarantee that the risk comes from these codes alone does not hold for this model."
        return FOOTER + (caveat if self.selects and not self.guaranteed else "")
