"""Options that say how claims are read."""

import click

from ehr_rationale.cli.options import PATH, SOURCE, flag, together

claims = together(
    click.option("--cohort", type=SOURCE, multiple=True, help="A file, a folder or a database. May be repeated."),
    click.option("--patients", type=SOURCE, multiple=True, help="Labels, index dates, age, sex and groups."),
    click.option("--config", type=PATH, help="A TOML file of settings, named as these options are."),
    click.option("--plan", type=PATH, help="A reading plan, as `ehr-rat plan --out` wrote it and you edited it."),
    click.option("--column", multiple=True, metavar="ROLE=NAME", help="Any column's role, such as sex=gndr."),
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
    click.option("--date-format", metavar="PATTERN", help="Such as %d/%m/%Y; or sas, excel or unix for numbers."),
    click.option("--case-label", metavar="VALUE", help="The label that means a case."),
    click.option("--separator", metavar="CHARACTER", help="[default: whichever of , ; | or tab the header has]"),
    click.option("--encoding", metavar="NAME", help="[default: utf-8]"),
    flag("--no-quotes", 'A " in a text file is plain text, and encloses nothing.'),
    click.option("--sheet", metavar="NAME", help="The sheet of an Excel file."),
    click.option("--groups", multiple=True, metavar="NAMES", help="Further columns to report by, such as race."),
    click.option("--covariates", multiple=True, metavar="NAMES", help="Patient columns that become facts."),
    click.option("--site-column", metavar="NAME", help="Hospitals, regions or years across which a reason must hold."),
    click.option("--incumbent-column", metavar="NAME", help="An existing score to compare with, such as Charlson."),
    click.option("--decimal-mark", type=click.Choice([".", ","]), help="[default: whichever the values show]"),
    click.option("--vocabulary", multiple=True, metavar="FILE", help="code_system, code, description and parent."),
    flag("--utilisation", "Add visits by setting, days in hospital and cost as facts."),
    click.option("--cohort-definition-id", type=int, metavar="ID", help="OMOP: the cohort that gives index dates."),
    click.option("--outcome-cohort-id", type=int, metavar="ID", help="OMOP: a cohort to read as the code COHORT:ID."),
    flag("--source-codes", "OMOP: read source values, though concept tables came too."),
    click.option("--task", metavar="NAME", help="MEDS: the folder of labels to use."),
    flag("--procedures", "Read the procedures on Medicare, Tuva and FHIR claims too."),
)
