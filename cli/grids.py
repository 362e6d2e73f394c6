"""Tables drawn for the terminal. Numbers are never cut or wrapped: headings and words give way."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Table as Grid

from ehr_rationale.cli.console import console, plain
from ehr_rationale.reports.tables import Table
from ehr_rationale.reports.wording import printable

GAP = 2
LABEL_WIDTH, DESCRIPTION_WIDTH = 20, 40  # the least that each is squeezed to


def _widths(table: Table, whole_headings: bool) -> list[int]:
    headings = [[heading] if whole_headings else heading.split() for heading in table.header]
    columns = zip(headings, zip(*table.rows, strict=True), strict=True)
    return [max(len(printable(cell)) for cell in (*heading, *cells)) for heading, cells in columns]


def _needed(table: Table, widths: list[int]) -> int:
    words = map(min, widths[: table.text_columns], (LABEL_WIDTH, DESCRIPTION_WIDTH, DESCRIPTION_WIDTH))
    return sum(words) + sum(widths[table.text_columns :]) + GAP * (len(widths) - 1)


def _side_by_side(table: Table, widths: list[int]) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_header=any(table.header), show_edge=False, pad_edge=False)
    grid.padding = (0, GAP - 1, 0, 0)
    for number, (heading, width) in enumerate(zip(table.header, widths, strict=True)):
        is_text = number < table.text_columns
        fixed = None if is_text and width > LABEL_WIDTH else width
        grid.add_column(plain(heading), justify="left" if is_text else "right", width=fixed, overflow="fold")
    for row in table.rows:
        grid.add_row(*map(plain, row))
    return grid


def _stacked(table: Table, widths: list[int]) -> Iterator[RenderableType]:
    """Where descriptions would be squeezed, each gets a line of its own above its numbers."""
    first = table.text_columns
    gap = max(1, min(2 * GAP, (console().width - sum(widths[first:])) // len(widths[first:])))

    def numbers(row: list[str]) -> str:
        return "".join(cell.rjust(width + gap) for cell, width in zip(row[first:], widths[first:], strict=True))

    yield plain(numbers(table.header), "bold")
    for row in table.rows:
        yield plain(row[0], "bold") + plain("  " + "  ".join(row[1:first]))
        yield plain(numbers(row))


def show_table(table: Table) -> None:
    if not table.rows:
        return
    out, roomy, tight = console(), _widths(table, True), _widths(table, False)
    if _needed(table, tight) > out.width and 1 < table.text_columns < len(table.header):
        body = list(_stacked(table, roomy))
    else:
        body = [_side_by_side(table, roomy if _needed(table, roomy) <= out.width else tight)]
    out.print(plain(table.title, "bold"), *body, *([plain(table.note)] if table.note else []), "", sep="\n")
