"""From the planned tables to one `Records`."""

from collections.abc import Sequence

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading import utilisation
from ehr_rationale.reading.cells.centuries import with_centuries
from ehr_rationale.reading.dictionaries import read_vocabulary
from ehr_rationale.reading.entries import Source
from ehr_rationale.reading.ids import check_ids_meet, join_merged, with_dependants
from ehr_rationale.reading.joins import with_headers
from ehr_rationale.reading.losses import LOST
from ehr_rationale.reading.persons import SPAN_COLUMNS, spans_of
from ehr_rationale.reading.plan.choices import choices
from ehr_rationale.reading.plan.outline import announce, outline
from ehr_rationale.reading.plan.planning import Planner, planned
from ehr_rationale.reading.plan.stated import Stated
from ehr_rationale.reading.records import Records, Use
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import Inputs, listed, open_table
from ehr_rationale.reading.timing import check_zones
from ehr_rationale.reading.wide import lengthened
from ehr_rationale.settings import Settings
from ehr_rationale.settings.plan import Plan
from ehr_rationale.settings.reading import Reading
from ehr_rationale.vocab.systems import KEY
from ehr_rationale.vocab.terminology import Terminology
from ehr_rationale.vocab.units import same_unit

_CODE = [*KEY, "unit"]
_USUAL_CODES_IN_A_ROW = 8
_MOST_AT_SEVERAL_SITES = 0.2
_NO_EVENTS = pl.Schema(
    {**dict.fromkeys(["patient", "code_id", "file", "row"], pl.UInt32()), "date": pl.Date(), "index_date": pl.Date()}
)


def _sources(planner: Planner, plan: Plan) -> list[Source]:
    """Each table, made long and joined to its header."""
    reading, scratch = planner.delivery.reading, planner.delivery.scratch
    skipped = {entry.file for entry in plan.tables if entry.use == Use.SKIP}
    for table in planner.delivery.opened.values():
        if table.name not in skipped:
            table.verify()
    marks = {entry.file: entry.decimal_mark for entry in plan.tables}

    def source_of(stated: Stated) -> Source:
        mark = reading.decimal_mark or marks.get(stated.table.name)
        return Source(stated, reading.model_copy(update={"decimal_mark": mark}), scratch)

    tables = [with_dependants(stated) for stated in planner.tables]
    plain, sources = [source_of(stated) for stated in tables], []
    for stated, source in zip(tables, plain, strict=True):
        if (long := lengthened(stated, scratch)) is not stated:
            source = source_of(long)
        if headers := [header for header in plain if header.name in stated.columns.headers]:
            source = source_of(with_headers(long, headers, source.fields, scratch))
        sources.append(source)
    if reading.utilisation:
        sources += [source_of(stated) for stated in utilisation.tables(sources)]
    return sources


def _check_statuses(sources: Sequence[Source], unwanted: Sequence[str]) -> None:
    found = {
        text for source in sources if unwanted and source.has("status") for text in source.statuses.texts("status")
    }
    for status in unwanted:
        if status.lower() not in found:
            log.warning("No row has the status '%s'. The statuses are: %s.", status, ", ".join(sorted(found)[:10]))


def _has_one_site_each(source: Source) -> bool:
    """Which hospitals a patient went on to use can tell the outcome, so only a patient's own site serves unasked."""
    examples = [name for name in ("patient_id", "index_date") if name in source.people.columns]
    sites = source.people.drop_nulls("site").group_by(examples).agg(pl.col("site").n_unique())["site"]
    if (sites > 1).sum() <= _MOST_AT_SEVERAL_SITES * len(sites):
        return True
    log.info("%s is not used as the site, since many patients have several.", source.fields.where("site"))
    return False


def _people(sources: Sequence[Source], claims: Sequence[Source], siteless: Sequence[str]) -> pl.DataFrame:
    def described(source: Source) -> pl.DataFrame:
        adds_only_facts = source.use == Use.HEADER or (source.use == Use.CLAIMS and not source.columns.has_events)
        use = Use.REGISTER if adds_only_facts else source.use
        unwanted = ["spelled_id", "rows", "merged_into", *SPAN_COLUMNS] + ["site"] * (source.name in siteless)
        people = with_centuries(source, claims).drop(unwanted, strict=False)
        return people.with_columns(file=pl.lit(source.name, pl.Categorical), use=pl.lit(use.value, pl.Categorical))

    return pl.concat((described(s) for s in sources if s.use != Use.ENROLMENT), how="diagonal_relaxed")


def _patients(people: pl.DataFrame, claims: Sequence[Source], is_population: bool) -> pl.DataFrame:
    members = people if is_population else people.filter(pl.col("use") != Use.REGISTER.value)
    rows = pl.col("rows").cast(pl.Int64)
    sizes = [
        source.people.select("patient_id", rows, entries=rows * min(len(source.columns.codes), _USUAL_CODES_IN_A_ROW))
        for source in claims
    ]
    none = pl.DataFrame(schema={"patient_id": pl.String, "rows": pl.Int64, "entries": pl.Int64})
    totals = pl.concat([none, *sizes]).group_by("patient_id").sum()
    patients = members.select(pl.col("patient_id").unique().sort()).with_row_index("patient")
    return patients.join(totals, "patient_id", "left", maintain_order="left").fill_null(0)


def _in_one_spelling(spelled: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Where a code has one unit in several spellings, they all take the commonest."""
    if not spelled:
        return []
    counts = pl.concat(frame.select(*_CODE, "rows") for frame in spelled).group_by(_CODE).sum()
    counts = counts.filter(pl.col("unit") != "").sort("rows", "unit", descending=[True, False])
    several = counts.group_by(KEY).agg("unit").filter(pl.col("unit").list.len() > 1)
    names = [
        (system, code, unit, next(usual for usual in units if same_unit(unit, usual)))
        for system, code, units in several.iter_rows()
        for unit in units
    ]
    usual = pl.DataFrame(names, schema=dict.fromkeys([*_CODE, "usual"], pl.String), orient="row")
    return [frame.join(usual, _CODE, "left").with_columns(unit=pl.coalesce("usual", "unit")) for frame in spelled]


def _terminology(planner: Planner, claims: Sequence[Source]) -> Terminology:
    reading, scratch = planner.delivery.reading, planner.delivery.scratch
    plain = Reading(encoding=reading.encoding)
    own = [read_vocabulary(open_table(path, plain, scratch)) for path in reading.vocabulary]
    described = [source.terms() for source in claims if source.has("description")]
    return Terminology(*own, *planner.terms, *[utilisation.DESCRIPTIONS] * reading.utilisation, *described)


def _as_read(plan: Plan, sources: Sequence[Source], siteless: Sequence[str]) -> Plan:
    """With what only the whole of each file could settle."""
    fields, entries = {source.name: source.fields for source in sources}, []
    for entry in plan.tables:
        if entry.file in fields:
            settled = {"date_format": fields[entry.file].dates.format, "decimal_mark": fields[entry.file].decimal_mark}
            entry = entry.model_copy(update={name: found for name, found in settled.items() if found})
        if entry.file in siteless:
            entry = entry.model_copy(update={"roles": (entry.roles or {}) | {"site": None}})
        entries.append(entry)
    return plan.model_copy(update={"tables": tuple(entries)})


def read_records(
    cohort: Inputs, patients: Inputs | None, enrolment: Inputs | None, settings: Settings, scratch: Scratch,
    demanded: Reading | None = None, *, is_population: bool = False, icd_system: str | None = None,
) -> Records:  # fmt: skip
    """`demanded` is the part of the reading that the user asked for this time, where the rest comes from a run.

    With `is_population`, people in a register are patients even with no claim. `icd_system` is the one to assume
    where nothing else settles it.
    """
    planner, plan = planned(cohort, patients, enrolment, settings, scratch, demanded, is_thorough=True)
    announce(plan)
    sources = _sources(planner, plan)
    claims, listed_in = ([s for s in sources if s.use == use] for use in (Use.CLAIMS, Use.PATIENTS))
    if not claims and not any(source.columns.has_covariates for source in listed_in):
        raise InputError(f"No claims were found: {'; '.join(outline(plan)) or 'no file has rows'}. Check --cohort.")
    _check_statuses(sources, (demanded or settings.reading).drop_status)
    join_merged(sources)
    is_site_named = any(choice.role == "site" for choice in choices(settings.reading))
    siteless = [s.name for s in sources if s.has("site") and not is_site_named and not _has_one_site_each(s)]
    people = _people(sources, claims, siteless)
    members = _patients(people, claims, is_population)
    if members.is_empty():
        raise InputError(f"{(claims or listed_in)[0].name} has no row with a patient id. Check --id-column.")
    check_ids_meet(sources, claims, listed_in)
    check_zones([source.fields for source in sources])

    spelled = _in_one_spelling([source.codes(icd_system) for source in claims])
    codes = pl.concat([pl.DataFrame(schema=dict.fromkeys(_CODE, pl.String)), *(f.select(_CODE) for f in spelled)])
    codes = codes.unique().sort(_CODE).with_row_index("code_id")
    numbers = members.select("patient_id", "patient")
    events = [source.entries(file, numbers, spelled[file].join(codes, on=_CODE)) for file, source in enumerate(claims)]
    coded = [source for source in claims if source.columns.has_events and source.has_codes]
    spans = [spans_of(s.fields, s.people) for s in sources if s.use != Use.CLAIMS and s.columns.is_enrolment]
    for header in (source for source in sources if source.use == Use.HEADER):
        header.statuses.report()
    return Records(
        events=pl.concat(events, how="diagonal_relaxed") if events else pl.LazyFrame(schema=_NO_EVENTS),
        people=people,
        patients=members,
        spans=pl.concat(spans) if spans else None,
        codes=codes,
        terminology=_terminology(planner, claims),
        files=[source.name for source in claims or listed_in],
        undated=[source.name for source in coded if not source.is_dated],
        is_dated=any(source.is_dated for source in coded),
        rows=sum(source.row_count for source in claims or listed_in),
        lost=pl.concat([pl.LazyFrame(schema=LOST), *(source.lost(file) for file, source in enumerate(claims))]),
        plan=_as_read(plan, sources, siteless).as_json(),
        names_enrolment=bool(listed(enrolment)),
    )
