"""Ids, labels, splits, ages and sexes as people type them. These run on distinct values, not on every row."""

import datetime as dt
import re
import unicodedata
from decimal import Decimal

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.schema import MAX_FIELD_LENGTH, TEST, TRAIN, VAL

MISSING = ["", "na", "n/a", "#n/a", "null", "nan", "none", ".", "-", "--", "\\n", "<na>", "nat"]
_LABELS = {
    **dict.fromkeys(["1", "case", "yes", "y", "true", "t"], 1),
    **dict.fromkeys(["0", "control", "no", "n", "false", "f"], 0),
}
_SPLITS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev", "tuning"], VAL),
    **dict.fromkeys(["test", "testing", "held_out", "holdout"], TEST),
}
_SEXES = {**dict.fromkeys(["m", "man", "8507"], "male"), **dict.fromkeys(["f", "woman", "8532"], "female")}
_UNKNOWN_SEXES = ["u", "unknown"]
EVENTS = {**_LABELS, "2": 2, "censored": 0, "event": 1, "outcome": 1, "competing": 2}
SETTING = pl.Enum(["inpatient", "outpatient", "emergency"])
# With HL7's and PCORnet's abbreviations.
_SETTINGS = {
    "inpatient": "(acute|hospital)?inpatient(hospital|stay|admission|visit)?|hospitali[sz]ation|i|ip|imp|inpt?|ei",
    "outpatient": "(hospital)?outpatient.*|office.*|ambulatory.*|clinic|urgentcare|telehealth|o|op|outpt|amb|av|oa|th",
    "emergency": "emergency(room|department|dept)?(visit)?|e|er|ed|emer",
}
# CMS's place-of-service codes. The others, such as a laboratory or a nursing home, are none of the three.
INPATIENT_PLACES = ("21", "51", "61")
_PLACES = {
    **dict.fromkeys(INPATIENT_PLACES, "inpatient"),
    **dict.fromkeys(["02", "10", "11", "17", "19", "20", "22", "24", "49", "50", "53", "62", "71", "72"], "outpatient"),
    "23": "emergency",
}
POSITIONS = {
    **dict.fromkeys(["principal", "primary", "main", "p", "y", "yes", "t", "true"], "1"),
    **dict.fromkeys(["secondary", "other", "major", "s", "n", "no", "f", "false"], "2"),
}
DEAD = r"^(dead|deceased|died|expired)$"
MAX_AGE = 125


def glimpsed(cell: object) -> str | None:
    """One cell of a sample as text, much as `whole` would give it."""
    if not isinstance(cell, str | int | float | Decimal | dt.date | dt.time):
        return None
    text = str(cell)[:MAX_FIELD_LENGTH].strip().strip("=\"'").removesuffix(".0")
    return None if text.lower() in MISSING else text


def tidy(values: pl.Series, where: str) -> pl.Series:
    """Text without padding or a spreadsheet's wrapping (`="007"`, `'007`), and null where it says 'missing'."""
    if values.dtype.is_nested():
        raise InputError(f"{where} holds lists. Give one value in each cell, with one row or column for each code.")
    text = values.cast(pl.String)
    if (text.str.len_chars() > MAX_FIELD_LENGTH).any():
        raise InputError(
            f"{where} has a value longer than the limit of {MAX_FIELD_LENGTH:,} characters. Look for an unclosed quote."
        )
    text = text.str.strip_chars().str.strip_chars("\u200b\ufeff")
    if text.str.contains_any(["'", '"']).any():
        text = text.str.replace(r"""^=?"(.*)"$|^'(.*?)'?$""", "${1}${2}")
    text = text.str.strip_chars()
    return text.set(text.str.to_lowercase().is_in(MISSING).fill_null(False), None)


def code_text(values: pl.Series, where: str) -> pl.Series:
    """As `tidy`, but `Na` is sodium: no program writes a missing value so."""
    text = tidy(values, where)
    return text.set(values.cast(pl.String).str.strip_chars().eq_missing("Na"), "Na")


def whole(values: pl.Series, where: str) -> pl.Series:
    """As `tidy`, for values that a float column may have turned from 31251999 into 31251999.0."""
    if values.dtype.is_float():
        values = values.fill_nan(None)
        if (values.abs() > 2 ** (53 if values.dtype == pl.Float64 else 24)).any():
            raise InputError(f"{where} holds numbers too long to be stored exactly. Export the column as text.")
        values = values.cast(pl.Int64) if (values == values.round()).all() else values
    return tidy(values, where).str.replace(r"^(-?[0-9]+)\.0+$", "${1}")


def levels(text: pl.Series) -> pl.Series:
    """Categories that differ only in case, spacing or how an accent is stored take their commonest spelling."""
    spelled = pl.col("text")
    table = text.str.normalize().str.replace_all(r"\s+", " ").to_frame("text")
    counted = table.with_columns(rows=pl.len().over(spelled))
    usual = spelled.sort_by("rows", spelled, descending=[True, False]).first().over(spelled.str.to_lowercase())
    return counted.select(usual).to_series()


def patient_ids(values: pl.Series, where: str) -> pl.Series:
    ids = whole(values, where)
    rounded = ids.filter(ids.str.contains(r"^\d[.,]\d+[eE]\+\d+$"))
    if len(rounded):
        raise InputError(
            f"{where} has ids like {rounded[0]}: a spreadsheet has rounded them, so different patients may now "
            "share one. Export the column again as text."
        )
    return ids


def _listing(values: pl.Series) -> str:
    distinct = values.drop_nulls().unique().sort()
    return ", ".join(f"'{value}'" for value in distinct.head(6)) + (", ..." if len(distinct) > 6 else "")


def labels(values: pl.Series, where: str, case_label: str | None) -> pl.Series:
    text = whole(values, where).str.to_lowercase().str.replace(r"^(\d)([.,]0+)?(e\+0+)?$", "${1}")
    if case_label is not None:
        is_case = text == case_label.strip().lower()
        if text.filter(~is_case).n_unique() > 1:
            raise InputError(f"{where} has {_listing(text)}, not '{case_label}' and one other. Check --case-label.")
        return is_case.cast(pl.Int8)
    if not text.drop_nulls().is_in(list(_LABELS)).all():
        raise InputError(
            f"{where} has the values {_listing(text)}. A label is 1/0, case/control, yes/no or true/false; "
            "for another pair, say which is the case with --case-label."
        )
    return text.replace_strict(_LABELS, default=None, return_dtype=pl.Int8)


def splits(values: pl.Series, where: str) -> pl.Series:
    text = tidy(values, where).str.to_lowercase()
    unknown = text.filter(~text.is_in(list(_SPLITS)))
    if len(unknown):
        raise InputError(
            f"{where} has {_listing(unknown)}. A split is train, val or test. To ignore it, give --column split=none."
        )
    return text.replace_strict(_SPLITS, default=None, return_dtype=pl.String)


def _parsed(text: pl.Series) -> pl.Series:
    """Top-coded values such as `90+` and `>89` count as their bound."""
    return text.str.strip_chars("+>= ").str.replace(",", ".").cast(pl.Float64, strict=False)


def numbers(values: pl.Series, where: str) -> pl.Series:
    text = tidy(values, where)
    parsed = _parsed(text)
    unread = text.filter(parsed.is_null() & text.is_not_null())
    if len(unread):
        raise InputError(f"{where} has {_listing(unread)}, where a number is needed. Correct it, or drop the column.")
    return parsed


def ages(values: pl.Series, where: str) -> pl.Series:
    text = tidy(values, where)
    years = _parsed(text.str.replace(r"(?i)\s*(y|yo|yrs?|years?)$", "").str.replace(r"^<\s*1$", "0"))
    impossible = text.is_not_null() & ~years.is_between(0, MAX_AGE).fill_null(False)
    if impossible.any():
        log.warning("%s has impossible ages (%s); they count as unknown.", where, _listing(text.filter(impossible)))
    return years.set(impossible, None)


def sexes(values: pl.Series, where: str, medicare: bool) -> pl.Series:
    """Numbers are kept as they are, unless the layout says what they mean."""
    text = whole(values, where).str.to_lowercase().replace(_SEXES)
    if medicare:
        text = text.replace({"1": "male", "2": "female", "0": "unknown"})
    return text.set(text.is_in(_UNKNOWN_SEXES).fill_null(False), None)


def events(values: pl.Series, where: str) -> pl.Series:
    text = whole(values, where).str.to_lowercase()
    if not text.drop_nulls().is_in(list(EVENTS)).all():
        raise InputError(
            f"{where} has the values {_listing(text)}. An event is 1 for the outcome, 0 for the last day seen, "
            "or 2 for a competing death."
        )
    return text.replace_strict(EVENTS, default=None, return_dtype=pl.Int8)


def followup_days(values: pl.Series, where: str) -> pl.Series:
    days = numbers(values, where)
    if len(impossible := days.filter(~days.is_between(0, MAX_AGE * 366))):
        raise InputError(f"{where} has {_listing(impossible)}, which cannot be days of follow-up. Correct them.")
    return days.cast(pl.Int32) if (days == days.round()).all() else days


def deaths(values: pl.Series, where: str) -> pl.Series:
    return whole(values, where).str.to_lowercase().str.contains(rf"{DEAD}|^(1|y|yes|t|true|(19|20)\d\d)$")


def setting_of(text: str) -> str | None:
    word = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).lower())
    return next((setting for setting, pattern in _SETTINGS.items() if re.fullmatch(pattern, word)), None)


def settings(values: pl.Series, where: str, are_places: bool) -> pl.Series:
    """Numbers are read only as places of service: 11 is an office there, and a hospital stay as a type of bill."""
    text = whole(values, where)
    known = pl.Series([setting_of(spelled or "") for spelled in text], dtype=SETTING)
    if are_places:
        known = known.fill_null(text.str.zfill(2).replace_strict(_PLACES, default=None, return_dtype=SETTING))
    if len(others := text.filter(known.is_null()).drop_nulls()):
        log.warning("%s has %s, which count as none of inpatient, outpatient and emergency.", where, _listing(others))
    return known


def positions(values: pl.Series, where: str, is_flag: bool) -> pl.Series:
    text = whole(values, where).str.to_lowercase().replace(POSITIONS | ({"0": "2"} if is_flag else {}))
    places = text.cast(pl.UInt16, strict=False)
    if len(others := text.filter(places.fill_null(0) == 0).drop_nulls()):
        log.warning("%s has %s, which count as no position: the principal diagnosis is 1.", where, _listing(others))
    return places.set((places == 0).fill_null(False), None)
