"""Which columns of a plain table hold codes, and of what kind."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, MEASUREMENT, PROCEDURE, CodeColumn
from ehr_rationale.reading.plan.names import DEATH_FILES, phrase, simplified
from ehr_rationale.reading.plan.sample import Sample
from ehr_rationale.reading.sources.tables import Table
from ehr_rationale.schema import MAX_COLUMNS

# Whole names, without case or punctuation. A group is the system that the name states.
_NAMES = (
    (r"(icd9)dgnscd\d+", DIAGNOSIS),
    (r"icd(?:dgns)cd\d+|codes?\d*|conditionsourcevalue|icdcode", DIAGNOSIS),
    (r"(icd9|icd10)(?:cm)?(?:code)?\d*", DIAGNOSIS),
    (r"i10(?:dx|ecause)\d+|pdx", DIAGNOSIS),
    (r"(?:dx|diag|diagnosis|icd)(?:code|cd)?\d*", DIAGNOSIS),
    (r"(icd9)prcdrcd\d+", PROCEDURE),
    (r"icdprcdrcd\d+|proceduresourcevalue|(?:px|proc|procedure)(?:code|cd)?\d*", PROCEDURE),
    (r"(hcpcs|cpt)(?:code|cd)?\d*", PROCEDURE),
    (r"(ndc)(?:11)?(?:code|cd|num|nbr|number)?|prodsrvcid|drugsourcevalue|drug(?:code|cd)?", DRUG),
    (r"(?:lab|test|obs)?(loinc)(?:code|cd|num)?", MEASUREMENT),
    (r"(snomed|sct|ctv3|read(?=2|v2|code)|icpc)(?:ct|2|v2)?(?:concept)?(?:code|cd|id)?|conceptcd", DIAGNOSIS),
    (r"(rxnorm|rxcui|atc|cvx|dmd|bnf)(?:code|cd|cui|id)?|(?:med|medication)(?:code|cd)", DRUG),
    (r"(opcs4|icd10pcs|cpt4)(?:code|cd)?\d*", PROCEDURE),
    (r"(?:lab|test|observation|measurement)(?:code|cd)", MEASUREMENT),
)
# Where a table has no codes, the names of its tests or drugs serve.
_NAMED = {
    MEASUREMENT: "(lab|(lab )?test|vital|assessment|component|analyte|measurement|observation|parameter|variable)"
    "( name)?",
    DRUG: "(drug|med|medication|medicine|generic)( name)?",
}
_CAUSE_OF_DEATH = r"((underlying|principal|immediate|contributing) )?(cause( of)? death|death cause)( code)?( \d+)?"
# A diagnosis of the claim itself. Any other word, as in `admitting_dx` or `outcome_icd`, leaves it to the user.
_CLAIM_DIAGNOSIS = (
    r"(?=.*\b(diagnosis|icd|ecode|e code|cause)\b)"
    r"((diagnosis|icd|cm|code|principal|secondary|first|fst|line|claim|discharge|external|cause|e|ecode|\d+)\b ?)+"
)
_HINTS = (
    (r"\b(ms|apr)?drg\b", DIAGNOSIS, "DRG"),
    (r"\brev(enue)?\b", PROCEDURE, "REVENUE"),
    (r"proc|cpt|hcpcs|opcs|opertn", PROCEDURE, None),
    (r"\b(ndc|drug|rx)\b", DRUG, None),
    (r"\b(loinc|lab)\b", MEASUREMENT, None),
)


@lru_cache(maxsize=MAX_COLUMNS)
def _by_name(column: str) -> CodeColumn | None:
    for pattern, kind in _NAMES:
        if match := re.fullmatch(pattern, simplified(column)):
            return CodeColumn(column, kind, match.group(1) if match.groups() else None)
    return None


def hints_at_codes(column: str) -> bool:
    """Whether a name speaks of procedures, drugs or another kind of code that values alone cannot show."""
    words = phrase(column)
    is_hinted = any(re.search(pattern, words) for pattern, _, _ in _HINTS) or re.search("snomed|rxnorm|atc\\b", words)
    return bool(is_hinted) and not re.search(
        r"date|time|amount|cost|charge|paid|count|value|qty|quantity|lab id", words
    )


def is_named_for_codes(column: str) -> bool:
    return _by_name(column) is not None


def _described(column: str) -> CodeColumn:
    words = phrase(column)
    hinted = (CodeColumn(column, kind, system) for pattern, kind, system in _HINTS if re.search(pattern, words))
    named = (
        CodeColumn(column, kind) for kind, pattern in _NAMED.items() if kind == DRUG and re.fullmatch(pattern, words)
    )
    return _by_name(column) or next(hinted, None) or next(named, CodeColumn(column))


def asked_for(columns: Sequence[str], patterns: Sequence[str]) -> list[str]:
    wanted = [pattern.casefold() for pattern in patterns]
    return [column for column in columns if any(fnmatchcase(column.strip().casefold(), p) for p in wanted)]


def _family(column: str) -> str:
    return simplified(column).rstrip("0123456789")


def _suggested(table: Table, sample: Sample, free: list[str]) -> list[str]:
    """A numbered column is judged with its siblings, since the later ones are often empty in the first rows."""
    named = [column for column in free if _by_name(column)]
    unnamed = set(free) - set(named)
    worded = [column for column in table.names.matching(_CLAIM_DIAGNOSIS) if column in unnamed]
    plausible = [column for column in named if not sample.is_flag(column) and not sample.is_empty(column)]
    plausible += [column for column in worded if sample.holds_codes(column)]
    # Words beside codes are their titles. Alone, they are the user's own codes.
    coded = [column for column in plausible if _described(column).kind != DIAGNOSIS or not sample.is_prose(column)]
    # One or two characters beside ICD codes are a category, such as a diagnosis's type.
    if any(map(sample.holds_codes, coded)):
        coded = [column for column in coded if not sample.is_brief(column)]
    kept = set(coded or plausible or named)
    kept |= {column for column in named if sample.is_empty(column)}
    kept |= {column for column in worded if kept and sample.is_empty(column)}
    families = {_family(column) for column in kept if column[-1:].isdigit()}
    kept |= {column for column in (*named, *worded) if column[-1:].isdigit() and _family(column) in families}
    return [column for column in free if column in kept]


def _positions(columns: list[CodeColumn]) -> dict[str, int]:
    """In a wide file a diagnosis column's number is its position, unless another column is the principal one."""
    words = {c.name: phrase(c.name).replace("pdx", "principal diagnosis") for c in columns if c.kind == DIAGNOSIS}
    words = {name: text for name, text in words.items() if re.search(r"\b(diagnosis|icd|ecode|e?cause)\b", text)}
    principal = [name for name, text in words.items() if "principal" in text]
    numbers = {name: int(n[1]) for name, text in words.items() if (n := re.search(r"(?<!^icd) (\d{1,4})$", text))}
    if not principal and len(numbers) < 2 and 1 not in numbers.values():
        return {}
    counts_from_zero = 0 in numbers.values()
    places = {name: numbers.get(name, 1) + counts_from_zero for name in words}
    is_lesser = {
        name: bool(principal or re.search(r"\b(secondary|e|ecode|e?cause|line)\b", words[name])) for name in words
    }
    return {name: 1 if name in principal else max(place, 1 + is_lesser[name]) for name, place in places.items()}


def _version_column(table: Table, sample: Sample, column: str) -> str | None:
    """Such as ICD_DGNS_VRSN_CD1 for ICD_DGNS_CD1, or dx1_version for dx1."""
    name = simplified(column)
    twins = [re.sub(r"cd(\d*)$", r"vrsncd\1", name), f"{name}version"]
    typed = [table.column(name + ending) for ending in ("type", "codetype", "system", "ver") if name[-1:].isdigit()]
    twins += [found for found in typed if found and sample.holds_systems(found)]
    return next((found for twin in twins if twin != name and (found := table.column(twin))), None)


def named_things(table: Table, sample: Sample, taken: Collection[str], kind: str) -> list[CodeColumn]:
    """The column that names each row's test or drug."""
    named = [name for name in table.names.matching(_NAMED[kind]) if name not in taken and not sample.is_empty(name)]
    return [CodeColumn(name, kind) for name in named[:1] if not sample.is_flag(name)]


def causes_of_death(table: Table, sample: Sample, columns: Collection[str], takes_any: bool = True) -> list[CodeColumn]:
    """They can be an outcome, and are in no history. With `takes_any`, so are all codes in a file named for deaths."""
    named = table.names.matching(f"{_CAUSE_OF_DEATH}|(underlying )?cause( code| source value)?|ucod")
    if takes_any and re.search(DEATH_FILES, Path(table.name).name):
        named += filter(_by_name, table.header)
    named = [name for name in dict.fromkeys(named) if name in columns]
    if not any(sample.mostly(name, r"[A-Z]\d\d.*") or sample.holds_codes(name) for name in named):
        return []
    is_first = [not re.search(r"contributing|immediate|(?<!icd) \d+$", phrase(name)) for name in named]
    return [CodeColumn(name, position=2 - first, is_alias=True) for name, first in zip(named, is_first, strict=True)]


def code_columns(table: Table, sample: Sample, taken: Collection[str], patterns: Sequence[str]) -> list[CodeColumn]:
    free = [column for column in table.header if column not in taken]
    names = asked_for(free, patterns) or _suggested(table, sample, free)
    versions = {name: _version_column(table, sample, name) for name in names}
    are_versions = set(versions.values())
    columns = [_described(name)._replace(version_column=versions[name]) for name in names if name not in are_versions]
    for column in columns:
        table.column(column.name)  # refuses a name that two columns share
    if re.search(r"(^|[\\/])procedures_icd[^\\/]*$", table.name.lower()):
        columns = [column._replace(kind=PROCEDURE) for column in columns]
    positions = _positions(columns)
    return [column._replace(position=positions.get(column.name)) for column in columns]


def with_system_column(columns: list[CodeColumn], system: str | None) -> list[CodeColumn]:
    """One version column speaks for the diagnoses where a file has procedures beside them."""
    spoken_for = {column for column in columns if column.kind == DIAGNOSIS and column.system != "DRG"} or set(columns)
    return [
        column._replace(version_column=column.version_column or system) if column in spoken_for else column
        for column in columns
    ]
