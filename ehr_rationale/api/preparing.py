"""`prepare`: the clean cohort that `train` would use."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from ehr_rationale.api.inputs import Claims, PathLike, scratch_beside
from ehr_rationale.exports import check_output, write_frames
from ehr_rationale.files import write_json
from ehr_rationale.reading.flow import Flow
from ehr_rationale.reading.tables import Inputs
from ehr_rationale.settings import resolve


class Prepared(NamedTuple):
    cohort: pl.DataFrame
    flow: pl.DataFrame
    lost_rows: pl.DataFrame


def prepare(
    cohort: Inputs,
    *,
    patients: Inputs | None = None,
    enrolment: Inputs | None = None,
    config: PathLike | None = None,
    **options: Any,
) -> Prepared:
    """The cohort, the flow table, and the file, row and reason of everything left out. Nothing is written."""
    ledger = Flow()
    clean = Claims(cohort, patients, enrolment).read(resolve(options, config), ledger)
    return Prepared(pl.concat(clean.tables()), pl.DataFrame(clean.flow), ledger.lost_rows().collect())


def beside(out: Path, ending: str) -> Path:
    return out.with_name(Path(out.name.removesuffix(".gz")).stem + ending)


def prepare_to(out: Path, claims: Claims, config: PathLike | None, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """As `prepare`, to a file, in bounded memory. Returns the flow table."""
    check_output(out, claims.inputs())
    with scratch_beside(out) as scratch:
        ledger = Flow(scratch)
        clean = claims.read(resolve(options, config), ledger)
        write_frames(clean.tables(), out)
        write_json(beside(out, ".flow.json"), clean.flow)
        ledger.write_lost_rows(beside(out, ".lost_rows.csv"))
    return clean.flow
