"""Reading a cohort for any verb."""

import datetime as dt
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ehr_rationale.api.scoring_options import allows_unfamiliar, scoring_settings
from ehr_rationale.drafts import draft_folder
from ehr_rationale.errors import InputError
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.monitoring.familiarity import check_familiar
from ehr_rationale.observer import counted, log
from ehr_rationale.reading.merging import read_records
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import Input, Inputs, listed, naming
from ehr_rationale.settings import Settings
from ehr_rationale.settings.design import Design
from ehr_rationale.settings.reading import Reading
from ehr_rationale.study.building import build_cohort
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.doubles import with_persons
from ehr_rationale.study.flow import Flow
from ehr_rationale.study.purpose import Purpose
from ehr_rationale.study.splits import with_run_splits, with_splits
from ehr_rationale.vocab.systems import DIAGNOSES, system_name

if TYPE_CHECKING:
    from ehr_rationale.runs.run import Run

PathLike = str | Path
# These describe one export, and could silently misread the next.
_NOT_INHERITED = {"date_format", "separator", "encoding", "sheet"}


@contextmanager
def scratch_beside(out: Path | None) -> Iterator[Scratch]:
    """Patient data goes only where the user asked: beside the output, or nowhere."""
    if out is None:
        yield Scratch()
        return
    with draft_folder(out) as folder:
        yield Scratch(folder)


@dataclass(frozen=True)
class Claims:
    cohort: Inputs
    patients: Inputs | None = None
    enrolment: Inputs | None = None

    @property
    def _files(self) -> tuple[Inputs, Inputs | None, Inputs | None]:
        return self.cohort, self.patients, self.enrolment

    def inputs(self) -> list[Input]:
        return [item for files in self._files for item in listed(files)]

    def read(self, settings: Settings, ledger: Flow, needs_labels: bool = False) -> Cohort:
        with naming("the claims"):
            records = read_records(*self._files, settings, ledger.scratch, is_population=bool(settings.design.outcome))
            cohort = build_cohort(records, Purpose.training(settings.design, records, needs_labels), ledger)
        cohort = with_persons(cohort)
        return replace(cohort, examples=with_splits(cohort.examples, settings.design))

    def read_for(
        self,
        trained: Settings,
        tokenizer: CodeTokenizer,
        options: Mapping[str, Any],
        scratch: Scratch,
        needs_labels: bool = False,
        fallback_index_date: dt.date | None = None,
        split: str | None = None,
        run: "Run | None" = None,
        is_whole: bool = True,
        ledger: Flow | None = None,
    ) -> Cohort:
        """New patients, read as the model's own were. Follow-up rules apply only when labels are wanted.

        With `split`, only those who were in that split of `run`, or would have been. Given a `run`, a file that
        is too unlike its training patients is refused. Histories that were cut down on purpose are not `is_whole`.
        """
        asked = scoring_settings(options, trained)
        reading = Reading(**_inherited(trained.reading) | asked.reading.model_dump(exclude_unset=True))
        only_listed = asked.design.only_listed or (trained.design.only_listed and bool(listed(self.patients)))
        design = trained.design.model_copy(update={"data_end": asked.design.data_end, "only_listed": only_listed})
        with naming("the claims"):
            records = read_records(
                *self._files, Settings(reading=reading), scratch, asked.reading,
                is_population=bool(design.outcome), icd_system=tokenizer.icd_system,
            )  # fmt: skip
            index_date = asked.design.index_time or (None if records.gives("index_date") else fallback_index_date)
            purpose = Purpose.scoring(design, records, index_date, needs_labels)
            cohort = build_cohort(records, purpose, ledger or Flow(scratch))
        cohort = _of_split(cohort, design, split, run)
        tokenizer.check(cohort)
        if run is not None:
            cohort = check_familiar(cohort, tokenizer, run.profile, allows_unfamiliar(options), is_whole)
        _warn_of_absentees(cohort)
        cohort.state_assumptions()
        return cohort


def _inherited(reading: Reading) -> dict[str, Any]:
    # The model's vocabulary already says which ICD system to expect, and gives way to clear evidence.
    is_icd = system_name(reading.code_system or "") in DIAGNOSES
    return reading.model_dump(exclude=_NOT_INHERITED | ({"code_system"} if is_icd else set()))


def _of_split(cohort: Cohort, design: Design, split: str | None, run: "Run | None") -> Cohort:
    if split is None and design.split_by != "patient":
        return replace(cohort, examples=cohort.examples.with_columns(split=pl.lit(None, pl.String)))
    cohort = with_persons(cohort) if split else cohort
    own = run.cohort.examples if split and run and run.is_whole else None
    cohort = replace(cohort, examples=with_run_splits(cohort.examples, design, own))
    chosen = cohort if split is None else cohort.where(split=split)
    if chosen.examples.is_empty():
        raise InputError(f"No patient is in the {split} split. Leave out --split to score everyone.")
    return chosen


def _warn_of_absentees(cohort: Cohort) -> None:
    found, *steps = (step for step in cohort.flow if step["unit"] == "patients")
    unit = "index date" if "index dates" in found["step"] else "patient"
    for step in steps:
        if step["lost"] and step["count"]:
            log.warning("Leaving out %s: %s.", counted(step["count"], unit), step["step"])
    if "outside_study" in cohort.examples.columns:
        for reason, count in cohort.examples["outside_study"].drop_nulls().value_counts().sort("outside_study").rows():
            log.warning("The model is not for %s outside the study: %s.", counted(count, unit), reason)
