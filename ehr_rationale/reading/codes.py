"""Which system each code belongs to, and its canonical spelling. Runs on distinct spellings.

A diagnosis is placed by its version column or --code-system; then by the file's unambiguous codes, when
nearly all are of one system; then by what the code can be; then by its date.
"""

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.columns import DRUG, PROCEDURE
from ehr_rationale.vocab import systems
from ehr_rationale.vocab.systems import DIAGNOSES, HCPCS, ICD9CM, ICD9PROC, ICD10CM, ICD10PCS, NDC, OTHER
from ehr_rationale.vocab.titles import category, is_listed

ICD10_START = dt.date(2015, 10, 1)
NEARLY_ALL = 0.98
UNKNOWN_SHARE = 0.05  # clean files have about 1%
_AS_PROCEDURE = {ICD9CM: ICD9PROC, ICD10CM: ICD10PCS}


class Spelling(NamedTuple):
    kind: str
    text: str
    stated: str | None  # the system that the file gives for it
    is_late: bool | None  # dated on or after ICD10_START
    rows: int


class _Options(NamedTuple):
    listed: list[str]  # systems that have this very code
    possible: list[str]  # systems that have its shape and its category


def _options(text: str) -> _Options:
    codes = {system: systems.canonical(system, text) for system in DIAGNOSES}
    shaped = [system for system, code in codes.items() if systems.fits(system, text if text[0] > "9" else code)]
    possible = [system for system in shaped if is_listed(system, category(system, codes[system]))]
    return _Options([system for system in possible if is_listed(system, codes[system])], possible)


def _by_kind(spelling: Spelling, stated: str | None) -> str | None:
    if spelling.kind == DRUG:
        return stated or (NDC if re.fullmatch(r"[\d-]{9,13}", spelling.text) else "DRUG")
    if spelling.kind != PROCEDURE:
        return stated
    shaped = (system for system in (HCPCS, ICD10PCS, ICD9PROC) if systems.fits(system, spelling.text))
    return _AS_PROCEDURE.get(stated or "", stated) or next(shaped, "PROCEDURE")


class _Placer:
    """Places the diagnoses whose system is not stated."""

    def __init__(self, spellings: list[Spelling], where: str, expected: str | None) -> None:
        self._where, self._expected = where, expected
        self._options = {text: _options(text) for text in {spelling.text for spelling in spellings}}
        telling = [spelling for spelling in spellings if len(self._options[spelling.text].listed) == 1]
        votes: Counter[str] = Counter()
        for spelling in telling:
            votes[self._options[spelling.text].listed[0]] += spelling.rows
        self._usual = next((system for system, rows in votes.items() if rows >= NEARLY_ALL * votes.total()), None)
        self._eras = {spelling.is_late for spelling in telling}

    def __call__(self, spelling: Spelling) -> str:
        listed, possible = self._options[spelling.text]
        # Codes from 2019 say nothing about those from 2014.
        usual = self._usual if spelling.is_late in self._eras or spelling.is_late is None else None
        if usual and usual in possible:
            return usual
        candidates = listed or ([] if usual else possible)
        if len(candidates) < 2:
            return candidates[0] if candidates else OTHER
        if self._expected:
            return self._expected
        if spelling.is_late is None:
            raise InputError(
                f"{self._where} has the code {spelling.text}, which is one thing in ICD-9-CM and another in "
                "ICD-10-CM, and nothing in the file says which. Give --code-system, or add a code_system column."
            )
        return ICD10CM if spelling.is_late else ICD9CM


def identify(spellings: list[Spelling], where: str, given: str | None, expected: str | None) -> list[tuple[str, str]]:
    """The system and canonical code of each spelling. `expected` is the one ICD system a trained model knows."""
    stated = []
    for spelling in spellings:
        name = spelling.stated or (given if spelling.kind not in (PROCEDURE, DRUG) else None)
        stated.append(_by_kind(spelling, systems.system_name(name) if name else None))
    place = _Placer([s for s, system in zip(spellings, stated, strict=True) if system is None], where, expected)
    placed = [system or place(spelling) for spelling, system in zip(spellings, stated, strict=True)]
    codes = [(system, systems.canonical(system, s.text)) for s, system in zip(spellings, placed, strict=True)]
    _warn_of_unknown(spellings, codes, where)
    return codes


def _warn_of_unknown(spellings: list[Spelling], codes: list[tuple[str, str]], where: str) -> None:
    pairs = zip(spellings, codes, strict=True)
    diagnoses = [(s, system, code) for s, (system, code) in pairs if system in (*DIAGNOSES, OTHER)]
    unknown = [(s, system) for s, system, code in diagnoses if not is_listed(system, code)]
    has_icd9 = any(system == ICD9CM for _, system, _ in diagnoses)
    shortened = [
        spelling
        for spelling, system in unknown
        if has_icd9 and system != ICD10CM and spelling.text.isdigit()
        and any(is_listed(ICD9CM, systems.canonical(ICD9CM, zeros + spelling.text)) for zeros in ("0", "00"))
    ]  # fmt: skip
    if shortened:
        log.warning(
            "%s: %s codes (%s entries, such as %s) are not ICD-9-CM but would be with a leading zero. If the zeros "
            "were lost, other codes have turned into different valid ones; export the column again as text.",
            where, len({s.text for s in shortened}), sum(s.rows for s in shortened), shortened[0].text,
        )  # fmt: skip
    share = sum(s.rows for s, _ in unknown) / max(1, sum(s.rows for s, _, _ in diagnoses))
    if share > UNKNOWN_SHARE:
        log.warning(
            "%s: %.0f%% of the codes, such as %s, are not in the ICD tables. They are kept; if they belong to "
            "another system, name it with --code-system.",
            where, 100 * share, max(unknown, key=lambda pair: pair[0].rows)[0].text,
        )  # fmt: skip
    crowded = [s.text for s, _ in unknown if _holds_several(s.text)]
    if crowded:
        raise InputError(f"{where} has several codes in one cell ('{crowded[0]}'). Give each its own row or column.")


def _holds_several(text: str) -> bool:
    parts = re.split(r"\s*[;,|]\s*|\s+", text)
    return len(parts) > 1 and all(len(part) > 2 and _options(part).listed for part in parts)


def matching(codes: pl.DataFrame, patterns: Sequence[str]) -> pl.Series:
    """Which codes start with one of the patterns, dots and case aside. `ICD9CM:250` holds for one system only."""
    matches = [pl.repeat(False, pl.len())]
    for pattern in patterns:
        name, _, text = pattern.rstrip("*%").rpartition(":")
        text = re.sub(r"(?<=[\d.])x+$", "", text.strip())
        match = (
            pl.col("code").str.replace_all(".", "", literal=True).str.to_uppercase().str.starts_with(systems.bare(text))
        )
        # A diagnosis pattern must not catch a procedure or drug that happens to start the same way.
        icd = (
            [system for system in _options(text).possible if "." not in text or systems.fits(system, text)]
            if text
            else []
        )
        if name:
            match &= pl.col("code_system") == systems.system_name(name)
        elif icd:
            match &= pl.col("code_system").is_in(icd) | (pl.col("code").str.to_uppercase() == text.upper())
        matches.append(match)
    return codes.select(pl.any_horizontal(matches)).to_series()
