"""Designs that the files at hand cannot serve, and settings that would do nothing."""

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import counted, log
from ehr_rationale.reading.records import Records, Use
from ehr_rationale.study.follow_up import FOLLOW_UP
from ehr_rationale.study.purpose import Purpose
from ehr_rationale.study.windows import MOMENT, index_of


def check_dating(records: Records, purpose: Purpose, has_index: bool) -> None:
    design = purpose.design
    if records.undated and records.is_dated:
        raise InputError(
            f"{records.undated[0]} has no dates, while other files do. Name its date column with --date-column."
        )
    if purpose.makes_labels or purpose.finds_index or design.lookback or design.gap:
        if records.undated:
            raise InputError("The study design needs dated claims, and these have none. Give --date-column.")
        if not has_index:
            raise InputError(
                "The study design counts days from an index date. Give --index-date or --index-codes, "
                "or an index_date column here or in --patients."
            )


def _has_other_index(records: Records, purpose: Purpose) -> bool:
    """Whether the design's index date may be later than one that the files give."""
    if not records.gives("index_date"):
        return False
    given = records.people.select(index_of(records.people.schema).cast(MOMENT)).to_series().drop_nulls()
    return len(given) > 0 and (purpose.finds_index or (given < pl.Series([purpose.index_date]).cast(MOMENT)).any())


def check_labels(records: Records, purpose: Purpose, examples: pl.DataFrame) -> None:
    name = (records.files or ["The cohort"])[0]
    missing = [column for column in FOLLOW_UP if column not in examples.columns]
    if purpose.labels_from == "follow_up" and missing:
        raise InputError(
            f"--horizon needs --outcome, or the columns followup_days and event, and {name} has no {missing[0]}."
        )
    if purpose.labels_from == "label" and purpose.needs_labels:
        unlabelled = examples.filter(pl.col("label").is_null())
        if not missing and (followed := unlabelled["followup_days"].count()):
            raise InputError(
                f"{name} gives followup_days and event but no label for {counted(followed, 'patient')}. Leaving out "
                "people who were lost would inflate the risks. Train with --horizon, which counts their time."
            )
        if len(unlabelled) == len(examples):
            raise InputError(
                f"{name} has no label column. Name it with --label-column, give the labels in "
                "--patients, or make them from the claims with --outcome and --horizon."
            )
    if purpose.needs_labels and not purpose.makes_labels and purpose.sets_index and _has_other_index(records, purpose):
        raise InputError(
            "The labels came with index dates of their own, and a later one would let the outcome into the history. "
            "Leave out --index-date and --index-codes; --gap ends the history earlier."
        )
    if purpose.needs_labels and purpose.finds_index and purpose.design.index_every and not purpose.makes_labels:
        raise InputError("With --index-every each index date needs a label of its own. Give --outcome and --horizon.")


def check_settings(records: Records, purpose: Purpose, uses_enrolment: bool) -> None:
    design = purpose.design
    if design.only_listed and not (records.people["use"] == Use.PATIENTS.value).any():
        raise InputError("--only-listed keeps the people who are in --patients. Give that file.")
    idle = {"--enrolment": "there is no index date"} if records.names_enrolment and not uses_enrolment else {}
    if design.data_end and not purpose.makes_labels:
        idle["--data-end"] = "no labels are made from the claims"
    if not purpose.is_scoring:
        if design.washout is not None and not design.outcome:
            idle["--washout"] = "there is no --outcome"
        if "enrolment_gap" in design.model_fields_set and not uses_enrolment:
            idle["--enrolment-gap"] = "no enrolment is used"
        used = {name for name, _, _ in design.rules([*design.listed, *design.exclude_codes])}
        idle |= {f"The definition of {name}": f"no setting names @{name}" for name in design.definitions.keys() - used}
    for what, why in sorted(idle.items()):
        log.warning("%s does not apply, since %s.", what, why)
