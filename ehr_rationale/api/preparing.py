"""`plan` and `prepare`: how the files would be read, and the clean cohort that `train` would use."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from ehr_rationale.api.inputs import Claims, PathLike, scratch_beside
from ehr_rationale.exports import check_output, write_frames
from ehr_rationale.files import write_json
from ehr_rationale.observer import log
from ehr_rationale.reading.plan.planning import planned
from ehr_rationale.reading.sources.files import FLOW_ENDING, LOST_ROWS_ENDING, beside
from ehr_rationale.reading.sources.tables import Inputs, naming
from ehr_rationale.settings import SECTION_OF, Settings, chosen_settings, resolve
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.flow import Flow


class Prepared(NamedTuple):
    cohort: pl.DataFrame
    flow: pl.DataFrame
    lost_rows: pl.DataFrame


def _settings(options: Mapping[str, Any], config: PathLike | None) -> Settings:
    """A config file that also serves `train` is no mistake, but a keyword for training is."""
    settings = resolve(options, config)
    for name in chosen_settings(options):
        if SECTION_OF[name] == "training":
            log.warning("The setting %s does not apply: it takes effect only in training.", name)
    return settings


def _read(
    claims: Claims, options: Mapping[str, Any], config: PathLike | None, run: PathLike | None, ledger: Flow
) -> Cohort:
    if run is not None:
        from ehr_rationale.runs.run import Run

        opened, asked = Run.open(run), {**options, "config": config}
        return claims.read_for(opened.card.settings, opened.tokenizer, asked, ledger.scratch, ledger=ledger)
    clean = claims.read(_settings(options, config), ledger)
    clean.state_assumptions()
    if clean.unheld:
        log.warning(
            "Without an index date, the cohort table does not hold %s. A study on it would count other people and "
            "give another rate: run the study on the original files.", ", or ".join(clean.unheld),
        )  # fmt: skip
    return clean


def plan(
    cohort: Inputs,
    *,
    patients: Inputs | None = None,
    enrolment: Inputs | None = None,
    config: PathLike | None = None,
    out: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Each file's use and each column's role. Any verb takes it back, edited or not, as `plan=`."""
    if out is not None:
        inputs = Claims(cohort, patients, enrolment).inputs()
        check_output(Path(out), inputs, suffixes=(".json",), options={**options, "config": config})
    with scratch_beside(None if out is None else Path(out)) as scratch, naming("the claims"):
        _, found = planned(cohort, patients, enrolment, _settings(options, config), scratch)
    if out is not None:
        write_json(Path(out), found.as_json())
    return found.as_json()


def prepare(
    cohort: Inputs,
    *,
    patients: Inputs | None = None,
    enrolment: Inputs | None = None,
    config: PathLike | None = None,
    run: PathLike | None = None,
    **options: Any,
) -> Prepared:
    """The cohort, the flow table, and the file, row and reason of everything left out. Nothing is written.

    Given a `run`, the cohort is the one that it would score.
    """
    ledger = Flow()
    clean = _read(Claims(cohort, patients, enrolment), options, config, run, ledger)
    return Prepared(pl.concat(clean.tables()), pl.DataFrame(clean.flow), ledger.lost_rows().collect())


def prepare_to(
    out: Path, claims: Claims, config: PathLike | None, run: PathLike | None, options: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """As `prepare`, to a file, in bounded memory. Returns the flow table."""
    flow_file, lost_rows_file = beside(out, FLOW_ENDING), beside(out, LOST_ROWS_ENDING)
    named = {**options, "config": config}
    check_output(out, claims.inputs(), options=named)
    for side_file in (flow_file, lost_rows_file):
        check_output(side_file, claims.inputs(), suffixes=(), options=named)
    with scratch_beside(out) as scratch:
        ledger = Flow(scratch)
        clean = _read(claims, options, config, run, ledger)
        write_frames(clean.tables(), out)
        write_json(flow_file, clean.flow)
        ledger.write_lost_rows(lost_rows_file)
    return clean.flow
