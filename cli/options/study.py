"""Options that lay out the study."""

import click

from ehr_rationale.cli.options import DATE, PATH, SOURCE, codes, flag, together

enrolment = click.option(
    "--enrolment", "--enrollment", type=SOURCE, multiple=True, help="Spans: patient_id, start_date, end_date."
)
index_date = click.option("--index-date", metavar=DATE, help="The day or time of the prediction, or none.")
data_end = click.option("--data-end", metavar=DATE, help="The last day for which the records are complete.")
only_listed = flag("--only-listed", "Keep only the people who are in --patients.")

design = together(
    enrolment,
    codes("--outcome", "What makes a case: codes, ranges, @names or a file of codes. Needs --horizon."),
    index_date,
    codes("--index-codes", "Take the day after the first of these codes as the index date."),
    flag("--index-every", "An index date after each of --index-codes, not only the first."),
    click.option("--definitions", type=PATH, help="A TOML file of the rules that @names stand for."),
    codes("--include", "Keep only people with these in the look-back. Each @name is needed."),
    codes("--exclude", "Leave out people with any of these in the look-back."),
    codes("--include-ever", "As --include, at any time before the index date."),
    codes("--exclude-ever", "As --exclude, at any time before the index date."),
    click.option("--min-age", type=int, metavar="YEARS", help="The lowest age at the index date."),
    click.option("--max-age", type=int, metavar="YEARS", help="The highest age at the index date."),
    only_listed,
    click.option("--lookback", "--look-back", metavar="DAYS", help="History before this is left out. Hours: 12h."),
    click.option("--gap", metavar="DAYS", help="Leave out the last days before the index date."),
    click.option("--horizon", metavar="DAYS", help="The days, or hours, in which the outcome counts."),
    click.option("--time-to-event", is_flag=True, default=None, hidden=True),
    click.option("--washout", metavar="DAYS", help="Leave out people with the outcome this recently. [default: ever]"),
    click.option("--enrolment-gap", type=int, metavar="DAYS", help="Bridge breaks this long. [default: 31]"),
    data_end,
    codes("--exclude-codes", "Codes or prefixes to take out of every history."),
    click.option("--split-by", metavar="HOW", help="patient, time, or a column of sites. [default: patient]"),
    click.option("--split-seed", type=int, help="Changes who is in which split; --seed does not."),
)
