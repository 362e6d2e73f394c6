"""The system of a diagnosis that nothing in the file states.

It is placed by the unambiguous codes of its own era, when nearly all are of one system; then by what the code can
be; then by the model that will score it; then by its date.
"""

import datetime as dt
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ehr_rationale.errors import InputError
from ehr_rationale.vocab.candidates import candidates
from ehr_rationale.vocab.systems import ICD9CM, ICD10CM, OTHER, bare

ICD10_START = dt.date(2015, 10, 1)
NEARLY_ALL = 0.98
READ_CODE_SHARE = 0.2  # about half of all Read codes are padded

# WHO's edition has categories that ICD-10-CM lacks, such as I84. Five characters without a dot may be HCPCS.
_WHO_CODE = re.compile(r"[A-Z]\d\d(\.?[\dX]|\.\d\d)?[-†*+!]*", re.IGNORECASE)
_READ_CODE = re.compile(r"(?=.{5}(\d\d)?$)\w{1,4}\.+(\d\d)?")
_FAMILIES = (re.compile(r"\d{1,8}|\d{1,3}\.\d+"), re.compile(r"[A-Za-z]\d[\w.]{1,6}"))


class Spelling(NamedTuple):
    kind: str
    text: str
    stated: str | None  # the system that the file gives for it
    is_late: bool | None  # dated on or after ICD10_START
    rows: int


def _is_read_code(text: str) -> bool:
    """Padded to five characters with dots. G20.. is hypertension, where ICD-10's G20 is Parkinson's disease."""
    return bool(_READ_CODE.fullmatch(text)) and (len(text) == 5 or not candidates(text).listed)


def _could_be_icd(text: str) -> bool:
    if candidates(text).listed:
        return True
    # Any number is near some ICD-9 code, but a retired or newer ICD-10 code shows by its first four characters.
    return not text[0].isdigit() and bool(_WHO_CODE.fullmatch(text) or candidates(bare(text)[:4]).listed)


def _lookalikes(rows: Counter[str]) -> set[str]:
    """Spellings that would pass for ICD one at a time, but are among codes of their own shape that mostly do not."""
    if sum(map(_is_read_code, rows)) > READ_CODE_SHARE * len(rows):
        return {text for text in rows if text.endswith(".") or "." not in text or not candidates(text).listed}
    found = set()
    for shape in _FAMILIES:
        family = Counter({text: count for text, count in rows.items() if shape.fullmatch(text)})
        icd = [text for text in family if _could_be_icd(text)]
        if 2 * len(icd) < len(family) and 2 * sum(family[text] for text in icd) < family.total():
            found |= {text for text in family if "." not in text or not candidates(text).listed}
    return found


class Placer:
    def __init__(self, spellings: Sequence[Spelling], where: str, expected: str | None) -> None:
        self._where, self._expected = where, expected
        rows: Counter[str] = Counter()
        for spelling in spellings:
            rows[spelling.text] += spelling.rows
        self.lookalikes = _lookalikes(rows)
        # Codes from 2019 say nothing about those from 2014.
        votes: dict[bool | None, Counter[str]] = defaultdict(Counter)
        for spelling in spellings:
            listed = candidates(spelling.text).listed
            if len(listed) == 1 and spelling.text not in self.lookalikes:
                for era in {spelling.is_late, None}:
                    votes[era][listed[0]] += spelling.rows
        self._has_icd10 = ICD10CM in votes[None]
        self._usual = {
            era: system
            for era, counted in votes.items()
            for system, count in counted.items()
            if count >= NEARLY_ALL * counted.total()
        }

    def __call__(self, spelling: Spelling) -> str:
        if spelling.text in self.lookalikes:
            return OTHER
        listed, possible = candidates(spelling.text)
        usual = self._usual.get(spelling.is_late)
        if usual and usual in possible:
            return usual
        options = listed or (() if usual else possible)
        if not options:
            is_who_code = _WHO_CODE.fullmatch(spelling.text) and (self._has_icd10 or self._expected == ICD10CM)
            return ICD10CM if is_who_code else OTHER
        if len(options) == 1:
            return options[0]
        if self._expected:
            return self._expected
        if spelling.is_late is None:
            raise InputError(
                f"{self._where} has the code {spelling.text}, which is one thing in ICD-9-CM and another in "
                "ICD-10-CM, and nothing in the file says which. Give --code-system, or add a code_system column."
            )
        return ICD10CM if spelling.is_late else ICD9CM
