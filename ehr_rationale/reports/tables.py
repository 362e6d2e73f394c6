"""The tables that the terminal and the HTML report both show, as plain text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ehr_rationale.reports.wording import figure

if TYPE_CHECKING:
    from ehr_rationale.reports.page import PatientPage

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


def left_out(page: "PatientPage") -> Iterator[Table]:
    """A table for each reason that codes were left out for, the shortest first."""
    by_why: dict[str, list[list[str]]] = {}
    for entry in page.left_out:
        by_why.setdefault(str(entry.why), []).append([*entry.heading, entry.last_seen])
    for why, rows in sorted(by_why.items(), key=lambda group: len(group[1])):
        yield Table(f"Left out: {why}", ["", "", ""], rows, text_columns=3)


def technical(page: "PatientPage") -> Table:
    rows = [
        [r.code, r.code_system, *(figure(value, spec="+.4f") for value in (r.contribution, r.effect, cpns))]
        for r, cpns in zip(page.rationale, page.cpns, strict=True)
    ]
    note = (
        f"Risk {page.risk:.6f}; baseline {figure(page.baseline, spec='.6f')}; label {page.label}; split {page.split}. "
        "CPNS needs the true label."
    )
    return Table("Technical detail", ["Code", "System", "Contribution", "Effect", "CPNS"], rows, note, 2)
