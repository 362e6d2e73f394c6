"""The OMOP Common Data Model, 5.3 and 5.4. A table is known by its columns, whatever its file is called."""

from dataclasses import replace

import polars as pl

from ehr_rationale.reading.layouts import omop_people
from ehr_rationale.reading.layouts.omop_codes import Domain, usage, with_codes
from ehr_rationale.reading.layouts.omop_events import events, visits_in
from ehr_rationale.reading.layouts.omop_vocabulary import COLUMNS, Vocabulary, open_vocabulary_table
from ehr_rationale.reading.layouts.spec_table import SpecTable, computed_once, opened
from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, MEASUREMENT, PROCEDURE
from ehr_rationale.reading.plan.stated import Found, Stated, Use
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.files import File
from ehr_rationale.reading.sources.tables import ROW
from ehr_rationale.reading.utilisation import cost_events, visit_events

NAME = "OMOP"
_DOMAINS = (
    Domain("condition", "condition_start_date", DIAGNOSIS),
    Domain("procedure", "procedure_date", PROCEDURE),
    Domain("drug", "drug_exposure_start_date", DRUG),
    Domain("device", "device_exposure_start_date", PROCEDURE),
    Domain("measurement", "measurement_date", MEASUREMENT),
    Domain("observation", "observation_date", MEASUREMENT),
    Domain("condition", "condition_era_start_date", DIAGNOSIS, era_of="condition_start_date"),
    Domain("drug", "drug_era_start_date", DRUG, era_of="drug_exposure_start_date"),
)
_OTHER_TABLES = (
    "attribute_definition", "care_site", "cdm_source", "cohort_attribute", "cohort_definition", "concept_class",
    "concept_synonym", "domain", "dose_era", "drug_strength", "episode", "episode_event", "fact_relationship",
    "location", "metadata", "note", "note_nlp", "payer_plan_period", "provider", "relationship",
    "source_to_concept_map", "specimen", "visit_detail", "vocabulary",
)  # fmt: skip


def _domain(table: SpecTable) -> Domain | None:
    for domain in _DOMAINS:
        source = table.column(f"{domain.prefix}_source_value")
        is_text = source is not None and not table.frame.collect_schema()[source].is_numeric()
        if table.has("person_id", domain.date) and (is_text or table.has(f"{domain.prefix}_concept_id")):
            return domain
    return None


def _vocabulary(delivery: Delivery, found: Found) -> Vocabulary:
    tables: dict[str, SpecTable] = {}
    for name in COLUMNS:
        if file := delivery.beside(name):
            found.taken.append(file)
            table = open_vocabulary_table(delivery, file, name)
            tables |= {} if table.table.is_empty else {name: table}
    return Vocabulary(tables)


def _is_cohort(table: SpecTable) -> bool:
    return table.has("cohort_definition_id", "cohort_start_date") and bool(table.column("subject_id", "person_id"))


def _about_people(table: SpecTable) -> Stated | None:
    span = {edge: f"observation_period_{edge}_date" for edge in ("start", "end")}
    if table.has("person_id", *span.values()):
        return table.stated(Use.ENROLMENT, {"patient_id": "person_id", **span})
    if table.has("person_id", "year_of_birth"):
        return omop_people.person(table)
    if table.has("person_id", "death_date"):
        return table.stated(Use.REGISTER, {"patient_id": "person_id", "death": "death_date"})
    return None


def _costs(table: SpecTable, billed: list[pl.LazyFrame]) -> Stated:
    """A cost has no patient or date, only the row of another table that it is the cost of."""
    amount = pl.coalesce(map(table.text, ("total_paid", "paid_by_payer")))
    costs = table.frame.select(
        ROW, domain=table.text("cost_domain_id").str.to_lowercase(), id=table.key("cost_event_id"), paid=amount
    )
    return cost_events(
        table.table.name, costs.join(pl.concat(billed).unique(["domain", "id"]), on=["domain", "id"], how="left")
    )


def _billable(table: SpecTable, domain: Domain) -> pl.LazyFrame:
    id_columns = (f"{domain.prefix}{ending}_id" for ending in ("_occurrence", "_exposure", ""))
    return table.frame.select(
        domain=pl.lit(domain.prefix),
        id=table.key(*id_columns),
        patient_id=table.key("person_id"),
        date=table.day(domain.date),
    )


def _read_clinical(
    delivery: Delivery, tables: dict[File, SpecTable], clinical: dict[File, Domain], found: Found
) -> None:
    vocabulary = _vocabulary(delivery, found)
    stays = {
        file: table
        for file, table in tables.items()
        if table.has("visit_occurrence_id", "visit_start_date") and file not in clinical
    }
    if not stays and (neighbour := delivery.beside("visit_occurrence")):
        stays = dict(opened(delivery, [neighbour]))
    visits = {file: visits_in(table, vocabulary) for file, table in stays.items() if not table.table.is_empty}
    found.taken += [*stays, *clinical]
    filled = {domain.date for file, domain in clinical.items() if not tables[file].table.is_empty}
    usages = []
    for file, domain in clinical.items():
        if domain.era_of in filled:
            found.unread[file] = "it summarises a table that is read"
            continue
        coded = with_codes(tables[file], domain, vocabulary)
        found.tables.append(events(tables[file], coded, domain, list(visits.values()), vocabulary))
        usages += [usage(coded, domain)] * tables[file].has(f"{domain.prefix}_concept_id")
    if usages:
        found.terms.append(computed_once("the OMOP tables", lambda: vocabulary.terms(pl.concat(usages))))
    costs = {file: table for file, table in tables.items() if table.has("cost_event_id", "cost_domain_id")}
    if not delivery.reading.utilisation:
        found.unread |= dict.fromkeys(costs, "costs are read with --utilisation")
        return
    billed = [_billable(tables[file], domain) for file, domain in clinical.items()]
    billed += [
        frame.select(
            domain=pl.lit("visit"), id="visit", patient_id="patient_id", date=pl.coalesce("last", "first").dt.date()
        )
        for frame in visits.values()
    ]
    found.tables += [visit_events(file.name, frame) for file, frame in visits.items()]
    found.tables += [_costs(table, billed) for table in costs.values() if not table.table.is_empty]
    found.taken += costs


def read(delivery: Delivery) -> Found | None:
    others = [file for file in delivery.named(*_OTHER_TABLES) if not file.is_named]
    tables = dict(
        opened(delivery, [file for file in delivery.files if file not in others and file.stem not in COLUMNS])
    )
    clinical = {file: domain for file, table in tables.items() if (domain := _domain(table))}
    found = Found()
    if clinical:
        _read_clinical(delivery, tables, clinical, found)
        found.unread |= dict.fromkeys(others, "it holds nothing that a model reads")
    for file, table in [*tables.items(), *opened(delivery, delivery.patients)]:
        use = Use.PATIENTS if file in delivery.patients else Use.REGISTER
        if _is_cohort(table) and (clinical or use == Use.PATIENTS):
            found.taken.append(file)
            found.tables += [] if table.table.is_empty else omop_people.cohorts(table, use, delivery.sets_index)
        elif use == Use.PATIENTS and table.has("person_id", "year_of_birth", "gender_concept_id"):
            found.taken.append(file)
            found.tables.append(replace(omop_people.person(table), use=use))
        elif use == Use.REGISTER and clinical and file not in found.taken and (stated := _about_people(table)):
            found.taken.append(file)
            found.tables.append(stated)
    return found if found.taken else None
