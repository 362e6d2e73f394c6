"""Options that several commands share. Each maps to the setting of the same name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
PATH = click.Path(path_type=Path)
DATE = "YYYY-MM-DD"


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _flag(name: str, text: str) -> Decorator:
    """Null when absent, so that a config file can still set it."""
    return click.option(name, is_flag=True, default=None, help=text)


def _codes(name: str, text: str) -> Decorator:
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
enrolment = click.option(
    "--enrolment", "--enrollment", type=PATH, multiple=True, help="Spans: patient_id, start_date, end_date."
)
index_date = click.option("--index-date", metavar=DATE, help="The day of the prediction. Only earlier events count.")
data_end = click.option("--data-end", metavar=DATE, help="The last day the extract covers. [default: its last date]")

claims = together(
    click.option("--cohort", type=PATH, multiple=True, help="A claims file or folder. May be repeated."),
    click.option("--patients", type=PATH, multiple=True, help="Labels, index dates, age, sex and groups by patient."),
    click.option("--config", type=PATH, help="A TOML file of settings, named as these options are."),
    click.option("--id-column", metavar="NAME", help="The column of patient ids."),
    click.option(
        "--code-columns", "--code-column", multiple=True, metavar="NAMES", help="Code columns, such as 'dx*'."
    ),
    click.option("--date-column", metavar="NAME", help="The column of event dates, or 'none'."),
    click.option("--label-column", metavar="NAME", help="The column of labels."),
    click.option("--index-date-column", metavar="NAME", help="The column of index dates."),
    click.option("--system-column", metavar="NAME", help="The column of code systems or ICD versions."),
    click.option("--status-column", metavar="NAME", help="The column of claim statuses."),
    click.option(
        "--drop-status", multiple=True, metavar="VALUES", help="Statuses to leave out, such as reversed,denied."
    ),
    click.option("--code-system", metavar="NAME", help="ICD10CM, ICD9CM or any other name. [default: inferred]"),
    click.option("--date-format", metavar="PATTERN", help="Such as %d/%m/%Y; or sas or excel for day numbers."),
    click.option("--case-label", metavar="VALUE", help="The label that means a case."),
    click.option("--separator", metavar="CHARACTER", help="[default: whichever of , ; | or tab the header has]"),
    click.option("--encoding", metavar="NAME", help="[default: utf-8]"),
    click.option("--sheet", metavar="NAME", help="The sheet of an Excel file."),
    click.option("--groups", multiple=True, metavar="NAMES", help="Further columns to report by, such as race."),
    _flag("--procedures", "Read a Medicare file's procedure columns too."),
)

design = together(
    enrolment,
    _codes("--outcome", "Codes or prefixes that make a case. Needs --horizon."),
    index_date,
    _codes("--index-codes", "Take the day after the first of these codes as the index date."),
    click.option("--lookback", "--look-back", type=int, metavar="DAYS", help="History before this is left out."),
    click.option("--gap", type=int, metavar="DAYS", help="Leave out the last days before the index date."),
    click.option("--horizon", type=int, metavar="DAYS", help="The days in which the outcome counts."),
    click.option(
        "--washout", type=int, metavar="DAYS", help="Leave out people with the outcome this recently. [default: ever]"
    ),
    data_end,
    _codes("--exclude-codes", "Codes or prefixes to take out of every history."),
    click.option("--split-by", metavar="HOW", help="patient, time, or a column of sites. [default: patient]"),
    click.option("--split-seed", type=int, help="Changes who is in which split; --seed does not."),
)

training = together(
    click.option("--preset", type=click.Choice(["default", "paper"]), help="'paper' runs a method as printed."),
    click.option("--rationales", type=PATH, help="Marks: patient_id, code and optional date; or a list of codes."),
    click.option("--encoder", metavar="NAME_OR_DIR", help="A pretrained Hugging Face encoder."),
    click.option("--epochs", type=int, help="The most epochs of a stage."),
    click.option("--seed", type=int, help="[default: 0]"),
    click.option(
        "--budget", metavar="N_OR_SHARE", help="The most codes shown: a count, or a share such as 10%. [default: 10]"
    ),
    click.option(
        "--prevalence", metavar="RATE", help="The outcome's true rate, if the cohort is a case-control sample."
    ),
    click.option("--objective", type=click.Choice(["necessity", "equation3", "bounded"]), help="Of --method causal."),
    click.option(
        "--variant", type=click.Choice(["standard", "no-task", "stage1", "soft", "human"]), help="Of --method expred."
    ),
    click.option(
        "--mark-weight", type=float, multiple=True, help="ExPred's lambda. Repeat it to choose on validation."
    ),
    _flag("--allow-leak", "Train although the leak audit objects."),
)
