"""The tables that the terminal and the HTML report both show, as plain text."""

from typing import Any, NamedTuple

from ehr_rationale.reports.wording import FOOTER, percent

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


def worklist(found: list[Figures]) -> Table:
    rows = []
    for row in found:
        reasons = [text for name, text in row.items() if name.startswith("reason") and text] or [
            "No code raises the risk"
        ]
        reasons += ["Too little history"] * row["thin_history"]
        rows += [[row["patient_id"], percent(row["risk"]), reasons[0]], *(["", "", reason] for reason in reasons[1:])]
    return Table("Patients at highest risk", ["Patient", "Risk", "Top reasons"], rows, FOOTER, 3)
