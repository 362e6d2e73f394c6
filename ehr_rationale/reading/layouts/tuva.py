"""The Tuva Project's input layer. A table is known by its columns, whatever its file is called."""

import polars as pl

from ehr_rationale.reading.layouts import tuva_claims, tuva_clinical
from ehr_rationale.reading.layouts.spec_table import Roles, SpecTable, opened
from ehr_rationale.reading.layouts.tuva_claims import IDS
from ehr_rationale.reading.plan.stated import Found, Stated, Use
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.files import File
from ehr_rationale.reading.utilisation import cost_events, visit_events

NAME = "Tuva"
_SPAN = {"start": "enrollment_start_date", "end": "enrollment_end_date"}
_OTHER_TABLES = ("appointment", "location", "practitioner", "provider_attribution")
_OTHER_COLUMNS = ("appointment_id", "payer_attributed_provider")


def _coded(table: SpecTable, encounters: list[pl.LazyFrame]) -> Stated | None:
    if tuva_claims.is_medical(table):
        return tuva_claims.medical(table)
    if kind := tuva_clinical.kind_of(table):
        return tuva_clinical.events(table, kind, encounters)
    if tuva_claims.is_pharmacy(table):
        return tuva_claims.pharmacy(table)
    if tuva_clinical.is_encounters(table) and table.has("primary_diagnosis_code", "primary_diagnosis_code_type"):
        return tuva_clinical.primary_diagnoses(table)
    return None


def _people(table: SpecTable) -> Stated | None:
    """`eligibility` or `patient`. Both have `death_flag`, which few other tables of people do."""
    if not table.has("birth_date", "death_date", "death_flag"):
        return None
    roles: Roles = {"patient_id": table.column(*IDS), "birth": "birth_date", "death": "death_date", **_SPAN}
    roles["is_dead"] = "death_flag"
    return table.stated(Use.REGISTER, roles)


def _utilisation(tables: dict[File, SpecTable], encounters: dict[File, pl.LazyFrame]) -> list[Stated]:
    """Encounters count the visits and claims the costs. Each stands in for the other, so nothing is counted twice."""
    medical = {file: table for file, table in tables.items() if tuva_claims.is_medical(table)}
    pharmacy = {file: table for file, table in tables.items() if tuva_claims.is_pharmacy(table)}
    visits = encounters or {file: tuva_claims.visits(table) for file, table in medical.items()}
    costs = {file: tuva_claims.costs(table) for file, table in (medical | pharmacy).items()}
    if not medical:
        costs |= {
            file: frame.with_columns(date=pl.coalesce("last", "first").dt.date()) for file, frame in encounters.items()
        }
    events = [visit_events(file.name, frame) for file, frame in visits.items()]
    if costs:
        events.append(cost_events(str(next(iter(costs)).path.parent), pl.concat(costs.values(), how="diagonal")))
    return events


def read(delivery: Delivery) -> Found | None:
    tables = {file: table for file, table in opened(delivery, delivery.files) if table.column(*IDS)}
    others = delivery.named(*_OTHER_TABLES) + [file for file, table in tables.items() if table.column(*_OTHER_COLUMNS)]
    encounters = {
        file: tuva_clinical.visits(table) for file, table in tables.items() if tuva_clinical.is_encounters(table)
    }
    stated = {file: coded for file, table in tables.items() if (coded := _coded(table, list(encounters.values())))}
    if not stated:
        return None
    stated |= {file: people for file, table in tables.items() if file not in stated and (people := _people(table))}
    found = Found(list(stated.values()), [*stated, *encounters])
    unread = [file for file in others if file not in found.taken and not file.is_named]
    found.unread = dict.fromkeys(unread, "it holds nothing that a model reads")
    if delivery.reading.utilisation:
        found.tables += _utilisation(tables, encounters)
    return found
