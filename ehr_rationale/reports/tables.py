"""The tables that the terminal and the HTML report both show, as plain text."""

from typing import Any, NamedTuple

Figures = dict[str, Any]


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: int = 1  # the first columns hold words, the others numbers


def flow(steps: list[Figures]) -> Table:
    rows = [
        [f"  {step['step']}", f"-{step['count']:,}"] if step["lost"] else [step["step"], f"{step['count']:,}"]
        for step in steps
    ]
    return Table("From rows to patients", ["", "Count"], rows)
