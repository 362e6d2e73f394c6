"""A points card: a model cut down to one printed page, with its own figures on the test patients."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import isotonic_regression

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.evaluation.scored import SMALLER_CLASS, Scored, bootstrap
from ehr_rationale.exporting.points import choose_points
from ehr_rationale.exporting.questions import (
    AGO,
    CHANGE,
    COURSE,
    LAST,
    PERSON,
    TIMES,
    Line,
    Question,
    Records,
    members_of,
)
from ehr_rationale.facts.vocabulary import CONCEPT, Hierarchy
from ehr_rationale.metrics.calibration import Calibration, calibration
from ehr_rationale.metrics.discrimination import RESAMPLES, Areas
from ehr_rationale.model.cautions import cautions
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.reports.html import render
from ehr_rationale.reports.readings import amount
from ehr_rationale.reports.wording import figure, risk_of
from ehr_rationale.runs.run import Run
from ehr_rationale.schema import TEST
from ehr_rationale.study.description import describe_study
from ehr_rationale.vocab.systems import COVARIATE, DIAGNOSES, ICD9CM, ICD10CM, KEY, SUMMED

MAX_EXAMPLES = 30_000
MAX_TOTALS = 24  # in the table of risks
_LOOKED_AT = {TIMES: "", AGO: "the latest record", CHANGE: "last reading minus the first"}


class Row(NamedTuple):
    name: str
    detail: str
    bands: list[tuple[str, int]]  # each with its points


class Figures(NamedTuple):
    areas: Areas
    calibration: Calibration


def _range(summary: str, low: float, high: float) -> str:
    """From `low` to just under `high`."""
    if summary == TIMES and high == np.inf:
        return "yes" if low == 1 else f"on {low:g} or more days"
    if summary == TIMES:
        return "on 1 day" if high == 2 else f"on {low:g}{f' to {high - 1:g}' * (high > low + 1)} days"
    if summary == AGO and high == np.inf:
        return "yes" if low == -np.inf else f"{low:g} or more days ago"
    if summary == AGO:
        return f"{max(low, 0):g} to {high - 1:g} days ago"
    if low == -np.inf:
        return f"under {high:z,.10g}"
    return f"{low:z,.10g} or more" if high == np.inf else f"{low:z,.10g} to under {high:z,.10g}"


def _bands(line: Line, points: dict[Question, int]) -> list[tuple[str, int]]:
    """One line's questions as ranges, of which a patient is in one."""
    own = {question: worth for question, worth in points.items() if question.line == line}
    bands = []
    for low, high in pairwise(sorted({-np.inf, np.inf, *(question.cut for question in own)})):
        if total := sum(worth for question, worth in own.items() if question.holds(np.array(low))):
            bands.append((_range(line.summary, low, high), total))
    return bands


def _named(line: Line, run: Run) -> tuple[str, str]:
    """What the line is about, and in smaller print what to look for."""
    system, code, unit, summary = line
    if system in (PERSON, COVARIATE):
        name, _, level = code.partition("=")
        return name[0].upper() + name[1:] + (f" is {level}" if level else ""), "in years" * (code == "age")
    if system == COURSE and run.scorecard:
        course, vocabulary = run.scorecard.courses[int(code)], run.tokenizer.vocabulary
        nodes = [side.node for side in (course.first, course.then) if side]
        codes = "; ".join(_spelled(system, code, run) for system, code in vocabulary.table[nodes][KEY].rows())
        return course.pattern(vocabulary.name(nodes[0]), vocabulary.name(nodes[-1])), codes
    title = code if system == CONCEPT else run.cohort.terminology.describe(system, code)
    looked_at = "total" if system == SUMMED and summary == LAST else _LOOKED_AT.get(summary, f"{summary} reading")
    details = filter(
        None, [looked_at, f"in {unit}" if unit else _typical(line, run), title and _spelled(system, code, run)]
    )
    return title or code, ", ".join(details) or "recorded at all"


def _typical(line: Line, run: Run) -> str | None:
    """Where the records give no unit, this lets a reader tell that theirs is the same."""
    vocabulary = run.tokenizer.vocabulary
    tokens = vocabulary.table.with_row_index().filter(code_system=line.code_system, code=line.code, unit="")["index"]
    scale = vocabulary.scales.get(tokens[0]) if len(tokens) and line.summary not in (TIMES, AGO) else None
    return f"no unit on record: the median is {amount(scale.typical)}" if scale else None


def _spelled(system: str, code: str, run: Run) -> str:
    return f"any of {', '.join(run.card.facts.concepts[code])}" if system == CONCEPT else f"{system} {code}"


def _rows(points: dict[Question, int], run: Run) -> list[Row]:
    """Age and sex first, and then by the most points that a subject can give."""
    bands = {line: _bands(line, points) for line, *_ in points}

    def place(line: Line) -> tuple[bool, int, Line]:
        most = max(worth for other, own in bands.items() if other[:3] == line[:3] for _, worth in own)
        return line.code_system != PERSON, -most, line

    return [Row(*_named(line, run), bands[line]) for line in sorted(bands, key=place)]


def _risk_table(totals: Array, people: pl.DataFrame) -> dict[int, float]:
    """The model's mean risk from each total up to the next, never falling. Either end rests on enough people."""
    by_patient = people.select("patient_id", total=totals).group_by("patient_id").agg(pl.col("total").first())
    ranked = by_patient["total"].sort()
    low, high = sorted([int(ranked[MIN_PEOPLE - 1]), int(ranked[-MIN_PEOPLE])])
    starts = np.arange(low, high + 1, (high - low) // MAX_TOTALS + 1)
    places = _places(starts, totals)
    counts = np.bincount(places, minlength=len(starts))
    seen = np.flatnonzero(counts)
    means = np.bincount(places, people["risk"].to_numpy())[seen] / counts[seen]
    risks = np.interp(starts, starts[seen], isotonic_regression(means, weights=counts[seen]).x)
    # As printed, so that the figures are those of the page.
    printed = np.where(risks < 0.0995, risks.round(3), risks.round(2)).clip(0.001, 0.99)
    return dict(zip(starts.tolist(), printed.tolist(), strict=True))


def _places(starts: Array, totals: Array) -> Array:
    return np.asarray((np.searchsorted(starts, totals, "right") - 1).clip(min=0))


@dataclass(frozen=True)
class PointsCard:
    run: Run
    rows: list[Row]
    risks: dict[int, float]  # from each total up to the next
    figures: dict[str, Figures]  # the card's and the model's
    test_patients: int

    @classmethod
    def of(cls, run: Run, test: Scored) -> "PointsCard":
        if test.scores.select(SMALLER_CLASS).item() < MIN_PEOPLE:
            raise InputError(f"A card must state its accuracy, which needs {MIN_PEOPLE} test cases. Use more patients.")
        cohort, scores = run.cohort, run.scores().collect()
        learning = cohort.where(pl.col("split") != TEST).sample(MAX_EXAMPLES)
        # A card is read beside the record, so it names the codes of the record's own era where there is only one.
        hierarchy = Hierarchy.of(cohort.codes, cohort.terminology, run.card.facts)
        has_both_eras = set(DIAGNOSES) <= set(cohort.codes["code_system"])
        members = members_of(learning, scores, replace(hierarchy, shares_eras=hierarchy.shares_eras and has_both_eras))
        records = Records.of(learning, scores, members, run)
        questions = list(records.questions())
        points = choose_points(questions, records.answers(questions), records.people["risk"].to_numpy())
        if not points:
            raise InputError("The model has found nothing that could stand on a card. Train it on more patients.")
        risks = _risk_table(records.totals(points), records.people)

        totals = Records.of(test.cohort, scores, members, run).totals(points)
        printed = np.array(list(risks.values()))[_places(np.array(list(risks)), totals)]
        drawn = bootstrap(test.scores.with_columns(points=totals), ["points", "risk"], RESAMPLES)
        labels, weights, modelled = (test.scores[name].to_numpy() for name in ("label", "weight", "risk"))
        figures = {
            "This card": Figures(drawn.areas("points"), calibration(labels, printed, weights)),
            "The full model": Figures(drawn.areas("risk"), calibration(labels, modelled, weights)),
        }
        return cls(run, _rows(points, run), risks, figures, test.scores["patient_id"].n_unique())

    @property
    def shares_eras(self) -> bool:
        """Whether the records' ICD-9-CM codes must be turned into the card's."""
        names_later = any(ICD10CM in row.detail for row in self.rows)
        return names_later and self.run.card.facts.shares_eras and ICD9CM in self.run.cohort.codes["code_system"]

    def table(self) -> list[tuple[str, float]]:
        """Totals in words, each with its risk."""
        starts = list(self.risks)
        words = [str(low) if high == low + 1 else f"{low} to {high - 1}" for low, high in pairwise(starts)]
        words = [f"{starts[1] - 1} or less", *words[1:], f"{starts[-1]} or more"] if words else ["any"]
        return list(zip(words, self.risks.values(), strict=True))

    def to_html(self) -> str:
        settings = self.run.card.settings
        study = describe_study(settings.design, self.run.cohort)
        # Each goes on to tell the analyst of an option.
        assumed = [sentences.split(". ")[0].rstrip(".") + "." for sentences in self.run.card.assumptions]
        return render(
            "card.html",
            card=self,
            outcome=risk_of(settings),
            cautions=cautions(self.run.card),
            history=study["History"] if self.run.card.facts.timing == "index" else [],
            population=[*study["Population"][1:], *assumed],
            figure=figure,
        )
