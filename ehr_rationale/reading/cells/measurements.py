"""A measurement's value and unit, as laboratories write them. These run on distinct spellings."""

import re

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.cells.values import levels, tidy

MOSTLY, MAX_LEVELS = 0.9, 20
_NO_ANSWER = r"(?i)^(#.*|-?inf(inity)?|\?|unk(nown)?|missing|refused|not \w+)$"
_BOUND = r"^(?:[<>]=?|[≤≥])\s*|\+$"
_GROUPING = r"(\d)[ '\u2019\u00a0\u202f](\d{3})"
# A number written in each convention. 1,234 and 1.234 fit both, and mean different things in them.
_WITH_POINT = r"^[+-]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][+-]?\d+)?$"
_UNIT_PARTS = (
    "g mg ug ng pg kg L dL mL uL fL mol mmol umol nmol pmol mEq mOsm U mU uU IU mIU uIU mmHg cmH2O kPa "
    "m m2 cm mm mm3 s min h bpm Cel K °C °F C F"
)
_USUAL_CASE = {part.casefold(): part for part in _UNIT_PARTS.split()} | {
    "mcg": "ug",
    "mcl": "uL",
    "sec": "s",
    "hr": "h",
}
# Their case is their meaning: 10^9 per litre and grams, molar and millimetres.
_CASE_MATTERS = ("G", "M", "mM", "uM", "nM", "pM")


def _has_decimal_commas(text: pl.Series, where: str, decimal_mark: str | None) -> bool:
    if decimal_mark:
        return decimal_mark == ","
    fits_point, fits_comma = text.str.contains(_WITH_POINT), text.str.contains(_WITH_COMMA)
    only_point, only_comma = text.filter(fits_point & ~fits_comma), text.filter(fits_comma & ~fits_point)
    either = text.filter(fits_point & fits_comma & text.str.contains(",", literal=True))
    if len(only_point) and len(only_comma):
        cause = f"has both {only_point[0]} and {only_comma[0]}"
    elif len(either) and not len(only_point) and not len(only_comma):
        cause = f"has numbers like {either[0]}, where the comma could mark decimals or thousands"
    else:
        return bool(len(only_comma))
    raise InputError(f"{where} {cause}. Give --decimal-mark , or --decimal-mark . to say which marks decimals.")


def quantities(spelled: pl.Series, rows: pl.Series, where: str, decimal_mark: str | None = None) -> pl.Series:
    """Numbers, with `<0.01` taken at its bound and null for other text. `rows` counts each spelling."""
    text = tidy(spelled, where).str.replace("\u2212", "-", literal=True)
    digits = text.str.replace_all(_BOUND, "").str.replace(r"^(-?)[$€£]\s*", "${1}")
    digits = digits.str.replace_all(_GROUPING, "${1}${2}").str.replace_all(_GROUPING, "${1}${2}")
    has_commas = _has_decimal_commas(digits.drop_nulls(), where, decimal_mark)
    is_number = digits.str.contains(_WITH_COMMA if has_commas else _WITH_POINT)
    plain = digits.str.replace_all("." if has_commas else ",", "", literal=True).str.replace(",", ".", literal=True)
    parsed = plain.cast(pl.Float64, strict=False)
    numbers = parsed.set(~(is_number & parsed.is_finite()).fill_null(False), None)
    for found, meaning in (
        (text.str.contains(_BOUND) & numbers.is_not_null(), "are bounds, such as '%s', and are taken at the bound"),
        (text.is_not_null() & numbers.is_null(), "are not numbers, such as '%s'; they count as having no value"),
    ):
        if found.any():
            # The commonest, since a rare one may be a patient's address.
            example = max(zip(rows.filter(found), text.filter(found), strict=True))[1][:20]
            log.warning("%s: some values (%s in all) %s.", where, f"{rows.filter(found).sum():,}", meaning % example)
    return numbers


def covariate(spelled: pl.Series, where: str, decimal_mark: str | None) -> pl.Series:
    """A number where most of the column is numbers, and otherwise a category."""
    if spelled.dtype.is_numeric():
        numbers = spelled.cast(pl.Float64)
        return numbers.set(~numbers.is_finite().fill_null(False), None)
    text = tidy(spelled, where)
    digits = text.drop_nulls().str.replace_all(_BOUND, "")
    is_number = digits.str.contains(_WITH_POINT) | digits.str.contains(_WITH_COMMA)
    stated = len(digits) - int(digits.str.contains(_NO_ANSWER).sum())
    are_numbers = is_number.sum() >= max(1, MOSTLY * stated) or digits.filter(is_number).n_unique() > MAX_LEVELS
    # A leading zero marks a code, such as a ZIP code.
    if not are_numbers or digits.str.contains(r"^0\d").any():
        return levels(text)
    return quantities(text, pl.ones(len(text), pl.Int64, eager=True), where, decimal_mark)


def unit_name(spelling: str) -> str:
    """One spelling for each unit, whatever else is in the file: `MG/DL` and `mg / dl` are `mg/dL`."""
    unit = re.sub("[µμ]", "u", spelling.strip())
    unit = re.sub(r"(?i)mm\s*\[?hg\]?", "mmHg", re.sub(r"\s*/\s*", "/", unit.replace("²", "2").replace("³", "3")))

    def usual(match: re.Match[str]) -> str:
        part = match.group()
        is_shouted = unit.isupper() and unit != "G/L"
        if part in _CASE_MATTERS and not is_shouted:
            return part
        return _USUAL_CASE.get(part.casefold(), part.casefold())

    return re.sub(r"°?[A-Za-z][A-Za-z0-9]*", usual, unit)


def units(spelled: pl.Series, where: str) -> pl.Series:
    text = tidy(spelled, where)
    names = {spelling: unit_name(spelling) for spelling in text.drop_nulls().unique()}
    return text.replace(names).fill_null("")
