"""Names of code systems, and the one spelling of a code within each."""

import re
from functools import cache

ICD9CM, ICD10CM, ICD9PROC, ICD10PCS = "ICD9CM", "ICD10CM", "ICD9PROC", "ICD10PCS"
HCPCS, NDC, ATC, READ, DRG, CVX = "HCPCS", "NDC", "ATC", "READ", "DRG", "CVX"
SNOMED, LOINC, RXNORM, OMOP = "SNOMED", "LOINC", "RXNORM", "OMOP"
# For codes whose system nothing names: all that is known is the kind of column they came from.
OTHER, SOME_DRUG, SOME_PROCEDURE, LAB = "OTHER", "DRUG", "PROCEDURE", "LAB"
# The system of a fact that comes from a patient column, and not from a claim.
COVARIATE = "COVARIATE"
# The system whose values add up over a history, where a measurement has a last and a highest.
SUMMED = "COST"
KEY = ["code_system", "code"]
Code = tuple[str, str]

DIAGNOSES = (ICD9CM, ICD10CM)
HIERARCHICAL = (*DIAGNOSES, ICD9PROC, ICD10PCS)
# Serial numbers: two that start alike have nothing in common.
IDENTIFIERS = (SNOMED, LOINC, RXNORM, OMOP, DRG, CVX)

_SHAPES = {
    ICD9CM: re.compile(r"\d{3,5}|V\d{2,4}|E\d{3,4}"),
    ICD10CM: re.compile(r"[A-Z]\d[0-9A-Z]{1,5}|QA\d[0-9A-Z]{0,4}"),
    ICD9PROC: re.compile(r"\d{2,4}"),
    ICD10PCS: re.compile(r"[0-9A-HJ-NP-Z]{7}"),
    HCPCS: re.compile(r"[A-Z]\d{4}|\d{4}[0-9A-Z]"),
    NDC: re.compile(r"\d{9,12}|\d{4,6}-[\d*]{3,4}(-[\d*]{1,2})?"),
    ATC: re.compile(r"[A-Z]\d\d([A-Z]{1,2}|[A-Z]{2}\d\d)?"),
    LOINC: re.compile(r"\d{1,6}-\d"),
    SNOMED: re.compile(r"\d{6,18}"),
    **dict.fromkeys([RXNORM, OMOP], re.compile(r"\d{3,10}")),
    **dict.fromkeys([DRG, CVX], re.compile(r"\d{1,3}")),
}
_WIDTHS = {DRG: 3, CVX: 2}
_HL7 = "2.16.840.1.113883."
# Everyday names, OMOP's vocabulary ids, HL7's and PCORnet's abbreviations, and the ends of FHIR's URIs and OIDs.
_ALIASES = {
    ICD9CM: f"9 09 9CM I9 I9C I9CDX {_HL7}6.103 {_HL7}6.2 {_HL7}6.42",
    ICD10CM: f"0 10 10CM I10 I10C {_HL7}6.90 {_HL7}6.3",  # Medicare's version columns write ICD-10 as 0
    ICD9PROC: f"I9CP ICD9SG MEDICARE/CODING/ICD9 {_HL7}6.104",
    ICD10PCS: f"I10P 10PCS MEDICARE/CODING/ICD10 {_HL7}6.4",
    HCPCS: f"CPT CPT4 C4 CH CPTHCPCS HCPCSCPT HCPCSRELEASECODESETS HCPCSLEVELII {_HL7}6.12 {_HL7}6.14 {_HL7}6.285",
    NDC: f"NDC11 NDC10 ND {_HL7}6.69",
    ATC: f"WHOATC {_HL7}6.73",
    READ: "READ2 READV2 READCODE",
    DRG: "MSDRG MSDRGCLASSIFICATIONSANDSOFTWARE",
    CVX: f"{_HL7}12.292",
    SNOMED: f"SNOMEDCT SNOMEDCTUS SCT SM {_HL7}6.96",
    LOINC: f"LN LNC LC LOINC.ORG {_HL7}6.1",
    RXNORM: f"RXCUI RXN {_HL7}6.88",
    OMOP: "OMOPCONCEPT CONCEPTID",
}
_NAMES = {alias: system for system, aliases in _ALIASES.items() for alias in [system, *aliases.split()]}
_ICD_WORDS = r"MIMIC|DIAGNOS[IE]S|DIAG|DX|CODES?|CM|WHO|PROCEDURES?|PROC|PCS|/"
_ICD = re.compile(rf"(?:{_ICD_WORDS})*ICD/*0?(9|10)(?:{_ICD_WORDS})*")


@cache
def _known_system(spelling: str) -> str | None:
    name = re.sub(r"^URN:OID:|\|.*|\.0+$|[\s_\-]", "", spelling.strip().upper())
    names = [name]
    if "://" in name:
        path = re.sub(r"/\d{6,}(/VERSION.*)?$", "", name).strip("/").split("/")  # less a SNOMED edition
        names = ["/".join(path[start:]) for start in range(2, len(path))]
    for name in names:
        if name in _NAMES:
            return _NAMES[name]
        if icd := _ICD.fullmatch(name):
            diagnoses, procedures = (ICD9CM, ICD9PROC) if icd[1] == "9" else (ICD10CM, ICD10PCS)
            return procedures if re.search("PROC|PCS", name) else diagnoses
    return None


def is_known_system(spelling: str) -> bool:
    return _known_system(spelling) is not None


def system_name(spelling: str) -> str:
    """`icd-10-cm`, `10` and `http://hl7.org/fhir/sid/icd-10-cm` are one system. An unknown name is only upper-cased."""
    return _known_system(spelling) or spelling.strip().upper()


def question_of(code: str) -> str | None:
    """A result in words is its test's code with the answer, as in `5196-1=Positive`."""
    found = re.fullmatch(r"([^=]*[^<>=])=.+", code)
    return found and found[1]


def bare(spelling: str) -> str:
    """Upper case, without the dot, the dashes that pad fixed-width files, and WHO's dagger and asterisk."""
    return "".join(spelling.upper().replace(".", "").split()).rstrip("-†*+!")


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
    if system not in _SHAPES or not _SHAPES[system].fullmatch(code):
        return False
    head, dot, _ = spelling.strip().partition(".")
    return not dot or (system in (*DIAGNOSES, ICD9PROC) and len(head) == category_length(system, code))


def without_fraction(code: str) -> str:
    """38341003.0 is what a column of floats makes of 38341003."""
    return re.sub(r"^(\d+)\.0+$", r"\1", code)


def ndc_digits(code: str) -> str:
    """The 11 digits of claims. Labels drop one zero, and only their hyphens show from which of the three parts."""
    parts = re.split(r"[-\s]", without_fraction(code).replace("*", "0"))
    if not "".join(parts).isdigit() or len(parts) > 3:
        return code
    if len(parts) == 1:
        return parts[0].removeprefix("0") if len(parts[0]) == 12 else parts[0]
    return "".join(str(int(part or 0)).zfill(width) for part, width in zip(parts, (5, 4, 2), strict=False))


def _icd(system: str, code: str) -> str:
    if re.fullmatch(r"\d{1,2}\.\d{1,2}", code) and system in (ICD9CM, ICD9PROC):
        # The dot shows where leading zeros were: 38.9 can only be 038.9.
        head, _, tail = code.partition(".")
        code = f"{head.zfill(category_length(system, code))}.{tail}"
    letters = bare(code)
    if system == ICD10CM and not letters[3:].strip("X"):
        letters = letters[:3]  # English hospital statistics pad I10 to I10X
    return dotted(system, letters) if _SHAPES[system].fullmatch(letters) else code.upper()


def canonical(system: str, spelling: str) -> str:
    """ICD codes come out dotted and upper case, and NDCs as 11 digits. Codes of unknown systems are only trimmed."""
    code = spelling.strip()
    if system in HIERARCHICAL:
        return _icd(system, code)
    if system == NDC:
        return ndc_digits(code)
    if system == HCPCS:
        return without_fraction(code).upper()
    if system in IDENTIFIERS:
        code = without_fraction(code)
        return code.zfill(_WIDTHS.get(system, 0)) if code.isdigit() else code
    return code
