"""Options that lay out the study."""

import click

from ehr_rationale.cli.options import DATE, PATH, codes, together

enrolment = click.option(
    "--enrolment", "--enrollment", type=PATH, multiple=True, help="Spans: patient_id, start_date, end_date."
)
index_date = click.option("--index-date", metavar=DATE, help="The day of the prediction. Only earlier events count.")
data_end = click.option("--data-end", metavar=DATE, help="The last day the extract covers. [default: its last date]")

design = together(
    enrolment,
    codes("--outcome", "Codes or prefixes that make a case. Needs --horizon."),
    index_date,
    codes("--index-codes", "Take the day after the first of these codes as the index date."),
    click.option("--lookback", "--look-back", type=int, metavar="DAYS", help="History before this is left out."),
    click.option("--gap", type=int, metavar="DAYS", help="Leave out the last days before the index date."),
    click.option("--horizon", type=int, metavar="DAYS", help="The days in which the outcome counts."),
    click.option(
        "--washout", type=int, metavar="DAYS", help="Leave out people with the outcome this recently. [default: ever]"
    ),
    data_end,
    codes("--exclude-codes", "Codes or prefixes to take out of every history."),
    click.option("--split-by", metavar="HOW", help="patient, time, or a column of sites. [default: patient]"),
    click.option("--split-seed", type=int, help="Changes who is in which split; --seed does not."),
)
