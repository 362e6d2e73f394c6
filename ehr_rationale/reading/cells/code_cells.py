"""What a cell of a code column holds: no code, one, or a list of them."""

import re
from collections.abc import Collection

from ehr_rationale.vocab import systems
from ehr_rationale.vocab.candidates import candidates
from ehr_rationale.vocab.systems import HCPCS, HIERARCHICAL, ICD9CM, LOINC, NDC, SNOMED

_PUNCTUATION = re.compile(r"[\W_]*")
# Zeros, a field's width of nines, a survey's negative reasons for no answer, and words.
_FILLER = re.compile(
    r"[0.\- ]+|9{5}|9{9,}|999\.99|9{5}-9{4}-99|-\d{1,2}(\.0+)?|X{3,}|Z{3,}|"
    r"UNK|UNKN|UNKNOWN|MISSING|BLANK|INVALID|NO ?DX|NO ?CODE|NOT (AVAILABLE|APPLICABLE|RECORDED|CODED)|"
    r"N\.A\.?|N/A|NULL|NONE|NAN|NIL",
    re.IGNORECASE,
)
_SEPARATORS = re.compile(r"""[\s;,|/+&^~\[\]{}()"']+""")
_PLAIN = re.compile(r"[\w.\-]+")
_DECIMAL_COMMA = re.compile(r"([A-Za-z]?\d{2,3}),(\d{1,2})")
_TITLED = re.compile(r"(\S+?)(?:\s+[-\u2013]\s+|:\s+)[^\W\d]{2}.*")
_SHAPED = (*HIERARCHICAL, HCPCS, NDC, SNOMED, LOINC)


def is_punctuation(text: str) -> bool:
    """Such as `?`, which is no code in any system."""
    return bool(_PUNCTUATION.fullmatch(text))


def is_filler(text: str) -> bool:
    """Such as `00000`, which is no code in any public system, though it may be one in the user's own."""
    return bool(_FILLER.fullmatch(text.strip("()<>[]")))


def looks_like_code(text: str) -> bool:
    """Whether a value is an ICD diagnosis, or has the shape of a LOINC code or a whole NDC."""
    is_ndc = bool(re.fullmatch(r"\d{4,5}-\d{3,4}-\d{1,2}", text)) and len(text) > 11
    return bool(candidates(text).listed) or is_ndc or systems.fits(LOINC, text)


def _is_code(part: str, system: str | None) -> bool:
    if system is not None and system not in HIERARCHICAL:
        return systems.fits(system, part)
    is_shaped = len(part) > 2 and not part.isalpha() and any(systems.fits(shaped, part) for shaped in _SHAPED)
    return is_shaped or bool(candidates(part).possible)


def codes_in(cell: str, system: str | None) -> list[str]:
    """A cell is a list only if most of its parts are codes, so `Diabetes, type 2` and `250 00` stay whole."""
    if _PLAIN.fullmatch(cell):
        return [cell]
    if system is None or system in HIERARCHICAL:
        if number := _DECIMAL_COMMA.fullmatch(cell):
            return [".".join(number.groups())]
        if (titled := _TITLED.fullmatch(cell)) and candidates(titled[1]).listed:
            return [titled[1]]
    parts = [part for part in _SEPARATORS.split(cell) if not is_punctuation(part)]
    if re.search("[;,|]", cell):
        parts = [part for part in parts if not is_filler(part) and part != "NA"]
    is_list = 2 * sum(_is_code(part, system) for part in parts) > len(parts)
    return parts if is_list or not parts else [cell]


def were_floats(texts: Collection[str]) -> bool:
    """Whether a column went through floats. 428.0 is a code as it stands, but not beside 4019.0."""
    numbers = [text for text in texts if re.fullmatch(r"\d+(\.\d+)?", text) and not is_filler(text)]
    all_end_so = all(re.fullmatch(r"\d+\.0+", text) for text in numbers)
    return all_end_so and any(text.index(".") > 3 for text in numbers)


def with_zeros_restored(texts: Collection[str]) -> dict[str, str]:
    """Where ICD-9 codes are written with their dots, 38 can only be 038."""
    has_dots = any(re.fullmatch(r"\d{3}\.\d{1,2}", text) and ICD9CM in candidates(text).listed for text in texts)
    if not has_dots or any(re.fullmatch(r"\d{4,5}", text) for text in texts):
        return {}
    return {text: text.zfill(3) for text in texts if re.fullmatch(r"[1-9]\d?", text)}


def completed_ndcs(codes: Collection[str]) -> dict[str, str]:
    """Without hyphens, a short NDC does not show where its zeros were. Its 11-digit twin in the same file does."""
    whole = {code for code in codes if len(code) == 11}
    completed = {}
    for code in codes:
        if code.isdigit() and len(code) < 11:
            within = [f"{code[:cut]}0{code[cut:]}" for cut in (5, 9)] if len(code) == 10 else []
            twins = whole.intersection([code.zfill(11), *within])
            if len(twins) == 1:
                completed[code] = twins.pop()
    return completed
