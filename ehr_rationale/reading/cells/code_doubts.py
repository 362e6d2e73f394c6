"""Doubts about a file whose diagnoses may not be what they were read as."""

from collections.abc import Sequence

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.cells.code_placing import Spelling
from ehr_rationale.vocab.candidates import candidates
from ehr_rationale.vocab.systems import DIAGNOSES, ICD9CM, ICD10CM, LOINC, OTHER, Code, fits
from ehr_rationale.vocab.titles import is_listed

UNKNOWN_SHARE = 0.05  # clean files have about 1%
_PROOF_OF_LOST_ZEROS = 3  # distinct codes


def _entries(spellings: Sequence[Spelling]) -> int:
    return sum(spelling.rows for spelling in spellings)


def _commonest(spellings: Sequence[Spelling]) -> str:
    return max(spellings, key=lambda spelling: spelling.rows).text


def _is_name(text: str) -> bool:
    """Such as a lab's name or LOINC code, which nobody takes for an ICD code."""
    return fits(LOINC, text) or text[:3].isalpha() or not any(map(str.isdigit, text))


def _lacks_zeros(text: str) -> bool:
    return text.isdigit() and any(candidates(zeros + text).listed for zeros in ("0", "00"))


def warn_of_doubts(spellings: Sequence[Spelling], codes: Sequence[Code], where: str, is_insisted: bool) -> None:
    diagnoses, unknown, shortened, moved = [], [], [], []
    has_icd9 = any(system == ICD9CM for system, _ in codes)
    for spelling, (system, code) in zip(spellings, codes, strict=True):
        if system not in (*DIAGNOSES, OTHER) or spelling.stated == OTHER or _is_name(spelling.text):
            continue
        diagnoses.append(spelling)
        if spelling.stated in DIAGNOSES and spelling.stated != system:
            moved.append(spelling)
        if not is_listed(system, code):
            unknown.append(spelling)
            if has_icd9 and system != ICD10CM and _lacks_zeros(spelling.text):
                shortened.append(spelling)
    if moved:
        log.warning(
            "%s: entries such as %s (%s in all) can only be of the other ICD edition than the one stated, and are "
            "read so. Check the version column or --code-system.", where, _commonest(moved), f"{_entries(moved):,}",
        )  # fmt: skip
    if shortened:
        doubt = (
            f"{where}: entries such as {_commonest(shortened)} ({_entries(shortened):,} in all) are not ICD-9-CM but "
            "would be with a leading zero. If the zeros were lost, other codes have turned into different valid ones; "
            "export the column again as text."
        )
        has_zeros = any(spelling.text.startswith("0") for spelling in diagnoses)
        if len({spelling.text for spelling in shortened}) >= _PROOF_OF_LOST_ZEROS and not has_zeros and not is_insisted:
            raise InputError(f"{doubt} To read them as they are, give --code-system ICD9CM.")
        log.warning("%s", doubt)
    if _entries(unknown) > UNKNOWN_SHARE * _entries(diagnoses):
        log.warning(
            "%s: %.0f%% of the codes, such as %s, are not read as known ICD codes. They are kept; if they belong to "
            "another system, name it with --code-system.",
            where, 100 * _entries(unknown) / _entries(diagnoses), _commonest(unknown),
        )  # fmt: skip
