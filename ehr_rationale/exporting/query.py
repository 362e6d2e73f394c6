"""A scorecard as one SQL query over a table `cohort`."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any, NamedTuple

import polars as pl
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from sqlglot import exp

from ehr_rationale.errors import InputError
from ehr_rationale.exporting import dialects
from ehr_rationale.exporting.codes import CodeBook
from ehr_rationale.exporting.tables import CONTEXT, LIMITS, Table, Tables, boundary, column_of, mattering
from ehr_rationale.facts import courses, readings, spec
from ehr_rationale.facts.vocabulary import CONCEPT
from ehr_rationale.model.card import Card
from ehr_rationale.model.cautions import cautions
from ehr_rationale.reports.wording import printable, risk_of
from ehr_rationale.runs.run import Run
from ehr_rationale.scorecard import curves, interactions, scorecard
from ehr_rationale.scorecard.scorecard import Scorecard
from ehr_rationale.settings.definitions import plain_codes
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.description import describe_study
from ehr_rationale.vocab.systems import COVARIATE, KEY, SUMMED
from ehr_rationale.vocab.terminology import Terminology

MILLISECONDS = 86_400_000  # in a day
# What the query needs to be told of each column that it may read.
COLUMNS = {
    "patient_id": "",
    "index_date": "a date or a timestamp; the risk is as of then, and a row without one is left out",
    "prediction_time": "where it is not null, the index time itself counts as known",
    "code_system": "such as ICD10CM",
    "code": "as prepare spells it, such as E11.9 with its dot; null for a patient with no events",
    "date": "",
    "time": "of day, or null; as text such as 09:30:00 in Spark and SQLite",
    "value": "a reading, or null",
    "unit": "",
    "age": "in years at the index date",
    "sex": "female, male or null",
}
_STEP = re.compile(r"(?ms)((?:^--[^\n]*\n)*)^(\w+) AS (?:TABLE|\((.*?)\))\s*?(?=^--|^\w+ AS [T(]|\Z)")
_UNCHECKED = (
    "The query cannot make these checks of predict: that the table is like the training data in its codes, units, "
    "ages and length of history; that its feed is up to date; that a patient is alive, enrolled and within the "
    "study; and that a history is not too thin or too unfamiliar. Run `ehr-rat monitor` on the same table from time "
    "to time."
)


class Covariate(NamedTuple):
    name: str
    column: str
    is_number: bool


def _comment(text: str, indent: str = "") -> str:
    plain = re.sub(r"\$(?=[{(])", "$ ", printable(text))  # or Spark would put a variable's value there
    return textwrap.fill(plain, dialects.WIDTH, initial_indent=f"-- {indent}", subsequent_indent=f"-- {indent * 2}")


def scorecard_of(run: Run) -> Scorecard:
    """A query is the validated model or nothing, so one with a network is refused."""
    card = run.card
    if card.network == "none" and run.scorecard is not None:
        return run.scorecard
    remedy = "Train again with --encoder none, and export that run."
    if card.network == "encoder":
        cost = f" On validation that would cost {card.encoder_gain:.3f} of AUC." if card.encoder_gain else ""
        raise InputError(f"This model kept its encoder, which SQL cannot run. {remedy}{cost}")
    raise InputError(f"This model's risks come from a neural network, which SQL cannot run. {remedy}")


def _columns_in_training(run: Run) -> list[str]:
    """For a model on its own, which has no cohort to look at."""
    facts, table = run.card.facts, run.tokenizer.vocabulary.table.filter(pl.col("code_system") != COVARIATE)
    lacks = {
        "index_date": facts.timing != "index",
        "prediction_time": True,
        "date": facts.timing == "none",
        "time": facts.grain == "day",
        "value": table["quantiles"].is_null().all(),
        "unit": (table["unit"] == "").all(),
    }
    return [name for name in COLUMNS if not lacks.get(name)]


@dataclass(frozen=True)
class Query:
    card: Card
    tables: Tables
    available: Sequence[str]  # the columns of the table that it will run on
    study: Sequence[str]  # sentences on whom the model is for
    dialect: str

    @classmethod
    def of(cls, run: Run, model: Scorecard, extract: Cohort | None, terminology: Terminology, dialect: str) -> "Query":
        design = run.card.settings.design
        given = extract.codes[KEY] if extract else terminology.table[KEY].drop_nulls()
        excluded = plain_codes(design.codes_under(design.exclude_codes))
        book = CodeBook(run.tokenizer, mattering(model), terminology, excluded, given.unique().sort(KEY).rows())
        sample = extract or (run.cohort if run.is_whole else None)
        if sample and not extract and (missed := book.misread(sample.codes[KEY].rows(), sample.terminology)):
            raise InputError(
                f"A concept or an exclusion takes in codes that the model does not list, such as {missed[0][1]}, and "
                "the query would miss them. Give --cohort the records that it is to score, and it will list theirs."
            )
        columns = next(sample.tables()).columns if sample else _columns_in_training(run)
        study = describe_study(design, run.cohort) if run.is_whole else {}
        sentences = [*study.get("Population", ()), *study.get("History", ()), *study.get("Outcome", ())]
        return cls(run.card, Tables(model, book), columns, sentences, dialect)

    @cached_property
    def _columns(self) -> list[str]:
        known, has_dates = self.card.facts.demographics, "date" in self.available
        is_idle = {"age": not known.has_age, "sex": not known.sexes, "time": not has_dates}
        return [name for name in COLUMNS if name in self.available and not is_idle.get(name)]

    @cached_property
    def _covariates(self) -> list[Covariate]:
        codes = self.tables.book.facts.filter(code_system=COVARIATE)["code"]
        kinds = {code.partition("=")[0]: "=" not in code for code in codes}
        renamed = {name: f"covariate_{name}" for name in kinds if f"covariate_{name}" in self.available}
        return [Covariate(name, renamed.get(name, name), is_number) for name, is_number in kinds.items()]

    def _header(self) -> Iterator[str]:
        origin = f"Written for {self.dialect} by ehr-rat, from the model {self.card.fingerprint}."
        yield _comment(f"The risk of {risk_of(self.card.settings)}, with its reasons. {origin}")
        if self.dialect in dialects.UNTESTED:
            yield _comment("This dialect is untested. Compare its risks with predict's before you rely on them.")
        yield from map(_comment, cautions(self.card))
        if about := " ".join([*self.study, *self.card.assumptions]):
            yield _comment(f"The model was trained on this study, whose rules the query does not apply. {about}")
        columns = {name: COLUMNS[name] for name in self._columns}
        columns |= {one.column: "a number" if one.is_number else "a category" for one in self._covariates}
        yield "\n".join(
            [
                _comment("It reads a table or view `cohort`, with a row for each event, as `ehr-rat prepare` writes:"),
                *(_comment(f"{name}: {about}" if about else name, "  ") for name, about in columns.items()),
            ]
        )
        yield _comment(
            "It returns a row for each patient and index date: patient_id, index_date, risk (from 0 to 1), reasons (in "
            "words, the weightiest first, with a measurement's last reading) and reason_codes. Reasons are no proof "
            "of cause."
        )
        yield _comment(_UNCHECKED)
        if self.tables.measured:
            yield _comment(
                "A table has no order. Readings of one test on one day that have no time are taken from lowest to "
                "highest, where predict takes them in the file's order."
            )

    def _facts(self) -> dict[str, Any]:
        """All that query.sql is told."""
        model, design, columns = self.tables.scorecard, self.card.settings.design, self._columns
        is_measured = bool(self.tables.measured)
        return {
            "dialect": self.dialect,
            "columns": columns,
            "covariates": self._covariates,
            "tables": self.tables,
            "scorecard": model,
            "rule": model.rule,
            "spec": self.card.facts,
            "outcome": self.card.outcome,
            "column_of": column_of,
            "lookback": round((design.lookback or 0) * MILLISECONDS),
            "gap": round(design.gap * MILLISECONDS),
            "steps": sorted({1, *(course.times - 1 for course in model.courses if course.kind == "burst")}),
            "has_cutoff": {"date", "index_date"} <= set(columns),
            "has_amounts": is_measured or "value" in columns,
            "has_sums": is_measured and SUMMED in self.tables.book.facts["code_system"],
            "has_pairs": model.interactions.pairs.any(),
            "has_follow_ups": any(course.kind == "unfollowed" for course in model.courses),
            "is_measured": is_measured,
            "is_reviewed": model.marked.any() or model.considered.any(),
        }

    def _steps(self) -> Iterator[tuple[str, str, str]]:
        """Each has a comment, a name and a SELECT."""
        text = _environment().from_string(files(__package__).joinpath("query.sql").read_text("utf-8"))
        book = self.tables.book
        longest = max(book.equivalents.longest_start, book.categories.longest_start)
        cuts = Table({"cut": int, "letters": int}, [(cut, longest + 1 - cut) for cut in range(longest + 1)])
        for comment, name, select in _STEP.findall(text.render(self._facts())):
            if select:
                yield comment, name, dialects.translated(select, self.dialect)
            else:
                table = cuts if name == "model_cuts" else getattr(self.tables, name.removeprefix("model_"))()
                yield comment, name, dialects.table(table.columns, table.rows, self.dialect)

    def to_sql(self) -> str:
        *steps, (comment, _, result) = self._steps()
        named = ",\n\n".join(f"{about}{name} AS (\n{select}\n)" for about, name, select in steps)
        return "\n--\n".join(self._header()) + f"\n\nWITH\n{named}\n\n{comment}{result}\n"


def _environment() -> Environment:
    def as_sql(value: object) -> Markup:
        return value if isinstance(value, Markup) else Markup(dialects.literal(value).sql(dialects.SOURCE))

    environment = Environment(autoescape=True, undefined=StrictUndefined, finalize=as_sql)
    environment.filters["name"] = Markup
    environment.filters["quoted"] = lambda name: Markup(exp.Identifier(this=name, quoted=True).sql(dialects.SOURCE))
    environment.globals |= {
        "ABNORMAL": boundary(courses.ABNORMAL, -1),
        "EXTREMES": dict(zip(LIMITS, scorecard.EXTREMES, strict=True)),
        "MARKED_SCORE": scorecard.MARKED_SCORE,
        "JUST_ABOVE": scorecard.JUST_ABOVE,
        "MIN_TERM": interactions.MIN_TERM,
        "SCALES": interactions.SCALES,
        "AGE_KNOTS": curves.AGE_KNOTS,
        "MIDDLE_AGE": spec.MIDDLE_AGE,
        "AGE_SCALE": spec.AGE_SCALE,
        "LATEST_READINGS": readings.LATEST_READINGS,
        "CONTEXT": CONTEXT,
        "COVARIATE": COVARIATE,
        "CONCEPT": CONCEPT,
        "SUMMED": SUMMED,
    }
    return environment
