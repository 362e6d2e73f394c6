"""The yes-or-no questions that a points card may ask of a record. Each can be answered by eye."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from ehr_rationale.arrays import Array
from ehr_rationale.facts.readings import totalled
from ehr_rationale.facts.vocabulary import FACT, Hierarchy
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.runs.run import Run
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.windows import days_before

PERSON, COURSE = "PERSON", "COURSE"  # the systems of age and sex, and of a course, whose code is its number
TIMES, AGO, LAST, LOWEST, HIGHEST, CHANGE = "times", "ago", "last", "lowest", "highest", "change"
MAX_SUBJECTS = 200
_VALUE = pl.col("value").drop_nulls()
_SUMMARIES = {
    TIMES: pl.col("date").n_unique().cast(pl.Float64),
    AGO: pl.col(AGO).min().cast(pl.Float64),
    LAST: _VALUE.last(),
    LOWEST: _VALUE.min(),
    HIGHEST: _VALUE.max(),
    CHANGE: (_VALUE.last() - _VALUE.first()).round(9),
}
_SHARES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98)
_REPEATS, _DAYS_AGO = (1, 2, 3, 5), (31, 91, 181, 366, np.inf)


class Line(NamedTuple):
    """What one line of the card looks at: a code with all beneath it, and one number that sums up its events."""

    code_system: str
    code: str
    unit: str
    summary: str


class Question(NamedTuple):
    line: Line
    cut: float
    is_above: bool  # the number is `cut` or more. Otherwise it is under `cut`
    sign: int = 1  # of the points that a yes may get

    def holds(self, numbers: Array) -> Array:
        return np.asarray(numbers >= self.cut if self.is_above else numbers < self.cut)


def _round_cuts(values: Array) -> Array:
    """Quantiles, as multiples of 1, 2 or 5 times the power of ten that suits their spread."""
    cuts = np.quantile(values, _SHARES)
    wanted = np.log10((cuts[8] - cuts[2] or np.ptp(cuts) or 1) / 12)
    power = int(np.floor(wanted))
    step = min((1, 2, 5, 10), key=lambda digit: abs(np.log10(digit) + power - wanted)) * 10.0**power
    step = max(step, 1) if (values % 1 == 0).all() else step
    return np.unique((np.round(cuts / step) * step).round(-min(power, 0)))


@dataclass(frozen=True)
class Records:
    """Some examples, beside their predictions, and what they have of each subject."""

    people: pl.DataFrame
    subjects: dict[tuple[str, ...], pl.DataFrame]  # by FACT: a `row` of `people`, its summaries and its `contribution`

    @classmethod
    def of(cls, cohort: Cohort, scores: pl.DataFrame, members: pl.DataFrame, run: Run) -> "Records":
        """`members` has each subject's FACT, with the `code_id` of each code that counts for it."""
        people = scores.join(cohort.examples, on="example", how="semi", maintain_order="left").with_row_index("row")
        shares = _reasons(cohort, people).join(members, on="code_id").group_by("example", *FACT)
        coded = _coded(cohort, members).join(shares.agg(pl.sum("contribution")), on=["example", *FACT], how="left")
        table = pl.concat([coded, *_personal(people), *_courses(cohort, run)], how="diagonal")
        table = table.join(people.select("example", "row"), on="example")
        table = table.with_columns(pl.col("unit").fill_null(""), pl.col("contribution").fill_null(0))
        return cls(people, table.sort(*FACT, "row").partition_by(FACT, as_dict=True, maintain_order=True))

    def answers(self, questions: list[Question]) -> sparse.csc_array:
        """[examples, questions]"""
        rows = [self._saying_yes(question) for question in questions]
        starts = np.cumsum([0, *map(len, rows)])
        cells = (np.ones(starts[-1], np.float32), np.concatenate([np.empty(0, int), *rows]), starts)
        return sparse.csc_array(cells, shape=(len(self.people), len(questions)))

    def totals(self, points: dict[Question, int]) -> Array:
        return np.asarray(self.answers(list(points)) @ np.array(list(points.values())), int)

    def _saying_yes(self, question: Question) -> Array:
        if (found := self.subjects.get(question.line[:3])) is None:
            return np.empty(0, int)
        return np.asarray(found["row"].to_numpy()[question.holds(found[question.line.summary].to_numpy())])

    def questions(self) -> Iterator[Question]:
        """Those that the model itself counts for or against, so that a card keeps the model's directions."""
        patients = self.people["patient_id"].rank("dense").to_numpy()
        for subject, found in self.subjects.items():
            shares = np.zeros(len(self.people))
            shares[found["row"].to_numpy()] = found["contribution"].to_numpy()
            for question in _conceivable(subject, found):
                rows = self._saying_yes(question)
                if len(np.unique(patients[rows])) < MIN_PEOPLE or len(rows) == len(self.people):
                    continue
                if shares[rows].mean() > max(shares.mean(), 0):
                    yield question
                elif question.line.summary in (TIMES, AGO) and shares[rows].mean() < 0:
                    yield question._replace(sign=-1)


def _coded(cohort: Cohort, members: pl.DataFrame) -> pl.DataFrame:
    found = []
    for part in cohort.parts():
        events = part.events if cohort.has_values else part.events.with_columns(value=pl.lit(None, pl.Float64))
        events = totalled(events, cohort.codes).with_columns(ago=days_before(events, part.examples))
        events = events.join(members, on="code_id", maintain_order="left")
        found.append(events.group_by("example", *FACT).agg(**_SUMMARIES))
    return pl.concat(found)


def _personal(people: pl.DataFrame) -> Iterator[pl.DataFrame]:
    person = people.select("example", "age", "sex", code_system=pl.lit(PERSON), contribution="baseline")
    yield person.drop_nulls("age").with_columns(code=pl.lit("age"), last=pl.col("age").cast(pl.Float64))
    yield person.drop_nulls("sex").with_columns(code="sex=" + pl.col("sex"), times=1.0)


def _courses(cohort: Cohort, run: Run) -> Iterator[pl.DataFrame]:
    """But for those of high or low readings, which a reader has no scale to tell."""
    if run.scorecard is None or not run.scorecard.courses:
        return
    for encoded in run.tokenizer.encode(cohort):
        for number, (course, found) in enumerate(run.scorecard.findings(encoded.examples)):
            if not course.first.level and not (course.then and course.then.level):
                subject = {"code_system": pl.lit(COURSE), "code": pl.lit(str(number))}
                yield encoded.people.filter(found.holds).select("example", **subject, times=1.0, contribution=1.0)


def _conceivable(subject: tuple[str, ...], found: pl.DataFrame) -> Iterator[Question]:
    system, code, unit = subject
    is_measured = found[LAST].is_not_null().any()
    for times in _REPEATS[:1] if is_measured else _REPEATS:
        yield Question(Line(system, code, unit, TIMES), times, True)
    for days in _DAYS_AGO if not is_measured and (found[AGO] > _DAYS_AGO[0]).any() else ():
        yield Question(Line(system, code, unit, AGO), days, False)
    summaries = (LAST, LOWEST, HIGHEST, CHANGE) if (found[LOWEST] < found[HIGHEST]).any() else (LAST,)
    for summary in summaries if is_measured else ():
        for cut in _round_cuts(found[summary].drop_nulls().to_numpy()):
            yield from (Question(Line(system, code, unit, summary), float(cut), side) for side in (True, False))


def _reasons(cohort: Cohort, people: pl.DataFrame) -> pl.DataFrame:
    """Each reason's `example`, `code_id` and `contribution`."""
    reasons = people.select("example", "rationale").explode("rationale").drop_nulls().unnest("rationale")
    return reasons.join(cohort.codes, on=FACT).select("example", "code_id", "contribution")


def members_of(cohort: Cohort, scores: pl.DataFrame, hierarchy: Hierarchy) -> pl.DataFrame:
    """The codes and categories that the model's reasons rest on most, each with every code that counts for it."""
    rows = [(*node, number) for number, fact in enumerate(cohort.codes[FACT].rows()) for node in hierarchy.path(*fact)]
    members = pl.DataFrame(rows, dict.fromkeys(FACT, pl.String) | {"code_id": pl.UInt32}, orient="row")
    reasons = _reasons(cohort, scores.join(cohort.examples, on="example", how="semi"))
    sizes = reasons.group_by("code_id").agg(pl.col("contribution").abs().sum()).join(members, on="code_id")
    subjects = sizes.group_by(FACT).agg(pl.sum("contribution").round(6)).sort("contribution", *FACT, descending=True)
    return members.join(subjects.head(MAX_SUBJECTS), on=FACT, how="semi")
