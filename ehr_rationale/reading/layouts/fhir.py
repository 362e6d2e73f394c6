"""FHIR R4: bulk exports and bundles, flattened and then joined by their references."""

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.layouts import fhir_files
from ehr_rationale.reading.layouts.fhir_rows import Rows
from ehr_rationale.reading.layouts.spec_table import computed_once, terms
from ehr_rationale.reading.layouts.visits import cost_events, dated_in_visit, visit_events
from ehr_rationale.reading.plan.columns import DIAGNOSIS, GROUP, KINDS, CodeColumn, Columns
from ehr_rationale.reading.plan.stated import Found, Stated, Use
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.tables import ROW, Table

NAME = "FHIR"
_VOID = "refuted, cancelled or entered in error"
_CODING = ["system", "code", "description"]
_DETAILS = ("value", "unit", "setting", "position", "start_date")
_NOT_ABOUT_PATIENTS = {"Organization", "Practitioner", "PractitionerRole", "Location", "Provenance", "OperationOutcome"}


def _day(column: str) -> pl.Expr:
    """The day as it was written, which is the patient's own day in any time zone."""
    return pl.col(column).str.head(10).str.to_date("%Y-%m-%d", strict=False)


def _resolved(entries: pl.LazyFrame, rows: Rows) -> pl.LazyFrame:
    visits = rows.encounters().select("encounter", visit_setting="setting", visit_start="start", visit_end="moment")
    targets = rows.targets().select("coded_in", pl.col(_CODING).name.prefix("target_"))
    entries = entries.join(visits.unique("encounter"), on="encounter", how="left")
    entries = entries.join(targets.unique("coded_in"), on="coded_in", how="left")
    entries = entries.with_columns(
        __setting=pl.coalesce("visit_setting", "setting"),
        __first=pl.coalesce(_day("visit_start"), _day("start")),
        __last=pl.coalesce(_day("visit_end"), _day("moment")),
        time=pl.coalesce("moment", "visit_end", "onset"),
    )
    return entries.select(
        ROW,
        *("patient_id", "kind", "question", "value", "unit", "position"),
        pl.when(~pl.col("is_coded_at_discharge")).then("time").alias("time"),
        *(pl.coalesce(name, f"target_{name}") for name in _CODING),
        **dated_in_visit(_day("time"), pl.col("is_coded_at_discharge")),
        status=pl.when("is_void").then(pl.lit(_VOID)),
    )


def _events(name: str, entries: pl.LazyFrame) -> Stated:
    summary = entries.select(pl.col(*_DETAILS, "status").is_not_null().any(), kinds=pl.col("kind").unique().implode())
    present = summary.collect(engine="streaming").row(0, named=True)
    kinds = [kind for kind in KINDS if kind in present["kinds"]] or [DIAGNOSIS]
    frame = entries.with_columns(pl.when(pl.col("kind") == kind).then("code").alias(kind) for kind in kinds)
    roles = ["patient_id", "date", "description", *(role for role in (*_DETAILS, "status") if present[role])]
    roles += ["time"]
    codes = [CodeColumn(kind, kind, None, "system") for kind in kinds]
    columns = Columns({role: role for role in roles}, codes, (_VOID,) * present["status"])
    table = Table(name, frame.select(ROW, *roles, "system", *kinds), is_large=True)
    return Stated(table, Use.CLAIMS, columns, "refuted, cancelled and entered-in-error resources are left out")


def _people(name: str, rows: Rows, entries: list[pl.LazyFrame]) -> Stated:
    people = pl.DataFrame(rows.patients, schema=dict.fromkeys(rows.patients[0], pl.String))
    is_undated = pl.col("is_dead").is_not_null() & pl.col("death").is_null()
    if count := people.select(is_undated.sum()).item():
        log.warning(
            "Patients who are deceased with no date: %s. Each is taken to have died on the day of their last record.",
            f"{count:,}",
        )
        last = pl.concat(entries).group_by("patient_id").agg(last=pl.col("date").max().cast(pl.String))
        people = people.join(last.collect(engine="streaming"), on="patient_id", how="left")
        people = people.with_columns(death=pl.when(is_undated).then("last").otherwise("death")).drop("last")
    people = people.drop("is_dead")
    stated = [column.name for column in people if column.is_not_null().any()]
    roles = {GROUP + role if role in ("race", "ethnicity") else role: role for role in stated}
    return Stated(Table(name, people.select(stated).lazy().with_row_index(ROW, 1)), Use.REGISTER, Columns(roles))


def _utilisation(name: str, rows: Rows) -> list[Stated]:
    """Visits are the Encounters, or the claims where there are none."""
    visits = rows.encounters()
    if visits.head(1).collect().is_empty():
        visits = rows.costs()
    return [
        visit_events(name, visits.with_columns(first=_day("start"), last=_day("moment"))),
        cost_events(name, rows.costs().with_columns(date=_day("moment"), paid="value")),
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
    entries = {name: delivery.scratch.hold(_resolved(rows.frame(name), rows)) for name in rows.tables}
    found = Found([_events(name, frame) for name, frame in entries.items()], files)
    found.unread = {file: "it holds no FHIR resource" for file in json_files if file not in files and not file.is_named}
    if entries:
        answers = pl.concat(entries.values()).drop_nulls("question")
        found.terms.append(
            computed_once(folder, lambda: terms(answers, code_system="system", code="code", parent="question"))
        )
    if rows.patients:
        found.tables.append(_people(f"{folder} (Patient)", rows, list(entries.values())))
    if delivery.reading.utilisation:
        found.tables += _utilisation(folder, rows)
    return found
