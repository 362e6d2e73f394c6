"""Titles and hierarchy of ICD codes, from the table that ships with the package."""

from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import polars as pl

from ehr_rationale.vocab.systems import DIAGNOSES, HIERARCHICAL, category_length, dotted

TABLE = Path(__file__).with_name("titles.parquet")


class Entry(NamedTuple):
    title: str
    block: str | None
    group: str | None


def _rows(system: str) -> pl.LazyFrame:
    return pl.scan_parquet(TABLE).filter(code_system=system).drop("code_system")


@cache
def entries(system: str) -> dict[str, Entry]:
    return {code: Entry(*rest) for code, *rest in _rows(system).collect().iter_rows()}


@cache
def _codes(system: str) -> frozenset[str]:
    """Reading claims needs no titles, and the codes alone load many times faster."""
    return frozenset(_rows(system).select("code").collect().to_series().to_list())


def is_listed(system: str, code: str) -> bool:
    return code in _codes(system)


def category(system: str, code: str) -> str:
    return code[: category_length(system, code)] if system in HIERARCHICAL else code


def ancestors(system: str, code: str) -> list[str]:
    """Nearest first, up to the block: H35.311, H35.31, H35.3, H35, H30-H36."""
    if system not in HIERARCHICAL or "-" in code:
        return []
    letters = code.replace(".", "")
    sizes = range(min(len(letters), 7) - 1, category_length(system, letters) - 1, -1)
    above = [dotted(system, letters[:size]) for size in sizes]
    entry = entries(system).get(category(system, code))
    return [*above, entry.block] if entry and entry.block else above


def describe(system: str, code: str) -> str:
    """The code's title. A retired or unknown code takes its nearest ancestor's, marked as such."""
    listed = entries(system)
    if code in listed:
        return listed[code].title
    nearest = next((above for above in ancestors(system, code) if above in listed), None)
    return f"{listed[nearest].title} (title of {nearest})" if nearest else ""


@cache
def _grouped_by_category(system: str) -> dict[str, dict[str, str]]:
    grouped: dict[str, dict[str, str]] = defaultdict(dict)
    for code, entry in entries(system).items():
        if entry.group:
            grouped[category(system, code)][code] = entry.group
    return dict(grouped)


def clinical_group(system: str, code: str) -> str | None:
    """Such as "CCS 98 Essential hypertension" or "CCSR CIR019 Heart failure".

    AHRQ groups only billable codes. A shorter code takes the commonest group of those beneath it, and a
    retired one that of its nearest ancestor.
    """
    if system not in DIAGNOSES:
        return None
    grouped = _grouped_by_category(system).get(category(system, code), {})
    if code in grouped:
        return grouped[code]
    for node in [code, *ancestors(system, code)]:
        beneath = Counter(group for other, group in grouped.items() if other.startswith(node))
        if beneath:
            return beneath.most_common(1)[0][0]
    return None
