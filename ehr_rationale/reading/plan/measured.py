"""Which columns of a plain table are tests, each with its values. Numbers are never read as diagnoses."""

import re
from collections.abc import Collection

from ehr_rationale.errors import InputError
from ehr_rationale.reading.cells.code_cells import looks_like_code
from ehr_rationale.reading.plan.names import phrase, simplified
from ehr_rationale.reading.plan.sample import Sample
from ehr_rationale.reading.sources.tables import Table

_VALUE = r"[<>≤≥=]*\s*-?(0|[1-9]\d*|\d*[.,]\d+)([eE][+-]?\d+)?\+?|\d{2,3} ?/ ?\d{2,3}"
_ANSWER = r"(?i)pos(itive)?|neg(ative)?|trace|(not )?detected|(non.?)?reactive|(ab)?normal|no growth"
_OF_CODES = (
    r"code|diagnos|icd|condition|cause|reason|problem|concept|item|procedure|drug|drg|cpt|hcpcs|ndc|snomed|loinc|rx"
    r"|\b(id|dx\w*|event|type|category|term|test)\b"
)
_USUAL_TESTS = (
    r"(bmi|weight|height|pulse|heart rate|[sd]?bp|systolic|diastolic|temp(erature)?|spo|glucose|hba|creatinine|egfr"
    r"|ha?emoglobin|cholesterol|ldl|sodium|potassium)\b"
)
# Ids, money, bookkeeping, and whatever may tell what happened later.
_NO_TEST = (
    r"^$|^unnamed|(?<!ac|ip)(?<![ou])id$"
    r"|^(sno|x|index)$|\b(id|mrn|npi|code|seq|line|row|rank|version|system|unit|type|fold|zip\w*|phone"
    r"|fips|year|month|day|week|quarter|date|offset|duration|amount|paid|price|copay|deductible|allowed|billed|premium"
    r"|payment|visit|note|comment|name|description|text|label|target|class|outcome|event|next|future|risk|discharge"
    r"|admission|survey|sample|sampling|provider|days|hours|minutes|months)s?\b|cost|charge|follow|surv|readmi|mortal"
    r"|death|dead|expire|\bs?los\b|length of stay|duplicated|^(d |fu ?)?time\b"
)


def _has_answers(sample: Sample, column: str) -> bool:
    """One usual answer is enough: beside "no growth", any other cell names a germ."""
    return any(re.fullmatch(_ANSWER, cell) for cell in sample.distinct(column))


def _are_values(sample: Sample, column: str) -> bool:
    return sample.mostly(column, _VALUE) and not re.search(_OF_CODES, phrase(column))


def may_be_test(sample: Sample, column: str, is_among_tests: bool) -> bool:
    words = phrase(column)
    is_named_so = not words.endswith("id") if is_among_tests else re.match(_USUAL_TESTS, words)
    return bool(words and is_named_so) and sample.mostly(column, _VALUE)


def are_tests(table: Table, sample: Sample, asked: list[str], system: str | None) -> list[str]:
    """Of the columns that were named as codes, those that hold values. 151.0 is a glucose, or a cancer in ICD-9."""
    numeric = [name for name in asked if _are_values(sample, name)]
    short = [name for name in numeric if sample.mostly(name, r"(?!\d{4,}$).*")]
    if not short or (system and system.upper() != "LAB"):
        return []
    cells = [cell for name in short for cell in sample.distinct(name)]
    if system or sum(map(looks_like_code, cells)) < 0.9 * len(cells) or not all(len(cell) > 2 for cell in cells):
        return [name for name in asked if name in numeric or sample.is_empty(name) or _has_answers(sample, name)]
    if any(re.fullmatch(r"\d{3}\.\d0|[0VE].*|\d{4,5}", cell) for name in asked for cell in sample.distinct(name)):
        return []
    raise InputError(
        f"Column '{short[0]}' of {table.name} holds numbers such as {cells[0]}, which could be ICD-9 codes or the "
        "values of a measurement. Give --code-system ICD9CM for codes, or --code-system LAB for values."
    )


def tests_in(table: Table, sample: Sample, taken: Collection[str]) -> list[str]:
    """Beside one with numbers, a column that is blank in the first rows is a rarer test."""
    free = [name for name in table.header if name not in taken and simplified(name)]
    free = [name for name in free if not re.search(_NO_TEST, phrase(name))]
    numeric = [name for name in free if sample.mostly(name, _VALUE) and not sample.holds_dates(name)]
    if all(map(sample.is_flag, numeric)):
        return []
    return [name for name in free if name in numeric or sample.is_empty(name) or _has_answers(sample, name)]
