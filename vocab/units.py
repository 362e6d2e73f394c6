"""Units of measure: a tidy spelling of each, and which spellings are one unit."""

import math
import re
from functools import cache
from typing import Any

_PARTS = (
    "g mg ug ng pg kg L dL mL uL fL mol mmol umol nmol pmol mEq mOsm U mU uU IU mIU uIU mmHg cmH2O kPa "
    "m m2 cm mm mm3 s min h bpm Cel K °C °F C F"
)
_USUAL_CASE = {part.casefold(): part for part in _PARTS.split()} | {"mcg": "ug", "mcl": "uL", "sec": "s", "hr": "h"}
# Their case is their meaning: 10^9 per litre and grams, molar and millimetres.
_CASE_MATTERS = ("G", "M", "mM", "uM", "nM", "pM")
_SURFACE = "{1.73m2}"  # the one annotation that makes another unit: a rate for a body of standard size
_COUNTED = "(?=/(uL|mm3)$)"
# How laboratories write what UCUM spells otherwise. Applied in order, to a tidy spelling.
_TO_UCUM = {
    r"\{[^}]*\}|\(s\)|\s|\.$": "",
    r"cumm|cmm|mmcu": "mm3",
    r"\b(gm|grams?)\b": "g",
    r"\b(mc|micro)(?=mol|i?u)": "u",
    r"(?i)\[?iu\b\]?|units?\b|(?<=^u)u\b": "U",
    r"^(cells?|beats?|breaths?|insp|copies|b|#)(?=/)": "",
    r"^bpm$": "/min",
    r"^[x\u00d7*]?10(?:[*^e(]|\*\*)?(\d+)\)?/?(?=uL|mm3|L)": r"10*\1/",
    rf"^(K|th|ths|thou|thousand|1000){_COUNTED}": "10*3",
    rf"^(M|m|mil|mill|million){_COUNTED}": "10*6",
    r"^G/L$": "10*9/L",
    r"^([munp]?)M$": r"\1mol/L",
    r"(?i)^(°|deg(rees?)?)?(c|celsius)$": "Cel",
    r"(?i)^\[?(°|deg(rees?)?)?(f|fahrenheit)\]?$": "[degF]",
    r"(?i)mm/?\(?hg\)?": "mm[Hg]",
    r"(?i)cm/?\[?h2[o0]\]?": "cm[H2O]",
    r"Eq\b": "eq",
    r"Osm\b": "osm",
    r"\b(secs|seconds?)\b": "s",
    r"\b(mins|minutes?)\b": "min",
    r"\b(hrs|hours?)\b": "h",
    r"\bdays?\b": "d",
    r"^(percent|pct)$": "%",
    r"\^": "",
}
# UCUM counts an equivalent as a mole, and mmol/mol as mg/g. To a laboratory they differ.
_KINDS = r"eq|osm|mol|U|Cel|degF|g\b|%"


def unit_name(spelling: str) -> str:
    """`MG/DL` and `mg / dl` are `mg/dL`."""
    unit = re.sub("[µμ]", "u", spelling.strip())
    unit = re.sub(r"(?i)mm\s*\[?hg\]?", "mmHg", re.sub(r"\s*/\s*", "/", unit.replace("²", "2").replace("³", "3")))

    def usual(match: re.Match[str]) -> str:
        part = match.group()
        is_shouted = unit.isupper() and unit != "G/L"
        if part in _CASE_MATTERS and not is_shouted:
            return part
        return _USUAL_CASE.get(part.casefold(), part.casefold())

    return re.sub(r"°?[A-Za-z][A-Za-z0-9]*", usual, unit)


@cache
def _ucum(spelling: str) -> str:
    unit, is_indexed = re.subn(r"/\W*1[.,]73.*", "", unit_name(spelling))
    for written, meant in _TO_UCUM.items():
        unit = re.sub(written, meant, unit)
    return unit + _SURFACE * is_indexed


@cache
def _registry() -> Any:
    from ucumvert import PintUcumRegistry  # it takes two seconds, so it waits for two units that may be one

    return PintUcumRegistry()


@cache
def _quantity(ucum: str) -> Any:
    from lark.exceptions import LarkError

    try:
        return _registry().from_ucum(ucum).to_base_units()
    except LarkError:
        return None


def same_unit(one: str, other: str) -> bool:
    """Whether a number means the same in both, as in `K/uL` and `10*9/L`. Nothing is ever converted."""
    first, second = _ucum(one), _ucum(other)
    if first == second:
        return bool(first) or unit_name(one) == unit_name(other)
    kinds = [(re.findall(_KINDS, unit), _SURFACE in unit, "/" in unit) for unit in (first, second)]
    if not first or not second or kinds[0] != kinds[1]:
        return False
    size, other_size = _quantity(first), _quantity(second)
    if size is None or other_size is None:
        return False
    return bool(size.units == other_size.units) and math.isclose(size.magnitude, other_size.magnitude)
