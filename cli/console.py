"""Results go to standard output; progress and notices to standard error. Nothing is ever read as markup."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text

from ehr_rationale.observer import log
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
