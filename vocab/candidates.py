"""Which ICD diagnosis systems a spelling could belong to, by the tables that ship."""

import re
from functools import lru_cache
from typing import NamedTuple

from ehr_rationale.vocab.systems import DIAGNOSES, ICD9CM, bare, canonical, fits
from ehr_rationale.vocab.titles import category, is_listed

# Fixed-width files pad with X, WHO's dagger and asterisk are typed as D and A, and a float adds a zero.
_PADDING = re.compile(r"\.?X+$|(?<=\d[\d.]\d)[AD]$|\.?X[AD]$|(?<=^\d{3})\.0+$")
_LOST_ZEROS = re.compile(r"\d{1,2}\.\d{1,2}")


class Candidates(NamedTuple):
    listed: tuple[str, ...]  # systems that have this very code
    possible: tuple[str, ...]  # systems that have its shape and its category


def diagnosis_code(system: str, spelling: str) -> str:
    """The canonical code. Padding is taken off only where that turns an unknown code into a known one."""
    code = canonical(system, spelling)
    if is_listed(system, code):
        return code
    is_short = len(bare(code)) <= 5  # in a longer code, A and D tell the first encounter from a later one
    unpadded = canonical(system, _PADDING.sub("", spelling.strip().upper())) if is_short else code
    return unpadded if is_listed(system, unpadded) else code


def _has_shape(system: str, spelling: str) -> bool:
    if system == ICD9CM and _LOST_ZEROS.fullmatch(spelling):
        return True
    return fits(system, spelling.rstrip("Xx") if system == ICD9CM else spelling)


@lru_cache(maxsize=1 << 17)
def candidates(spelling: str) -> Candidates:
    if not bare(spelling):
        return Candidates((), ())
    codes = {system: diagnosis_code(system, spelling) for system in DIAGNOSES if _has_shape(system, spelling)}
    possible = tuple(system for system, code in codes.items() if is_listed(system, category(system, code)))
    return Candidates(tuple(system for system in possible if is_listed(system, codes[system])), possible)
