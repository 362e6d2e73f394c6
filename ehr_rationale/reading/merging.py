"""From the planned tables to one `Records`."""

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.cells.centuries import with_centuries
from ehr_rationale.reading.enrolment import SPAN_COLUMNS, spans_of
from ehr_rationale.reading.extract import Extract, gather
from ehr_rationale.reading.ids import check_ids_meet
from ehr_rationale.reading.losses import LOST
from ehr_rationale.reading.records import Records, Use
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import Inputs
from ehr_rationale.settings import Settings
from ehr_rationale.settings.reading import Reading
from ehr_rationale.vocab.systems import KEY

_CODE = [*KEY, "unit"]
_USUAL_CODES_IN_A_ROW = 8


def _people(extract: Extract) -> pl.DataFrame:
    by_use = {Use.CLAIMS: extract.claims, Use.PATIENTS: extract.patients, Use.REGISTER: extract.registers}
    return pl.concat(
        (
            with_centuries(source, extract.claims)
            .drop("spelled_id", "rows", *SPAN_COLUMNS, strict=False)
            .with_columns(file=pl.lit(source.name, pl.Categorical), use=pl.lit(use.value, pl.Categorical))
            for use, sources in by_use.items()
            for source in sources
        ),
        how="diagonal_relaxed",
    )


def _patients(extract: Extract, people: pl.DataFrame, is_population: bool) -> pl.DataFrame:
    members = people if is_population else people.filter(pl.col("use") != Use.REGISTER.value)
    if members.is_empty():
        raise InputError(f"{extract.claims[0].name} has no row with a patient id. Check --id-column.")
    rows = pl.col("rows").cast(pl.Int64)
    sizes = pl.concat(
        source.people.select("patient_id", rows, entries=rows * min(len(source.columns.codes), _USUAL_CODES_IN_A_ROW))
        for source in extract.claims
    )
    patients = members.select(pl.col("patient_id").unique().sort()).with_row_index("patient")
    return patients.join(sizes.group_by("patient_id").sum(), "patient_id", "left", maintain_order="left").fill_null(0)


def read_records(
    cohort: Inputs, patients: Inputs | None, enrolment: Inputs | None, settings: Settings, scratch: Scratch,
    demanded: Reading | None = None, *, is_population: bool = False, icd_system: str | None = None,
) -> Records:  # fmt: skip
    """`demanded` is the part of the reading that the user asked for this time, where the rest comes from a run.

    With `is_population`, people in a register are patients even with no claim. `icd_system` is the one to assume
    where nothing else settles it.
    """
    extract = gather(cohort, patients, enrolment, settings, scratch, demanded)
    claims, people = extract.claims, _people(extract)
    members = _patients(extract, people, is_population)
    check_ids_meet(extract.all(), claims, extract.patients)
    spelled = [source.codes(icd_system) for source in claims]
    codes = pl.concat(frame.select(_CODE) for frame in spelled).unique().sort(_CODE).with_row_index("code_id")
    numbers = members.select("patient_id", "patient")
    events = [source.entries(file, numbers, spelled[file].join(codes, on=_CODE)) for file, source in enumerate(claims)]
    return Records(
        events=pl.concat(events, how="diagonal_relaxed"),
        people=people,
        patients=members,
        spans=pl.concat(map(spans_of, extract.enrolment)) if extract.enrolment else None,
        codes=codes,
        terminology=extract.terminology,
        files=[source.name for source in claims],
        undated=[source.name for source in claims if source.has_codes and not source.is_dated],
        is_dated=any(source.has_codes and source.is_dated for source in claims),
        rows=sum(source.row_count for source in claims),
        lost=pl.concat([pl.LazyFrame(schema=LOST), *(source.lost(file) for file, source in enumerate(claims))]),
        plan=extract.plan,
        names_enrolment=extract.names_enrolment,
    )
