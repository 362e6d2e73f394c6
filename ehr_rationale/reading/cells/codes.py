"""From the cells of a file's code columns to systems and canonical codes. Runs on distinct spellings."""

import re
from collections import defaultdict
from typing import NamedTuple

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.cells import code_cells
from ehr_rationale.reading.cells.code_cells import looks_like_code
from ehr_rationale.reading.cells.code_doubts import warn_of_doubts
from ehr_rationale.reading.cells.code_placing import ICD10_START, Placer, Spelling
from ehr_rationale.vocab import systems
from ehr_rationale.vocab.candidates import candidates, diagnosis_code
from ehr_rationale.vocab.systems import DIAGNOSES, HCPCS, ICD9CM, ICD9PROC, ICD10CM, ICD10PCS, LOINC, NDC, Code

__all__ = ["ICD10_START", "Spelling", "identify_cells", "looks_like_code"]

DIAGNOSIS, PROCEDURE, DRUG = "diagnosis", "procedure", "drug"
_AS_PROCEDURE = {ICD9CM: ICD9PROC, ICD10CM: ICD10PCS}
_UNSTATED = ("NI", "UN", "UNKNOWN")
_PREFIXED = re.compile(r"([A-Za-z][\w -]+|\w+:\S+(?=\|))(?::|\||//?)\s*([^\s/]\S*)")
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+")
_HCPCS_STARTS = tuple("0123456789ABCDEGHJKLMPQRSTUV")


class _Entry(NamedTuple):
    """One code of one cell. Its spelling's `stated` is a system's one name, or None."""

    cell: int
    spelling: Spelling
    is_alias: bool


def _stated(spelling: Spelling, given: str | None) -> str | None:
    if spelling.stated and spelling.stated.upper() not in _UNSTATED:
        return systems.system_name(spelling.stated)
    is_for_diagnoses = spelling.kind in (PROCEDURE, DRUG) or (spelling.kind != DIAGNOSIS and given in DIAGNOSES)
    return None if is_for_diagnoses else given


def _other_era(texts: list[str], wanted: str | None) -> dict[str, str]:
    """eICU gives each diagnosis in both systems in one cell. Where one system is named, the other's are aliases."""
    eras = {text: candidates(text).listed for text in texts}
    if wanted not in DIAGNOSES or not any(wanted in listed for listed in eras.values()):
        return {}
    return {text: listed[0] for text, listed in eras.items() if listed and wanted not in listed}


def _entries(spellings: list[Spelling], where: str, given: str | None) -> list[_Entry]:
    entries = []
    for cell, spelling in enumerate(spellings):
        if _ROUNDED.fullmatch(spelling.text):
            raise InputError(
                f"{where} has codes like {spelling.text}: a spreadsheet has rounded them, so different codes may now "
                "be one. Export the column again as text."
            )
        stated, written = _stated(spelling, given), spelling.text
        prefixed = _PREFIXED.fullmatch(written)
        is_open = stated is None or systems.is_known_system(
            stated
        )  # in the user's own system a colon is part of a code
        if prefixed and is_open and systems.is_known_system(prefixed[1]) and not candidates(prefixed[1]).listed:
            stated, written = systems.system_name(prefixed[1]), prefixed[2]
        texts = [text for text in code_cells.codes_in(written, stated) if not code_cells.is_punctuation(text)]
        is_list = len(texts) > 1 and spelling.kind == DIAGNOSIS
        aliases = _other_era(texts, given if given in DIAGNOSES else stated) if is_list else {}
        for text in texts:
            entries.append(
                _Entry(cell, spelling._replace(text=text, stated=aliases.get(text, stated)), text in aliases)
            )
    return entries


def _repaired(entries: list[_Entry], where: str) -> list[_Entry]:
    """Undoes what storing codes as numbers did to them, where the other codes of the column show it."""
    columns: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for _, spelling, _ in entries:
        columns[spelling.kind, spelling.stated].add(spelling.text)
    repairs = {}
    for (kind, stated), texts in columns.items():
        repair = {}
        may_be_icd9 = kind == DIAGNOSIS and stated in (None, ICD9CM)
        if code_cells.were_floats(texts):
            repair = {text: systems.without_fraction(text) for text in texts}
            if may_be_icd9 and 2 * sum(ICD9CM in candidates(text).listed for text in repair.values()) > len(texts):
                log.warning(
                    "%s has codes that were once numbers, such as %s. Any leading zeros are lost, and 0389 is then "
                    "read as 389, another valid code. Export the column again as text.", where, max(texts),
                )  # fmt: skip
        elif may_be_icd9:
            repair = code_cells.with_zeros_restored(texts)
        # No system has four digits or more before a dot.
        repairs[kind, stated] = {text: re.sub(r"^(\d{4,})\.0+$", r"\1", text) for text in texts} | repair
    return [
        _Entry(cell, part._replace(text=repairs[part.kind, part.stated][part.text]), is_alias)
        for cell, part, is_alias in entries
    ]


def _procedure_system(text: str, stated: str | None) -> str:
    if stated:
        return _AS_PROCEDURE.get(stated, stated)
    if systems.fits(HCPCS, text) and text.upper().startswith(_HCPCS_STARTS):
        return HCPCS
    # OMOP files screening and aftercare diagnoses, such as Z12.31, under procedures.
    shaped = [system for system in (ICD10PCS, ICD9PROC) if systems.fits(system, text)]
    diagnoses = candidates(text).listed
    return next(iter([*shaped, *diagnoses]), HCPCS if systems.fits(HCPCS, text) else systems.SOME_PROCEDURE)


def _by_column(spelling: Spelling) -> str | None:
    """The system, as far as the column's kind and stated system settle it."""
    kind, text, stated, *_ = spelling
    if kind == PROCEDURE:
        return _procedure_system(text, stated)
    if kind == DRUG:
        return stated or (NDC if re.fullmatch(r"[\d-]{9,14}", text) else systems.SOME_DRUG)
    if kind != DIAGNOSIS:
        return stated or (LOINC if systems.fits(LOINC, text) else systems.LAB)
    if stated in DIAGNOSES and stated not in candidates(text).possible:
        # I10 is no ICD-9 code, whatever the column is called.
        return next(iter(candidates(text).listed), stated)
    return stated


def _without_chance_shapes(parts: list[Spelling], settled: list[str | None]) -> list[str | None]:
    """Among procedures that are mostly no billing codes, such as SNOMED's, seven digits are not ICD-10-PCS."""
    numbers = [n for n, part in enumerate(parts) if part.kind == PROCEDURE and not part.stated and part.text.isdigit()]
    if 2 * sum(settled[number] == systems.SOME_PROCEDURE for number in numbers) <= len(numbers):
        return settled
    lookalikes = {number for number in numbers if settled[number] == ICD10PCS}
    return [systems.SOME_PROCEDURE if number in lookalikes else system for number, system in enumerate(settled)]


def _without_fillers(entries: list[_Entry], where: str) -> list[_Entry]:
    """In a system of the user's own, 0 may be a code."""
    kept: list[_Entry] = []
    fillers: list[_Entry] = []
    for entry in entries:
        stated = entry.spelling.stated
        is_public = stated is None or systems.is_known_system(stated)
        (fillers if code_cells.is_filler(entry.spelling.text) and is_public else kept).append(entry)
    if fillers:
        log.warning(
            "%s has entries that stand for no code (%s in all), such as '%s'. They are left out.",
            where, f"{sum(entry.spelling.rows for entry in fillers):,}", fillers[0].spelling.text,
        )  # fmt: skip
    return kept


def _code(system: str, text: str) -> Code:
    return system, diagnosis_code(system, text) if system in DIAGNOSES else systems.canonical(system, text)


def identify_cells(
    spellings: list[Spelling], where: str, given: str | None, expected: str | None
) -> list[list[tuple[str, str, bool]]]:
    """Each spelling's systems and codes, and whether each is only an alias: none for a filler, and several for a list.

    `given` is --code-system, and `expected` the one ICD system that a trained model knows.
    """
    entries = _entries(spellings, where, systems.system_name(given) if given else None)
    entries = _repaired(_without_fillers(entries, where), where)
    parts = [entry.spelling for entry in entries]
    settled = _without_chance_shapes(parts, [_by_column(part) for part in parts])
    place = Placer([part for part, system in zip(parts, settled, strict=True) if system is None], where, expected)
    codes = [_code(system or place(part), part.text) for part, system in zip(parts, settled, strict=True)]
    completed = code_cells.completed_ndcs({code for system, code in codes if system == NDC})
    codes = [(system, completed.get(code, code) if system == NDC else code) for system, code in codes]
    warn_of_doubts(parts, codes, where, is_insisted=bool(given))
    cells: list[list[tuple[str, str, bool]]] = [[] for _ in spellings]
    for entry, code in zip(entries, codes, strict=True):
        if (*code, entry.is_alias) not in cells[entry.cell]:
            cells[entry.cell].append((*code, entry.is_alias))
    return cells
