"""A simulated cohort whose causes, shortcuts and true risks are known."""

import datetime as dt
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.schema import SPLITS, TEST
from ehr_rationale.simulation import courses, measurements
from ehr_rationale.simulation.diagnoses import Diagnoses
from ehr_rationale.simulation.follow_up import Fates
from ehr_rationale.simulation.recipe import Recipe
from ehr_rationale.simulation.sites import SHORTCUTS, Sites
from ehr_rationale.vocab.systems import ICD10CM

FIRST_INDEX_DATE = dt.date(2023, 1, 1)
AGE_EFFECT = 0.02  # log odds for each year
CHUNK, PILOT_PATIENTS = 20_000, 5000
_LABS, _SITES, _FOLLOW_UP, _COURSES, _SHUFFLE = 1, 2, 3, 4, 5  # random streams


class Sample(NamedTuple):
    cohort: pl.DataFrame
    causes: pl.DataFrame  # the events that set each label
    patients: pl.DataFrame  # with the true risk


class _Histories(NamedTuple):
    events: list[pl.DataFrame]  # patient, days, code
    causes: list[pl.DataFrame]
    ages: Array
    log_odds: Array  # without the intercept


class Simulator:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._diagnoses = recipe, Diagnoses(recipe)

    @cached_property
    def _courses(self) -> Sequence[courses.Course]:
        if not self._recipe.courses:
            return ()
        is_random = self._recipe.disease == "random"
        return courses.with_other_codes(self._diagnoses.spare_codes) if is_random else courses.OF_GEOGRAPHIC_ATROPHY

    @property
    def roles(self) -> dict[str, Any]:
        roles: dict[str, Any] = self._diagnoses.roles
        if self._courses:
            roles["causes"] += [code for course in self._courses for code in course.codes]
            roles["patterns"] = {course.sentence: list(course.codes) for course in self._courses}
        if self._recipe.measurements:
            roles["causes"] += measurements.CAUSES.values()
            roles["measurements"] = measurements.CAUSES
        if self._recipe.sites:
            roles["proxies"] += SHORTCUTS.values()
            roles["shortcuts"] = SHORTCUTS
        return roles

    def _histories(self, count: int, shifted: bool, rng: np.random.Generator, stream: tuple[int, ...]) -> _Histories:
        diagnoses = self._diagnoses
        coded, ages = diagnoses.events(count, shifted, rng), rng.integers(55, 95, count)
        active = diagnoses.active(coded)
        events, causes = [diagnoses.spelled(coded)], [diagnoses.spelled(active)]
        log_odds = diagnoses.log_odds(active, count) + AGE_EFFECT * (ages - 75)
        for number, course in enumerate(self._courses):
            planted, effects = course.plant(count, self._recipe.rng(*stream, _COURSES, number))
            events[0] = events[0].filter(~pl.col("code").is_in(course.codes))
            events.append(planted.drop("is_cause"))
            causes.append(planted.filter("is_cause").drop("is_cause"))
            log_odds += effects
        if self._recipe.shuffle_dates:
            shuffled = _with_shuffled_dates(pl.concat(events, how="diagonal"), self._recipe.rng(*stream, _SHUFFLE))
            events, causes = (
                [shuffled],
                [shuffled.join(pl.concat(causes, how="diagonal"), ["patient", "code"], "semi", maintain_order="left")],
            )
        if self._recipe.measurements:
            readings, effects = measurements.readings(count, self._recipe.rng(*stream, _LABS))
            events.append(readings)
            causes.append(readings.filter(pl.col("code").is_in(list(measurements.CAUSES.values()))))
            log_odds += effects
        return _Histories(events, causes, ages, self._recipe.signal * log_odds)

    @cached_property
    def _pilot(self) -> _Histories:
        """Patients on whom the rates are set."""
        return self._histories(PILOT_PATIENTS, False, self._recipe.rng(2), stream=(2,))

    @cached_property
    def _intercept(self) -> float:
        log_odds = self._pilot.log_odds
        return float(brentq(lambda intercept: expit(log_odds + intercept).mean() - self._recipe.case_rate, -500, 500))

    @cached_property
    def _follow_up(self) -> Fates:
        log_odds = self._pilot.log_odds + self._intercept
        return Fates.fit(self._recipe, log_odds, self._pilot.ages, self._recipe.rng(2, _FOLLOW_UP))

    def _chunk(self, start: int, count: int, shifted: bool) -> Sample:
        recipe, stream = self._recipe, (3, shifted, start)
        rng = recipe.rng(*stream)
        events, causes, ages, log_odds = self._histories(count, shifted, rng, stream)
        log_odds = log_odds + self._intercept
        luck = rng.random(count)
        labels = (luck < expit(log_odds)).astype(np.int8)
        patients = pl.DataFrame(
            {
                "patient_id": [f"{'S' if shifted else 'P'}{number:06}" for number in range(start, start + count)],
                "label": labels,
                "index_date": np.datetime64(FIRST_INDEX_DATE) + rng.integers(365, size=count),
                "split": [TEST] * count if shifted else rng.choice(SPLITS, count, p=[0.6, 0.2, 0.2]).tolist(),
                "age": ages,
                "sex": rng.choice(["female", "male"], count).tolist(),
                "true_risk": expit(log_odds),
            }
        )
        truth = ["true_risk"]
        if recipe.sites:
            sites, rng = Sites(recipe.sites), recipe.rng(*stream, _SITES)
            numbers = sites.assign(labels, (patients["split"] == TEST).to_numpy(), rng)
            events.append(sites.habits(numbers, labels, rng))
            patients = patients.with_columns(site=pl.format("hospital {}", pl.Series(numbers + 1)))
        if recipe.has_follow_up:
            patients = patients.with_columns(
                **self._follow_up.draw(log_odds, luck, ages, recipe.rng(*stream, _FOLLOW_UP))
            )
            truth.append("label")
        people = patients.drop(truth)
        return Sample(_table(events, people), _table(causes, people).select("patient_id", "date", "code"), patients)

    def chunks(self, shifted: bool = False) -> Iterator[Sample]:
        """The shifted set is a fifth of the size and all test. In it, proxies no longer follow their causes."""
        total = max(1, self._recipe.patients // 5) if shifted else self._recipe.patients
        return (self._chunk(start, min(CHUNK, total - start), shifted) for start in range(0, total, CHUNK))


def _with_shuffled_dates(events: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Each patient keeps their codes and their days, paired at random."""
    events = events.sort("patient", maintain_order=True)
    order = np.lexsort([rng.random(len(events)), events["patient"].to_numpy()])
    return events.with_columns(events["days"].gather(order)).unique(maintain_order=True)


def _table(parts: list[pl.DataFrame], people: pl.DataFrame) -> pl.DataFrame:
    """The events, dated and in order, each beside its patient's columns."""
    events = pl.concat(parts, how="diagonal").sort("patient", "days", descending=[False, True], maintain_order=True)
    if "value" in events.columns:
        system = pl.when(pl.col("value").is_null()).then(pl.lit(ICD10CM)).otherwise(pl.lit(measurements.SYSTEM))
        events = events.select("patient", "days", "code", system.alias("code_system"), "value", "unit")
    people = people[events["patient"]]
    dates = (people["index_date"].cast(pl.Int32) - events["days"]).cast(pl.Date).alias("date")
    return pl.DataFrame([people["patient_id"], dates, *events.drop("patient", "days"), *people.drop("patient_id")])
