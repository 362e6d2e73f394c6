"""Designs that the files at hand cannot serve, and settings that would do nothing."""

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.extract import Extract
from ehr_rationale.study.purpose import FOLLOW_UP, Purpose


def check_dating(extract: Extract, purpose: Purpose, has_index: bool) -> bool:
    """Returns whether the claims are dated."""
    design, coded = purpose.design, [source for source in extract.claims if source.has_codes]
    undated = [source for source in coded if not source.is_dated]
    if undated and len(undated) < len(coded):
        raise InputError(
            f"{undated[0].name} has no dates, while other files do. Name its date column with --date-column."
        )
    if purpose.makes_labels or purpose.finds_index or design.lookback or design.gap:
        if undated:
            raise InputError("The study design needs dated claims, and these have none. Give --date-column.")
        if not has_index:
            raise InputError(
                "The study design counts days from an index date. Give --index-date or --index-codes, "
                "or an index_date column here or in --patients."
            )
    if has_index and undated:
        log.warning("The codes have no dates, so all of them are taken to come before the index date.")
    return len(undated) < len(coded)


def check_labels(extract: Extract, purpose: Purpose, examples: pl.DataFrame) -> None:
    name = extract.claims[0].name
    missing = [column for column in FOLLOW_UP if column not in examples.columns]
    if purpose.labels_from == "follow_up" and missing:
        raise InputError(
            f"--time-to-event needs --outcome, or the columns followup_days and event, and {name} has no {missing[0]}."
        )
    if purpose.labels_from == "label" and purpose.needs_labels and examples["label"].is_null().all():
        hint = "" if missing else " It has followup_days and event, which --time-to-event with --horizon would use."
        raise InputError(
            f"{name} has no label column. Name it with --label-column, give the labels in "
            f"--patients, or make them from the claims with --outcome and --horizon.{hint}"
        )
    if purpose.needs_labels and purpose.finds_index and purpose.design.index_every and not purpose.makes_labels:
        raise InputError("With --index-every each index date needs a label of its own. Give --outcome and --horizon.")


def check_settings(extract: Extract, purpose: Purpose, uses_enrolment: bool) -> None:
    design = purpose.design
    if purpose.makes_labels and not uses_enrolment:
        log.warning("Without --enrolment, everyone is taken to be followed until death or the end of the data.")
    if design.only_listed and not extract.patients:
        raise InputError("--only-listed keeps the people who are in --patients. Give that file.")
    if design.data_end and not purpose.makes_labels:
        log.warning("--data-end does not apply, since no labels are made from the claims.")
    if purpose.is_scoring:
        return
    if design.washout is not None and not design.outcome:
        log.warning("--washout does not apply without --outcome.")
    if "enrolment_gap" in design.model_fields_set and not uses_enrolment:
        log.warning("--enrolment-gap does not apply, since no enrolment is used.")
    lists = [*design.listed, *design.exclude_codes]
    used = {name for name, _, _ in design.rules(lists)}
    if unused := [name for name in design.definitions if name not in used]:
        log.warning("No setting uses the definition of %s. Name one as @%s.", ", ".join(unused), unused[0])
