"""A vendor's files, sorted into claims, facts about people, and enrolment."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading import utilisation
from ehr_rationale.reading.dictionaries import read_vocabulary
from ehr_rationale.reading.entries import Source
from ehr_rationale.reading.plan import unmatched
from ehr_rationale.reading.plan.outline import outline
from ehr_rationale.reading.plan.planning import Planner
from ehr_rationale.reading.plan.stated import Use
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.tables import Inputs, files_of, listed, open_table
from ehr_rationale.settings import Settings
from ehr_rationale.settings.plan import Plan
from ehr_rationale.settings.reading import Reading
from ehr_rationale.vocab.terminology import Terminology
from ehr_rationale.vocab.terms import Dictionary

# These describe one delivery of files, so a run does not hand them on to the next.
_OF_ONE_DELIVERY = ("vocabulary", "decimal_mark", "no_quotes", "cohort_definition_id", "task")


@dataclass
class Extract:
    claims: list[Source] = field(default_factory=list)
    patients: list[Source] = field(default_factory=list)  # named by the user: everyone in them is in the cohort
    registers: list[Source] = field(default_factory=list)  # found among the claims: they add facts
    enrolment: list[Source] = field(default_factory=list)
    terms: list[Dictionary | pl.DataFrame | pl.LazyFrame] = field(default_factory=list)  # the user's come first
    plan: dict[str, Any] = field(default_factory=dict)  # how each file is read, ready for JSON
    names_enrolment: bool = False  # the user gave --enrolment, as against finding it among the files
    is_population: bool = False  # where outcomes come from claims, people in a register count even with no claim

    def all(self) -> list[Source]:
        return list(dict.fromkeys([*self.claims, *self.patients, *self.registers, *self.enrolment]))

    def gives(self, role: str) -> bool:
        return any(source.columns.has_index if role == "index_date" else source.has(role) for source in self.all())

    @cached_property
    def terminology(self) -> Terminology:
        return Terminology(*self.terms, *(source.terms() for source in self.claims if source.has("description")))


def planned(
    cohort: Inputs, patients: Inputs | None, enrolment: Inputs | None, settings: Settings, scratch: Scratch,
    demanded: Reading | None = None, is_thorough: bool = False,
) -> tuple[Planner, Plan]:  # fmt: skip
    """`demanded` is the part of the reading that the user asked for this time, where the rest comes from a run."""
    reading, split_by = settings.reading, settings.design.split_by
    if split_by not in ("patient", "time"):
        reading = reading.model_copy(update={"groups": tuple(dict.fromkeys([*reading.groups, split_by]))})
    asked = demanded or reading
    reading = reading.model_copy(update={name: getattr(asked, name) for name in _OF_ONE_DELIVERY})
    given = [files_of(inputs) for inputs in (cohort, patients, enrolment)]
    files = [file for group in given for file in group]
    sets_index = settings.design.sets_index
    planner = Planner(
        Delivery(reading, scratch, given[0], given[1], given[2], sets_index),
        is_inherited=asked.plan is None,
        is_thorough=is_thorough,
    )
    plan = planner.plan(settings.design)
    if planner.tables:
        unmatched.check_columns(asked, planner.tables, split_by)
    for warning in unmatched.idle_options(asked, plan, planner.tables, files):
        log.warning("%s", warning)
    return planner, plan


def _announce(plan: Plan) -> None:
    for question in (question for entry in plan.tables for question in entry.questions):
        raise InputError(question)
    for line in outline(plan):
        log.info("%s", line)
    for warning in (warning for entry in plan.tables for warning in entry.warnings):
        log.warning("%s", warning)


def gather(
    cohort: Inputs, patients: Inputs | None, enrolment: Inputs | None, settings: Settings, scratch: Scratch,
    demanded: Reading | None = None,
) -> Extract:  # fmt: skip
    planner, plan = planned(cohort, patients, enrolment, settings, scratch, demanded, is_thorough=True)
    _announce(plan)
    reading = planner.delivery.reading
    skipped = {entry.file for entry in plan.tables if entry.use == Use.SKIP}
    for table in planner.delivery.opened.values():
        if table.name not in skipped:
            table.verify()
    extract = Extract(plan=plan.as_json(), names_enrolment=bool(listed(enrolment)))
    extract.is_population = bool(settings.design.outcome)
    by_use = {Use.CLAIMS: extract.claims, Use.PATIENTS: extract.patients, Use.REGISTER: extract.registers}
    for stated in planner.tables:
        source = Source(stated.table, stated.columns, reading, scratch)
        if stated.use in by_use:
            by_use[stated.use].append(source)
        if stated.use != Use.CLAIMS and stated.columns.is_enrolment:
            extract.enrolment.append(source)
    if not extract.claims:
        raise InputError(f"No claims were found: {'; '.join(outline(plan)) or 'no file has rows'}. Check --cohort.")
    _check_statuses(extract.claims, (demanded or reading).drop_status)
    plain = Reading(encoding=reading.encoding)
    extract.terms += [read_vocabulary(open_table(path, plain, scratch)) for path in reading.vocabulary]
    extract.terms += planner.terms
    if reading.utilisation:
        extract.claims += utilisation.sources(extract.claims, reading, scratch)
        extract.terms.append(utilisation.DESCRIPTIONS)
    return extract


def _check_statuses(claims: list[Source], unwanted: tuple[str, ...]) -> None:
    found = {status for source in claims if source.has("status") and unwanted for status in source.statuses}
    for status in unwanted:
        if status.lower() not in found:
            log.warning("No row has the status '%s'. The statuses are: %s.", status, ", ".join(sorted(found)[:10]))
