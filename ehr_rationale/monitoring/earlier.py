"""An earlier `predict` file: who has become a high risk since, and by which facts."""

import json
from typing import Any

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.model.card import Card
from ehr_rationale.observer import log
from ehr_rationale.reading.cells.values import patient_ids, tidy
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import Input, naming, open_table
from ehr_rationale.settings.reading import Reading

Reason = dict[str, Any]
_NEEDED = ("patient_id", "risk", "rationale")
_OPTIONAL = ("index_date", "outside_study", "model")
_REMEDY = "Give --since a file as `predict` wrote it."


def read_earlier(source: Input, card: Card) -> pl.DataFrame:
    """`patient_id`, `earlier_risk` and `earlier_rationale`, for those in the study on their latest index date."""
    table = open_table(source, Reading(), Scratch())
    spelled = {name.strip().lower(): name for name in table.header}
    if missing := [name for name in _NEEDED if name not in spelled]:
        raise InputError(f"{table.name} has no {' or '.join(missing)} column. {_REMEDY}")
    columns = {name: spelled.get(name, pl.lit(None, pl.String)) for name in (*_NEEDED, *_OPTIONAL)}
    is_blank = pl.all_horizontal(pl.col("patient_id", "risk").cast(pl.String).str.strip_chars().fill_null("") == "")
    with naming(table.name):
        rows = table.frame.select(**columns).filter(~is_blank).collect()
    rows = rows.with_columns(
        patient_ids(rows["patient_id"], table.name),
        *(tidy(rows[name], table.name) for name in ("outside_study", "model")),
        # A spreadsheet may have saved it with a decimal comma.
        pl.col("risk").cast(pl.String).str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False),
        # Any other spelling of a date would not sort, and then the file's own order serves.
        pl.col("index_date").cast(pl.String).str.extract(r"^\d{4}-\d\d-\d\d.*", 0),
    )
    if not rows["risk"].is_between(0, 1).fill_null(False).all():
        raise InputError(f"{table.name} has a risk that is not a number from 0 to 1. {_REMEDY}")
    if (rows["model"] != card.fingerprint).any():
        raise InputError(
            f"{table.name} holds another model's risks, so a change from them would not be a change in the patient. "
            "Run `predict` with this run on the earlier data, and give that file as --since."
        )
    if rows["model"].has_nulls():
        log.warning("%s does not say which model made it. If it was another, this list means nothing.", table.name)
    latest = rows.sort("index_date", maintain_order=True).unique("patient_id", keep="last")
    inside = latest.filter(pl.col("outside_study").is_null())
    return inside.select("patient_id", earlier_risk="risk", earlier_rationale="rationale")


def _fact(reason: Reason) -> tuple[str, str]:
    return reason["code_system"], reason["code"]


def _last_record(reason: Reason) -> tuple[list[str], list[float], str | None]:
    return [str(day)[:10] for day in reason["dates"][-1:]], list(reason.get("values", [])[-1:]), reason.get("pattern")


def new_facts(now: list[Reason], earlier: list[Reason] | str | None) -> list[Reason]:
    """Those that were not reasons before, or that now count for more through a new record or a new course."""
    try:
        reasons = json.loads(earlier) if isinstance(earlier, str) else earlier
        before = {_fact(reason): (_last_record(reason), reason["effect"]) for reason in reasons or []}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"An earlier rationale cannot be read. {_REMEDY}") from error

    def gain(reason: Reason) -> float:
        record, effect = before.get(_fact(reason), (None, 0))
        return 0 if record == _last_record(reason) else float(reason["effect"] - effect)

    return [reason for reason in now if gain(reason) > 0]
