"""A result as laboratories write it: a number, a bound, a number with its unit, or an answer in words.

These run on distinct spellings.
"""

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.cells.values import levels, tidy
from ehr_rationale.vocab.units import unit_name

MOSTLY, MAX_LEVELS = 0.9, 20
COMPARATOR = pl.Enum(["<", "<=", ">", ">="])
_COMPARATORS = {
    **dict.fromkeys(["<", "lt", "less than", "below", "under"], "<"),
    **dict.fromkeys(["<=", "=<", "≤", "le"], "<="),
    **dict.fromkeys([">", "gt", "greater than", "more than", "above", "over"], ">"),
    **dict.fromkeys([">=", "=>", "≥", "ge", "+"], ">="),
}
_UNIT = (
    r"(?:[x\u00d7]\s?10\S*\s?)?[^\s\d/]*/\S+(?: ?m2)?|%|°?[CF]|Cel|[kmun]?g|[cm]?m|[mf]L|mm ?Hg|kPa|bpm|s|sec|I?U|lbs?"
)
_RESULT = (
    rf"(?i)^(?<sign>{'|'.join(sorted(set(_COMPARATORS) - {'+'}, reverse=True))})?[=\s]*"
    r"(?<digits>[+-]?[$€£]?\s*[\d.,]*\d[.,]?(?:e[+-]?\d+)?)(?<plus>\+)?"
    rf"\s*(?<unit>{_UNIT})?\s*(?:\(?(?:HH?|LL?|high|low)\)?|\*+)?$"
)
_GROUPING = r"(\d)[ '\u2019\u00a0\u202f](\d{3})"
# A number written in each convention. 1,234 and 1.234 fit both, and mean different things in them.
_WITH_POINT = r"^[+-]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][+-]?\d+)?$"
# An answer is a few words, a titre or a range. Anything longer is a note, and may name someone.
_ANSWER = r"^(\p{L}[\p{L}.'/+-]{0,24}( [\p{L}(][\p{L}.'/()+-]*){0,4}( ?\d?\+)?|\++|\(?[+-]\)|[<>]?1:\d+|\d+ ?- ?\d+)$"
_NO_ANSWER = (
    r"(?i)^(#.*|-?inf(inity)?|\?|unk(nown)?|missing|refused|pending|error|invalid|ni|un|ot|qns|tnp|done|text|h[ae]+moly.*|clot.*"
    r"|cancel.*|reject.*|insufficient.*|unable .*|see .*|comment.*|specimen .*|sample .*|test not .*|quantity not .*"
    r"|no (result|answer|value|sample|specimen)|not (done|performed|tested|available|applicable|recorded|reported"
    r"|measured|known|stated|asked|answered|calculated|given))$"
)
_SHORT_ANSWERS = {
    "Pos": "Positive", "+": "Positive", "(+)": "Positive", "Neg": "Negative", "(-)": "Negative", "Y": "Yes",
    "Nonreactive": "Non-reactive", "Non reactive": "Non-reactive", "Undetected": "Not detected", "Tr": "Trace",
    "True": "Yes", "False": "No",
}  # fmt: skip
_FILLERS = [float(sign + "9" * nines + end) for sign in "+-" for nines in range(3, 13) for end in ("", ".9", ".99")]
# Nobody measures -999 or 99999, but a glucose may be 999.
DOUBTFUL_FILLERS = [number for number in _FILLERS if 0 < number < 10_000]
SURE_FILLERS = [number for number in _FILLERS if number not in DOUBTFUL_FILLERS]


def decimal_mark_of(spelled: pl.Series, where: str) -> str:
    text = _parts(tidy(spelled, where))["digits"].drop_nulls()
    fits_point, fits_comma = text.str.contains(_WITH_POINT), text.str.contains(_WITH_COMMA)
    only_point, only_comma = text.filter(fits_point & ~fits_comma), text.filter(fits_comma & ~fits_point)
    either = text.filter(fits_point & fits_comma & text.str.contains(",", literal=True))
    if len(only_point) and len(only_comma):
        cause = f"has both {only_point[0]} and {only_comma[0]}"
    elif len(either) and not len(only_point) and not len(only_comma):
        cause = f"has numbers like {either[0]}, where the comma could mark decimals or thousands"
    else:
        return "," if len(only_comma) else "."
    raise InputError(f"{where} {cause}. Give --decimal-mark , or --decimal-mark . to say which marks decimals.")


def _parts(text: pl.Series) -> pl.DataFrame:
    if text.str.contains(r"^-?[0-9]+(\.[0-9]+)?$").all():  # as most are, and many times quicker
        return text.to_frame("digits").with_columns(pl.lit(None, pl.String).alias(n) for n in ("sign", "plus", "unit"))
    text = text.str.normalize("NFKC").str.replace("\u2212", "-", literal=True)
    text = text.str.replace_all(_GROUPING, "${1}${2}").str.replace_all(_GROUPING, "${1}${2}")
    parts = text.str.extract_groups(_RESULT).struct.unnest()
    # 120/80 is two numbers, and no number with a unit.
    digits = pl.when(~pl.col("unit").str.contains(r"^/[\d/]+$").fill_null(False)).then("digits")
    return parts.with_columns(digits.str.replace(r"[$€£]?\s+|[$€£]", "").alias("digits"))


def comparators(spelled: pl.Series, where: str) -> pl.Series:
    signs = _COMPARATORS | {"l": "<", "g": ">"}  # i2b2's
    return tidy(spelled, where).str.to_lowercase().replace_strict(signs, default=None, return_dtype=COMPARATOR)


def _answers(text: pl.Series) -> pl.Series:
    """`POS`, `pos.` and `Positive` are one answer."""
    words = text.str.normalize().str.replace_all(r"\s+", " ").str.strip_chars_end(".!*")
    answers = (words.str.head(1).str.to_uppercase() + words.str.slice(1).str.to_lowercase()).replace(_SHORT_ANSWERS)
    return answers.set(~(words.str.contains(_ANSWER) & ~words.str.contains(_NO_ANSWER)).fill_null(False), None)


def results(spelled: pl.Series, where: str, decimal_mark: str) -> pl.DataFrame:
    """Each spelling's `value`, `comparator`, `unit` and `answer`, and whether it `is_unread`."""
    text = tidy(spelled, where)
    parts, has_commas = _parts(text), decimal_mark == ","
    digits = pl.col("digits")
    plain = digits.str.replace_all("." if has_commas else ",", "", literal=True).str.replace(",", ".", literal=True)
    number = plain.cast(pl.Float64, strict=False)
    is_number = (digits.str.contains(_WITH_COMMA if has_commas else _WITH_POINT) & number.is_finite()).fill_null(False)
    found = parts.select(
        value=pl.when(is_number).then(number),
        comparator=pl.when(is_number).then(comparators(parts["sign"].fill_null(parts["plus"]), where)),
        unit=pl.when(is_number).then("unit"),
        answer=pl.when(~is_number).then(
            _answers(text) if parts["digits"].count() < text.count() else pl.lit(None, pl.String)
        ),
    )
    return found.with_columns(is_unread=text.is_not_null() & found["value"].is_null() & found["answer"].is_null())


def covariate(spelled: pl.Series, where: str, decimal_mark: str | None) -> pl.Series:
    """A number where most of the column is numbers, and otherwise a category."""
    if spelled.dtype.is_numeric():
        numbers = spelled.cast(pl.Float64)
    else:
        text = tidy(spelled, where)
        digits = _parts(text)["digits"].drop_nulls()
        stated = text.count() - int(text.str.contains(_NO_ANSWER).sum())
        are_numbers = len(digits) >= max(1, MOSTLY * stated) or digits.n_unique() > MAX_LEVELS
        # A leading zero marks a code, such as a ZIP code.
        if not are_numbers or digits.str.contains(r"^0\d").any():
            return levels(text)
        numbers = results(text, where, decimal_mark or decimal_mark_of(text, where))["value"]
        if unread := text.count() - numbers.count():
            log.warning("%s: some values (%s in all) are not numbers, and count as unknown.", where, f"{unread:,}")
    return numbers.set((~numbers.is_finite() | numbers.is_in(SURE_FILLERS)).fill_null(True), None)


def units(spelled: pl.Series, where: str) -> pl.Series:
    text = tidy(spelled, where)
    names = {spelling: unit_name(spelling) for spelling in text.drop_nulls().unique()}
    return text.replace(names).fill_null("")
