"""Options that several commands share. Each maps to the setting of the same name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
PATH = click.Path(path_type=Path)
SOURCE = click.Path()  # left as text, since `Path` would drop a slash from a database's URI
DATE = "YYYY-MM-DD"


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def flag(name: str, text: str) -> Decorator:
    """Null when absent, so that a config file can still set it."""
    return click.option(name, is_flag=True, default=None, help=text)


def codes(name: str, text: str) -> Decorator:
    return click.option(name, multiple=True, metavar="CODES", help=text)


run = click.option("--run", type=PATH, help="A run, or its model folder. [default: the newest under this folder]")
as_json = click.option("--json", "as_json", is_flag=True, help="Put JSON alone on standard output.")
text = click.option("--text", type=PATH, help="An ERASER folder, or JSONL or CSV with text and label.")
split = click.option("--split", type=click.Choice(["train", "val", "test"]), help="Only this split of the file.")
thresholds = click.option(
    "--threshold", "thresholds", type=float, multiple=True, help="A risk to flag from, such as 0.2. May be repeated."
)
min_count = click.option(
    "--min-count", type=click.IntRange(1), default=11, show_default=True, help="Hide smaller counts."
)
