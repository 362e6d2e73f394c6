"""A patient's page: its facts, and the plain words for them that the terminal and HTML share."""

import datetime as dt
from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl

from ehr_rationale.model.card import Card
from ehr_rationale.reports.wording import FOOTER, counted, frequency, percent
from ehr_rationale.schema import TRAIN, VAL
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab.titles import describe

# Risk over the cohort's, from the top down.
_LEVELS = (
    (2.0, "Much higher than"),
    (1.25, "Higher than"),
    (0.8, "About"),
    (0.5, "Lower than"),
    (0.0, "Much lower than"),
)
NEGLIGIBLE = 0.0005


@dataclass(frozen=True)
class HistoryCode:
    code: str
    code_system: str
    dates: list[dt.date]

    @property
    def title(self) -> str:
        return describe(self.code_system, self.code)

    @property
    def seen(self) -> str:
        if len(self.dates) < 2:
            return f"once, {self.dates[0]}" if self.dates else "undated"
        return f"{len(self.dates)} times, {self.dates[0]} to {self.dates[-1]}"


@dataclass(frozen=True)
class Reason(HistoryCode):
    description: str
    effect: float  # the risk, less the risk with this code taken out of the rationale
    contribution: float | None
    unit: str
    values: list[float]
    typical: float | None
    also_recorded_as: list[str]

    @property
    def change(self) -> str:
        points = abs(self.effect) * 100
        amount = f"{points:.0f}" if points >= 9.95 else f"{points:.1f}"
        return "no change" if abs(self.effect) < NEGLIGIBLE else f"{'raises' if self.effect > 0 else 'lowers'} {amount}"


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
    history: list[HistoryCode]
    warnings: list[str]
    label: int | None
    split: str | None
    selects: bool
    guaranteed: bool
    without: list[str] = field(default_factory=list)
    risk_with: float | None = None  # before the codes in `without` were removed

    def to_dict(self) -> dict[str, Any]:
        page = asdict(self)
        for reason, cpns in zip(page["rationale"], self.cpns, strict=True):
            reason["cpns"] = cpns
        return page | {"left_out": len(self.left_out)}

    def to_html(self) -> str:
        from ehr_rationale.reports.html import render

        return render("patient.html", page=self)

    @property
    def cpns(self) -> list[float | None]:
        """Theorem 2.1: how much each code adds to the probability of the true label, where that is known."""
        return [None if self.label is None else reason.effect * (2 * self.label - 1) for reason in self.rationale]

    @property
    def left_out(self) -> list[HistoryCode]:
        shown = {(reason.code_system, reason.code) for reason in self.rationale}
        return [entry for entry in self.history if (entry.code_system, entry.code) not in shown]

    @property
    def period(self) -> tuple[dt.date, dt.date] | None:
        dates = [date for entry in self.history for date in entry.dates]
        return (min(dates), self.index_date or max(dates)) if dates else None

    @property
    def about(self) -> list[str]:
        age = None if self.age is None else f"age {self.age:g}"
        sex = self.sex if self.sex is None or self.sex.endswith("male") else f"sex {self.sex}"
        return [fact for fact in (age, sex, self.index_date and f"as of {self.index_date}") if fact]

    @property
    def level(self) -> str:
        return next(words for ratio, words in _LEVELS if self.risk >= ratio * self.base_rate) + " average"

    @property
    def headline(self) -> str:
        return f"{self.level} risk: {percent(self.risk)}, {frequency(self.risk)} patients like this one"

    @property
    def comparison(self) -> str:
        place = f"higher than {self.percentile}% of" if self.percentile else "among the lowest of"
        return f"The cohort's rate is {percent(self.base_rate)}. This risk is {place} its patients."

    @property
    def what_if(self) -> str | None:
        if self.risk_with is None:
            return None
        before, after = percent(self.risk_with), percent(self.risk)
        return f"What if: without {', '.join(self.without)} the risk goes from {before} to {after}."

    @property
    def basis(self) -> str:
        facts = [name for name, value in (("age", self.age), ("sex", self.sex)) if value is not None]
        also = f", with {' and '.join(facts)}" if facts else ""
        if not self.history:
            return "There are no codes, so this is the risk the model learned for no reasons" + also
        if not self.selects:
            return f"This model reads all {counted(len(self.history), 'code')}{also}"
        if not self.rationale:
            return f"Of {counted(len(self.history), 'code')}, none stood out: this is the usual risk for such patients"
        return f"Made from {len(self.rationale)} of {counted(len(self.history), 'code')}{also}"

    @property
    def footer(self) -> str:
        caveat = " The guarantee that the risk comes from these codes alone does not hold for this model."
        return FOOTER + (caveat if self.selects and not self.guaranteed else "")


def _warnings(prediction: dict[str, Any], split: str | None) -> list[str]:
    found = []
    if prediction["thin_history"]:
        found.append("Too little history: this risk rests on almost no information.")
    if unseen := prediction["unseen_codes"]:
        found.append(f"{counted(unseen, 'code')} unseen or rare in training: read as a broader category, if any.")
    if split in (TRAIN, VAL):
        found.append("The model was trained on this patient, so it may look more right than it is.")
    return found


def patient_page(card: Card, patient: Cohort, predicted: pl.DataFrame, split: str | None) -> PatientPage:
    """`patient` holds one example, and `predicted` its one row."""
    (part,), prediction = patient.parts(), predicted.row(0, named=True)
    person, training = part.examples.row(0, named=True), card.settings.training
    history = (
        part.events.group_by("code_id").agg(dates=pl.col("date").drop_nulls().sort()).join(patient.codes, on="code_id")
    )
    return PatientPage(
        patient_id=person["patient_id"],
        index_date=person["index_date"],
        age=person["age"] if card.facts.demographics.has_age else None,
        sex=person["sex"] if card.facts.demographics.sexes else None,
        risk=prediction["risk"],
        base_rate=card.outcome.base_rate,
        percentile=card.outcome.percentile(prediction["risk"]),
        rationale=[Reason(**reason) for reason in prediction["rationale"]],
        history=[
            HistoryCode(**entry) for entry in history.sort("code_id").drop("code_id", "unit").iter_rows(named=True)
        ],
        warnings=_warnings(prediction, split),
        label=person["label"],
        split=split,
        selects=training.selects,
        guaranteed=training.guaranteed,
    )
