"""Help for a command with many options, under headings."""

from collections import defaultdict

import click

from ehr_rationale.cli.options import model, reading, study, text, together

FIRST, REST = "Most people need", "Other options"
COMMON = (
    "cohort",
    "patients",
    "outcome",
    "horizon",
    "index_date",
    "lookback",
    "outcome_name",
    "config",
    "budget",
    "out",
)
_GROUPS = {
    "The study": study.design,
    "Reading files": reading.claims,
    "The model": model.scorecard,
    "The papers' methods": together(model.method, model.papers),
    "Text": together(text, model.for_text),
}


class UnderHeadings(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        heading_of = {
            option.name: heading
            for heading, group in _GROUPS.items()
            for option in click.command()(group(lambda: None)).params
        }
        rows = defaultdict(list)
        for option in sorted(self.get_params(ctx), key=lambda one: (*COMMON, one.name).index(one.name)):
            if row := option.get_help_record(ctx):
                rows[FIRST if option.name in COMMON else heading_of.get(option.name, REST)].append(row)
        for heading in (name for name in (FIRST, *_GROUPS, REST) if rows[name]):
            with formatter.section(heading):
                formatter.write_dl(rows[heading])
