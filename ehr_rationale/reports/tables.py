"""The tables that the terminal and the HTML report both show, as plain text."""

from typing import Any, NamedTuple

Figures = dict[str, Any]


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: int = 1  # the first columns hold words, the others numbers


def _count(step: Figures) -> str:
    if step["count"] is not None:
        return f"{'-' * step['lost']}{step['count']:,}"
    low, high = step["between"]
    return f"under {high + 1}" if step["lost"] else f"{low:,} to {high:,}"


def flow(steps: list[Figures]) -> Table:
    return Table("From rows to patients", ["", "Count"], [["  " * s["lost"] + s["step"], _count(s)] for s in steps])
