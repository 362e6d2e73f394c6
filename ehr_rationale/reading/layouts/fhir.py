"""FHIR R4: bulk exports and bundles, flattened and then joined by their references."""

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.cells.dates import at_time
from ehr_rationale.reading.layouts import fhir_files
from ehr_rationale.reading.layouts.fhir_rows import Rows
from ehr_rationale.reading.layouts.visits import in_visit
from ehr_rationale.reading.plan.columns import DIAGNOSIS, GROUP, KINDS, MEASUREMENT, CodeColumn, Columns
from ehr_rationale.reading.plan.stated import Found, Stated, Use
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.tables import ROW, Table
from ehr_rationale.reading.utilisation import cost_events, visit_events

NAME = "FHIR"
_CODING = ["system", "code", "description", "others"]
_DETAILS = ("value", "unit", "setting", "position", "start_date", "end_date", "reported", "status")
_MOST_CODINGS = 10
_NOT_ABOUT_PATIENTS = {"Organization", "Practitioner", "PractitionerRole", "Location", "Provenance", "OperationOutcome"}


def _moment(text: pl.Expr) -> pl.Expr:
    """As it was written, which is the patient's own time in any zone. Midnight, where only a day is given."""
    time = text.str.slice(11, 8).str.to_time("%H:%M:%S", strict=False)
    return at_time(text.str.head(10).str.to_date("%Y-%m-%d", strict=False), time)


def _resolved(entries: pl.LazyFrame, encounters: pl.LazyFrame, targets: pl.LazyFrame) -> pl.LazyFrame:
    visits = encounters.select("encounter", visit_setting="setting", visit_start="start", visit_end="moment")
    entries = entries.join(visits, on="encounter", how="left")
    entries = entries.join(targets.select("coded_in", pl.col(_CODING).name.prefix("target_")), "coded_in", "left")
    is_claim = pl.col("start").is_not_null()  # which has days of its own
    entries = entries.with_columns(
        __setting=pl.coalesce("visit_setting", "setting"),
        __first=_moment(pl.coalesce("visit_start", "start")),
        __last=_moment(pl.coalesce("visit_end", pl.when(is_claim | pl.col("visit_start").is_null()).then("moment"))),
    )
    return entries.select(
        ROW,
        *("patient_id", "kind", "value", "unit", "position", "reported", "status"),
        *(pl.coalesce(name, f"target_{name}") for name in _CODING),
        date=pl.coalesce("moment", "visit_end", "onset", "visit_start"),
        **in_visit(pl.col("is_coded_at_discharge")),
    )


def _events(name: str, entries: pl.LazyFrame) -> Stated:
    others = pl.col("others")
    summary = entries.select(
        pl.col(_DETAILS).is_not_null().any(), kinds=pl.col("kind").unique().implode(), others=others.list.len().max()
    )
    present = summary.collect(engine="streaming").row(0, named=True)
    present["end_date"] |= present["start_date"]
    kinds = [kind for kind in KINDS if kind in present["kinds"]] or [DIAGNOSIS]
    frame = entries.with_columns(pl.when(pl.col("kind") == kind).then("code").alias(kind) for kind in kinds)
    codes = [CodeColumn(kind, kind, None, "system") for kind in kinds]
    for number in range(min(present["others"] or 0, _MOST_CODINGS)):
        alias = CodeColumn(f"coding_{number + 2}", MEASUREMENT, None, f"system_{number + 2}", is_alias=True)
        coding = others.list.get(number, null_on_oob=True)
        frame = frame.with_columns(
            coding.list.last().alias(alias.name), coding.list.first().alias(str(alias.version_column))
        )
        codes.append(alias)
    roles = ["patient_id", "date", "description", *(role for role in _DETAILS if present[role])]
    columns = Columns({role: role for role in roles}, codes)
    return Stated(Table(name, frame.select(ROW, *columns.used()), is_large=True), Use.CLAIMS, columns)


def _people(name: str, rows: Rows) -> Stated:
    people = pl.DataFrame(rows.patients, schema=dict.fromkeys(rows.patients[0], pl.String))
    version = pl.col("version")
    people = people.filter(version.is_null() | (version == version.max().over("patient_id"))).drop("version")
    stated = [column.name for column in people if column.is_not_null().any()]
    roles = {GROUP + role if role in ("race", "ethnicity") else role: role for role in stated}
    return Stated(Table(name, people.select(stated).lazy().with_row_index(ROW, 1)), Use.REGISTER, Columns(roles))


def _utilisation(name: str, encounters: pl.LazyFrame, costs: pl.LazyFrame) -> list[Stated]:
    """Visits are the Encounters, or the claims where there are none."""
    visits, last = costs if encounters.head(1).collect().is_empty() else encounters, _moment(pl.col("moment"))
    return [
        visit_events(name, visits.with_columns(first=_moment(pl.col("start")), last=last)),
        cost_events(name, costs.with_columns(date=last, paid="value")),
    ]


def read(delivery: Delivery) -> Found | None:
    json_files = [file for file in delivery.files if file.suffix in fhir_files.SUFFIXES]
    files = [file for file in json_files if fhir_files.holds_resources(file)]
    if not files:
        return None
    rows, folder = Rows(delivery), str(files[0].path.parent)
    for file in files:
        with naming(file.name):
            rows.read(file)
    unread = ", ".join(
        f"{kind} ({count:,})" for kind, count in rows.unread.most_common() if kind not in _NOT_ABOUT_PATIENTS
    )
    if not rows.tables and len(json_files) == len(delivery.files):
        raise InputError(
            f"{files[0].name} has no Condition, Observation, ExplanationOfBenefit, procedure or medication. "
            "Give the export's whole folder."
        )
    if unread:
        log.warning("These kinds of FHIR resource are not read: %s.", unread)
    rows.refuse_missing_pages()
    encounters, targets = rows.encounters(), rows.targets().unique("coded_in")
    entries = rows.current(rows.tables).items()
    found = Found(
        [_events(name, delivery.scratch.hold(_resolved(frame, encounters, targets))) for name, frame in entries], files
    )
    found.unread = {file: "it holds no FHIR resource" for file in json_files if file not in files and not file.is_named}
    if rows.patients:
        found.tables.append(_people(f"{folder} (Patient)", rows))
    if delivery.reading.utilisation:
        found.tables += _utilisation(folder, encounters, rows.costs())
    return found
