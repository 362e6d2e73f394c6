"""Which of a cohort's codes a list such as `I60-I69, G45, SNOMED:230690007` means."""

import re
from collections.abc import Sequence

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.vocab import systems
from ehr_rationale.vocab.candidates import candidates
from ehr_rationale.vocab.eras import equivalent
from ehr_rationale.vocab.systems import DIAGNOSES, HIERARCHICAL, ICD9CM, ICD9PROC, ICD10CM, IDENTIFIERS, KEY, NDC
from ehr_rationale.vocab.terminology import Terminology

# In these the start of a code is its class.
_BY_PREFIX = (*HIERARCHICAL, systems.HCPCS, NDC, systems.ATC, systems.READ, "CTV3", "OPCS4", "BNF", "GPI")
_LONGEST_ABBREVIATION = 4
_RANGE = re.compile(r"([A-Z]{0,2}\d[\w.]*?)\.?[X*]*\s*(?:[-\u2010-\u2015]|\sTO\s)\s*([A-Z]{0,2}\d[\w.]*?)\.?[X*]*")
_SYSTEM, _UPPER, _BARE = pl.col("code_system"), pl.col("upper"), pl.col("bare")


def _is_diagnosis_of(eras: Sequence[str]) -> pl.Expr:
    """National editions, such as ICD10GM, share ICD-10's categories."""
    is_national = _SYSTEM.str.contains(r"^ICD[-_ ]?10") & (_SYSTEM != systems.ICD10PCS)
    return _SYSTEM.is_in(eras) | is_national if ICD10CM in eras else _SYSTEM.is_in(eras)


def _icd_systems(text: str) -> list[str]:
    """The ICD systems that a pattern is written in. `36.1` can only be a procedure."""
    if "." in text and systems.fits(ICD9PROC, text):
        return [ICD9PROC]
    return [system for system in candidates(text).possible if "." not in text or systems.fits(system, text)]


def _equals(text: str) -> pl.Expr:
    is_padded = _SYSTEM.is_in([systems.DRG, systems.CVX]) & (_UPPER.str.strip_chars_start("0") == text.lstrip("0"))
    is_answer = _UPPER.str.starts_with(f"{text}=")  # a question with its coded answer
    return (text == _UPPER) | is_padded | is_answer


def _starts_with(text: str, is_system_named: bool) -> pl.Expr:
    """A prefix where codes are built that way. Elsewhere a number or an abbreviation must be whole."""
    start = _BARE.str.starts_with(systems.bare(text))
    is_name = not re.search(r"\d", text)
    if text.isdigit() or (is_name and len(text) <= _LONGEST_ABBREVIATION):
        # HR finds HR_MAX and DX finds DX001, but HR does not find HRV, nor 509 find 50912.
        ending = r"(\D|$)" if text.isdigit() else r"([^\p{L}\d]|\d\d|$)"
        elsewhere = _UPPER.str.contains(f"^{pl.escape_regex(text)}{ending}")
    else:
        elsewhere = start
    is_word = is_name and len(text) > 1 and not is_system_named
    return (
        pl.when(_SYSTEM.is_in(IDENTIFIERS))
        .then(_equals(text))
        .when(_SYSTEM == NDC)
        .then(_UPPER.str.starts_with(systems.ndc_digits(text)))
        .when(_SYSTEM.is_in(_BY_PREFIX))
        .then(_equals(text) if is_word else start)
        .otherwise(elsewhere)
    )


def _wildcards(text: str) -> pl.Expr:
    """`*` is any run of characters, and `?` any one."""
    parts = re.split(r"([*?])", text.replace(".", "").replace(" ", ""))
    pattern = "".join({"*": ".*", "?": "."}.get(part) or pl.escape_regex(part) for part in parts)
    return _BARE.str.contains(f"^{pattern}")


def _single(text: str, is_system_named: bool) -> pl.Expr:
    stem = re.split(r"[*?]", text)[0].rstrip(".")
    match = _wildcards(text) if "*" in text or "?" in text else _starts_with(text, is_system_named)
    icd = [] if is_system_named else _icd_systems(stem)
    if not icd:
        return match
    # A diagnosis must not catch a procedure or drug that happens to start the same way, nor DRG 250 be diabetes.
    is_short_number = _SYSTEM.is_in([systems.DRG, systems.CVX]) & (_SYSTEM == ICD9CM).any()
    is_unplaced = (_SYSTEM == systems.OTHER) & ~_SYSTEM.is_in(icd).any()
    return match & (_is_diagnosis_of(icd) | is_unplaced | (_equals(stem) & ~is_short_number))


def range_ends(text: str) -> tuple[str, str] | None:
    found = _RANGE.fullmatch(text)
    if not found:
        return None
    low, high = found.groups()
    if re.fullmatch(r"[A-Z]\d\d", low) and re.fullmatch(r"\d\d", high):
        high = low[0] + high  # E10-14
    # Parts of unequal length are an NDC or a LOINC code.
    is_one_code = low.isdigit() and high.isdigit() and len(low) != len(high) and len(low) > 3
    return None if is_one_code else (low, high)


def _range(low: str, high: str, is_system_named: bool) -> pl.Expr:
    """Both ends are included, the upper with everything beneath it."""
    first, last = systems.bare(low), systems.bare(high)
    if first.isdigit() and last.isdigit() and "." not in low + high and len(first) < len(last) <= 3:
        first = first.zfill(len(last))
    if first[: len(last)] > last:
        raise InputError(f"The range {low}-{high} runs backwards. Put the lower code first.")
    within = (first <= _BARE) & (_BARE.str.head(len(last)) <= last)
    same_length = _BARE.str.len_chars() == len(last)
    if first.isdigit():
        within &= _SYSTEM.is_in(_BY_PREFIX) | same_length
    if is_system_named:
        return within
    shaped = [system for system in DIAGNOSES if systems.fits(system, first) and systems.fits(system, high)]
    # 99201-99215 has ICD-9's shape, but no such diagnosis starts it.
    icd = shaped if "." in low + high or len(first) <= 4 else [s for s in shaped if s in candidates(low).listed]
    if icd:
        is_procedure = (_SYSTEM == systems.HCPCS) & same_length & pl.lit("." not in low + high)
        return within & (_is_diagnosis_of(icd) | is_procedure)
    if "." in low and systems.fits(ICD9PROC, low):
        return within & (_SYSTEM == ICD9PROC)
    return within & ~_SYSTEM.is_in(DIAGNOSES)


def _in_wildcards(text: str) -> str:
    """Papers write 250.x1 and I50.x, and SQL writes I50%."""
    text = text.strip().replace("%", "*")
    if re.fullmatch(r"[VEve]?\d{3}\.?[\dxX]{1,2}|[Vv]\d\d\.[\dx]{1,2}", text) and not text[-1].isalpha():
        text = re.sub("[xX]", "?", text)
    text = re.sub(r"(?<=[\d.])x+$|(?<=^\w\d\d)\.?X+$|(?<=^\d{3}\.\d)X$", "*", text)
    return text.upper()


def _matches(codes: pl.DataFrame, pattern: str) -> pl.Series:
    name, _, spelled = pattern.replace("|", ":").rpartition(":")
    text = _in_wildcards(spelled)
    in_system = systems.system_name(name) == _SYSTEM if name else pl.lit(True)
    is_whole_code = (pattern.strip().upper() == _UPPER) & bool(name)  # a code may have a colon in it
    found = codes.select(is_whole_code | (in_system & _single(text or "*", bool(name)))).to_series()
    ends = range_ends(spelled.strip().upper())
    if ends and not found.any():
        found = codes.select(in_system & _range(*ends, bool(name))).to_series()
    return found


def _any_match(codes: pl.DataFrame, patterns: Sequence[str]) -> pl.Series:
    upper = pl.col("code").cast(pl.String).str.to_uppercase()
    spelled = codes.select(_SYSTEM.cast(pl.String), upper=upper, bare=upper.str.replace_all(r"[.\s]", ""))
    found = pl.repeat(False, len(codes), eager=True)
    for pattern in patterns:
        found |= _matches(spelled, pattern).fill_null(False)
    return found


def matching(codes: pl.DataFrame, patterns: Sequence[str], terminology: Terminology | None = None) -> pl.Series:
    """Which codes a pattern names, itself or through an ancestor. Case and dots do not count."""
    found = _any_match(codes, patterns)
    if terminology is None or terminology.given_ancestors.is_empty():
        return found
    # The block E08-E13 starts with E08 but is not beneath it, and a user's group CARDIAC is no cancer in C00-D49.
    is_icd = _SYSTEM.is_in(HIERARCHICAL)
    is_block = is_icd & pl.col("code").str.contains(r"\d.?-")
    is_group = is_icd & ~pl.col("code").str.contains(r"^[0-9A-Z]\d[0-9A-Z.]{0,6}$|^\d[0-9A-Z]{2,6}$")
    nodes = terminology.given_ancestors.filter(~is_block)
    compared = nodes.with_columns(code_system=pl.when(is_group).then(pl.lit("GROUP")).otherwise(_SYSTEM))
    named = nodes.filter(_any_match(compared, patterns))
    return found | terminology.beneath(named, codes) if len(named) else found


def missed_era(codes: pl.DataFrame, patterns: Sequence[str], terminology: Terminology | None = None) -> list[str]:
    """Where a list finds diagnoses of one ICD era at most, the other era's codes for the same conditions.

    A list is never widened to them, since the mappings are too rough to define an outcome.
    """
    found = matching(codes, patterns, terminology)
    eras_found = set(codes.filter(found)["code_system"])
    earlier, later = (codes.select(KEY).filter(code_system=era).unique().sort("code") for era in DIAGNOSES)
    read_as = pl.DataFrame([equivalent(*code) for code in earlier.iter_rows()], schema=earlier.schema, orient="row")
    missed = []
    if ICD9CM not in eras_found:
        missed += earlier.filter(_any_match(read_as, patterns))["code"].to_list()
    if ICD10CM not in eras_found:
        meant = read_as.filter(_any_match(earlier, patterns))["code"].unique()
        missed += later.filter(_any_match(later, meant.to_list()))["code"].to_list()
    return missed
