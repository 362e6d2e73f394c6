"""Options that choose and tune the model."""

import click

from ehr_rationale.cli.options import PATH, flag, together

METHODS = ("causal", "vib", "expred", "full")

training = together(
    click.option(
        "--preset",
        type=click.Choice(["default", "paper", "queries"]),
        help="'paper' runs a method as printed; 'queries' is for text with a question or statement for each passage.",
    ),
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
    click.option("--pretrained", type=PATH, metavar="DIR", help="Code vectors from `ehr-rat pretrain`."),
    click.option("--outcome-name", metavar="TEXT", help="What the risk is of, for every page."),
    click.option(
        "--rationale-unit", type=click.Choice(["auto", "word", "sentence"]), help="What is selected from text."
    ),
    click.option("--shortlist", type=int, metavar="N", help="Read only the N sentences that best match the query."),
    click.option("--matcher", metavar="NAME", help="A sentence encoder, to match sentences by meaning. Or none."),
    click.option("--query-side", type=click.Choice(["auto", "first", "last"]), help="Where the encoder sees a query."),
    click.option("--sentence-window", type=int, metavar="N", help="Word pieces read at once, with sentences."),
    click.option("--tuned-layers", type=int, metavar="N", help="Train only a text encoder's top N layers."),
    flag("--raising-only", "Show only reasons that raise the risk."),
    flag("--allow-leak", "Train although the leak audit objects."),
    click.option("--audit/--no-audit", default=None, help="Measure the rationales' faithfulness. [default: audit]"),
)
