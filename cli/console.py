"""Results go to standard output; progress and notices to standard error. Nothing is ever read as markup."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ehr_rationale.observer import log
from ehr_rationale.reports import tables
from ehr_rationale.reports.wording import printable


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, quiet=not is_main_process())


def plain(value: object, style: str = "") -> Text:
    return Text(printable(value), style=style)


def notice(message: str, style: str = "") -> None:
    console(stderr=True).print(plain(message, style), soft_wrap=True)


def show_json(value: Any) -> None:
    if is_main_process():
        sys.stdout.write(json.dumps(value, indent=1, default=str) + "\n")


def show_table(table: tables.Table, stderr: bool = False) -> None:
    if not table.rows:
        return
    out, has_header = console(stderr), any(table.header)
    grid = Table(box=box.SIMPLE_HEAD, show_header=has_header, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for number, heading in enumerate(table.header):
        is_text = number < table.text_columns
        widest = max(len(row[number]) for row in table.rows)
        # Numbers are never cut or wrapped; their headings and the words give way.
        fixed = max(widest, *map(len, heading.split()), 0) if not is_text or (number == 0 and widest < 16) else None
        roomy = (
            fixed and max(fixed, len(heading))
            if sum(map(len, table.header)) < out.width / 2 or out.width >= 100
            else fixed
        )
        grid.add_column(
            plain(heading), justify="left" if is_text else "right", width=roomy, no_wrap=False, overflow="fold"
        )
    for row in table.rows:
        grid.add_row(*map(plain, row))
    out.print(plain(table.title, "bold"), grid, *([plain(table.note)] if table.note else []), "", sep="\n")


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        notice(("Warning: " if is_warning else "") + record.getMessage(), "yellow" if is_warning else "dim")


@contextmanager
def notices() -> Iterator[None]:
    handler, level = _Notices(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
