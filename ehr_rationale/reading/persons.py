"""What a table says about people, under the roles' names."""

import re
from pathlib import Path

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.cells import measurements, values
from ehr_rationale.reading.cells.dates import PLACEHOLDERS, is_slip
from ehr_rationale.reading.fields import PERSON_DATES, Fields
from ehr_rationale.reading.plan.columns import COVARIATE, GROUP
from ehr_rationale.reading.plan.names import simplified

SPAN_COLUMNS = ("start", "end", "months", "year")
_NUMBERS = ("birth_year", "anchor_age", "anchor_year", "months", "year", "incumbent")
_PARSERS = {
    "split": values.splits, "age": values.ages, "followup_days": values.followup_days, "event": values.events,
    "horizon_days": values.followup_days, "is_dead": values.deaths, "merged_into": values.patient_ids,
    **dict.fromkeys(_NUMBERS, values.numbers),
}  # fmt: skip
_TIMED = ("index_date", "index_time", "prediction_time", "death")
_STILL_OPEN = ["current", "present", "open", "ongoing", "active", "infinity"]
_WITHOUT_A_DATE = {
    "index_date": "They count as no index date.",
    "prediction_time": "They count as no index date.",
    "birth": "They count as unknown.",
    "seen_until": "They count as unknown.",
    "start": "Those spans count as no enrolment.",
    "end": "Those spans count as no enrolment, since they may have ended on any day.",
}


def _cleaned(fields: Fields, role: str, column: pl.Series) -> pl.Series:
    where, reading = fields.where(role), fields.reading
    if role in ("index_date", "prediction_time", "death"):
        spelled = {name: fields.named_statements[role] for role, name in fields.columns.roles.items() if role in _TIMED}
        return pl.DataFrame(spelled).with_columns(__moment=fields.moment(role))["__moment"]
    if role in PERSON_DATES:
        return fields.days(role, column)
    if role in _PARSERS:
        return _PARSERS[role](column, where)
    if role.startswith(COVARIATE):
        return measurements.covariate(column, where, reading.decimal_mark)
    if role.startswith(GROUP) or role == "site":
        return values.levels(values.whole(column, where))
    if role == "label":
        return values.labels(column, where, reading.case_label)
    if role == "sex":
        return values.sexes(column, where, medicare="identcd" in simplified(fields.columns.roles[role]))
    return values.whole(column, where)


def _unreadable(fields: Fields, role: str, spelled: pl.Series) -> pl.Series:
    """Reports the dates that are filled in but are no day, and says which they are."""
    is_unreadable = fields.dates.is_unreadable(spelled)
    if role in ("death", "end"):
        is_unreadable |= fields.dates(spelled).is_in(PLACEHOLDERS).fill_null(False)
    if role == "death":  # a month or a year would leave it open whether they lived to the index date
        is_unreadable |= fields.dates(spelled).ne_missing(fields.dates(spelled, is_late=False))
    if role == "end":
        words = spelled.cast(pl.String).str.strip_chars().str.to_lowercase()
        is_unreadable &= ~words.is_in(_STILL_OPEN).fill_null(False)
    if not is_unreadable.any():
        return is_unreadable
    count, example = is_unreadable.sum(), spelled.filter(is_unreadable).cast(pl.String).sort()[0]
    found = f"{fields.where(role)} has unreadable or impossible dates ({count:,} in all), such as '{example}'."
    if role == "death":
        raise InputError(
            f"{found} Such a person is neither known to be alive nor dead on a known day. "
            "Correct them, leaving the living blank, or give --date-format."
        )
    if role in ("index_date", "prediction_time") and fields.dates(spelled).is_null().all():
        raise InputError(f"{found} Without them later codes would enter the history. Give their --date-format.")
    log.warning("%s %s", found, _WITHOUT_A_DATE[role])
    return is_unreadable


def _without_impossible_spans(people: pl.DataFrame, where: str) -> pl.DataFrame:
    start, end = pl.col("start"), pl.col("end")
    is_impossible = (end < start).fill_null(False) | is_slip(end, since=start)
    if len(ends := people.filter(is_impossible)["end"]):
        log.warning(
            "%s has dates before their span's start or years in the future (%s in all), such as %s. %s",
            where, f"{len(ends):,}", ends.min(), _WITHOUT_A_DATE["end"],
        )  # fmt: skip
    return people.with_columns(start=pl.when(~is_impossible).then(start))


def _refuse_r_coding(events: pl.Series, where: str) -> None:
    if set(events.drop_nulls()) == {1, 2}:
        raise InputError(
            f"{where} has only 1 and 2. In R they mean censored and the outcome, but here the outcome and a competing "
            "death. Write 0 for censored and 1 for the outcome, or the words censored, outcome and competing."
        )


def people_of(fields: Fields) -> pl.DataFrame:
    """Each distinct statement about a patient, with the `rows` that make it."""
    raw = fields.named_statements
    roles = [role for role in raw.columns if role not in ("patient_id", "spelled_id", "rows")]
    people = raw.with_columns(_cleaned(fields, role, raw[role]).alias(role) for role in roles)
    unreadable = {role: _unreadable(fields, role, raw[role]) for role in roles if role in PERSON_DATES}
    if "start" in unreadable and "end" in unreadable:
        if fields.columns.roles["start"] == fields.columns.roles["end"]:  # a row for each month
            people = people.with_columns(pl.col("start").dt.month_start(), pl.col("end").dt.month_end())
        # A missing end means "still enrolled", which an unreadable one must not become.
        people = people.with_columns(start=pl.when(~unreadable["end"]).then("start"))
        people = _without_impossible_spans(people, fields.where("end"))
    if (
        fields.columns.has("event")
        and not fields.columns.has("label")
        and raw["event"].cast(pl.String).str.starts_with("2").any()
    ):
        _refuse_r_coding(people["event"], fields.where("event"))
    if fields.columns.has("anchor_age", "anchor_year"):  # the age holds from the start of that year
        people = people.with_columns(birth=pl.date((pl.col("anchor_year") - pl.col("anchor_age")).cast(pl.Int32), 1, 1))
    return people.drop("index_time", "anchor_age", "anchor_year", strict=False)


def spans_of(fields: Fields, people: pl.DataFrame) -> pl.DataFrame:
    """Enrolment. Medicare gives months in a year, not which, so a part year counts only where death explains it."""
    has = fields.columns.has
    if has("start", "end"):
        return people.select("patient_id", "start", "end").drop_nulls("start")
    named = re.search(r"(?<!\d)(19|20)\d\d(?!\d)", Path(fields.name).name)
    if not has("year") and not named:
        raise InputError(f"{fields.name} gives months of enrolment but no year. Put the year in the file's name.")
    year = pl.col("year").cast(pl.Int32) if has("year") or not named else pl.lit(int(named.group()))
    death = pl.col("death") if has("death") else pl.lit(None, pl.Date)
    whole = (pl.col("months") >= 12) | ((death.dt.year() == year) & (pl.col("months") >= death.dt.month()))
    return people.filter(whole).select("patient_id", start=pl.date(year, 1, 1), end=pl.date(year, 12, 31))
