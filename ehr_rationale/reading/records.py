"""What reading hands over: one table of events and one of people, typed, with all decoding done."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from ehr_rationale.reading.cells.dates import FIRST_DAY, LAST_DAY, PLACEHOLDERS, PREGNANCY_DAYS
from ehr_rationale.reading.cells.values import MAX_AGE
from ehr_rationale.reading.losses import ROW_LOSSES
from ehr_rationale.settings.plan import Use
from ehr_rationale.vocab.terminology import Terminology

__all__ = ["FIRST_DAY", "LAST_DAY", "MAX_AGE", "PLACEHOLDERS", "PREGNANCY_DAYS", "ROW_LOSSES", "Records", "Use"]


@dataclass(frozen=True)
class Records:
    """A column that no file gives is absent.

    `events` is streamed, in no order. It always has `patient`, `code_id`, `file`, `row`, `date` and `index_date`.

    | Column                        | Meaning                                                                        |
    |-------------------------------|--------------------------------------------------------------------------------|
    | date, time                    | When it was known. LAST_DAY for a stay that is still open; no time for a day   |
    | start_date, start_time        | When it happened, if that was earlier: an admission, or a specimen's taking    |
    | index_date, prediction_time   | The one example that the row belongs to, as in a prepared cohort               |
    | value, comparator             | A reading, and `<`, `<=`, `>` or `>=` if it is only a bound                    |
    | setting, position             | Inpatient, outpatient or emergency; 1 for the principal diagnosis              |
    | is_alias                      | A further coding of a row. It counts for code lists, and is no event itself    |

    `people` has each distinct thing that a table says of a patient: `patient_id`, the table's `file` and `use`, and
    any of `index_date`, `prediction_time`, `label`, `split`, `age`, `sex`, `birth`, `birth_year`, `death`, `is_dead`,
    `seen_until`, `followup_days`, `event`, `horizon_days`, `site`, `incumbent`, `group:...` and `covariate:...`.
    """

    events: pl.LazyFrame
    people: pl.DataFrame
    patients: pl.DataFrame  # those in the cohort, in id order: `patient` from 0, `patient_id`, `rows` and `entries`
    spans: pl.DataFrame | None  # of enrolment: `patient_id`, `start` and `end`, inclusive. A null end is still open
    codes: pl.DataFrame  # `code_id`, `code_system`, `code` and `unit`, sorted
    terminology: Terminology
    files: list[str]  # the tables of events, by their number in `file`
    undated: list[str]  # those of them that have codes and no dates
    is_dated: bool  # some have codes and dates
    rows: int  # in those tables
    lost: pl.LazyFrame  # the `file`, `row` and `reason` of each row that gives no event
    plan: dict[str, Any]  # how each file was read, ready for JSON
    names_enrolment: bool  # the user gave --enrolment, as against its being found among the files

    def gives(self, role: str) -> bool:
        return role in self.people.columns or (role == "index_date" and self.gives("prediction_time"))
