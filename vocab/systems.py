"""Names of code systems, and the one spelling of a code within each."""

import re

ICD9CM, ICD10CM, ICD9PROC, ICD10PCS, HCPCS, NDC, OTHER = (
    "ICD9CM", "ICD10CM", "ICD9PROC", "ICD10PCS", "HCPCS", "NDC", "OTHER",
)  # fmt: skip
KEY = ["code_system", "code"]
Code = tuple[str, str]
# The system of a fact that comes from a patient column, and not from a claim.
COVARIATE = "COVARIATE"

DIAGNOSES = (ICD9CM, ICD10CM)
HIERARCHICAL = (*DIAGNOSES, ICD9PROC, ICD10PCS)

_SHAPES = {
    ICD9CM: re.compile(r"\d{3,5}|V\d{2,4}|E\d{3,4}"),
    ICD10CM: re.compile(r"[A-Z]\d[0-9A-Z]{1,5}|QA\d[0-9A-Z]{0,4}"),
    ICD9PROC: re.compile(r"\d{2,4}"),
    ICD10PCS: re.compile(r"[0-9A-HJ-NP-Z]{7}"),
    HCPCS: re.compile(r"[A-Z]\d{4}|\d{4}[0-9A-Z]"),
}
_NAMES = {
    **dict.fromkeys(["9", "09", "ICD9", "ICD09", "ICD9CM", "ICD9DX", "9CM"], ICD9CM),
    # Medicare's version columns write ICD-10 as 0.
    **dict.fromkeys(["0", "10", "ICD10", "ICD10CM", "ICD10DX", "10CM"], ICD10CM),
    **dict.fromkeys(["ICD9PROC", "ICD9PCS", "ICD9SG"], ICD9PROC),
    **dict.fromkeys(["HCPCS", "CPT", "CPT4"], HCPCS),
    ICD10PCS: ICD10PCS,
    NDC: NDC,
}


def system_name(spelling: str) -> str:
    """`icd-10-cm`, `10` and `ICD10` are one system. Any other name is kept, in upper case."""
    name = spelling.strip().upper()
    return _NAMES.get(re.sub(r"\.0+$|[\s_\-]", "", name), name)


def bare(spelling: str) -> str:
    """Upper case, without the dot and the dashes that pad fixed-width files."""
    return re.sub(r"[.\s]|-+$", "", spelling.strip().upper())


def category_length(system: str, code: str) -> int:
    if system == ICD9PROC:
        return 2
    return 4 if system == ICD9CM and code.startswith("E") else 3


def dotted(system: str, code: str) -> str:
    cut = category_length(system, code)
    return code if system == ICD10PCS or len(code) <= cut else f"{code[:cut]}.{code[cut:]}"


def fits(system: str, spelling: str) -> bool:
    """Whether the spelling has this system's shape. A dot counts as evidence: E834.2 is not E83.42."""
    code = bare(spelling)
    if not _SHAPES[system].fullmatch(code):
        return False
    head, dot, _ = spelling.strip().partition(".")
    return not dot or (system not in (HCPCS, ICD10PCS) and len(head) == category_length(system, code))


def canonical(system: str, spelling: str) -> str:
    """ICD codes come out dotted and upper case. Codes of systems unknown here are only trimmed."""
    code = spelling.strip()
    if system == HCPCS:
        return code.upper()
    if system not in HIERARCHICAL:
        return code
    if re.fullmatch(r"\d{1,2}\.\d{1,2}", code) and system in (ICD9CM, ICD9PROC):
        # The dot shows where leading zeros were: 38.9 can only be 038.9.
        head, _, tail = code.partition(".")
        code = f"{head.zfill(category_length(system, code))}.{tail}"
    return dotted(system, bare(code)) if _SHAPES[system].fullmatch(bare(code)) else code.upper()
