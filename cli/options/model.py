"""Options that choose and tune the model."""

import click

from ehr_rationale.cli.options import PATH, flag, together

METHODS = ("causal", "vib", "expred", "full")

scorecard = together(
    click.option("--outcome-name", metavar="TEXT", help="What the risk is of, for every page."),
    click.option(
        "--budget", metavar="N_OR_SHARE", help="The most facts on a page: a count, or such as 10%. [default: 10]"
    ),
    click.option("--prevalence", metavar="RATE", help="The outcome's true rate, if this is a case-control sample."),
    click.option(
        "--encoder", metavar="NAME", help="none for the scorecard alone, or a pretrained Hugging Face encoder."
    ),
    click.option("--rationales", type=PATH, help="Marks: patient_id, code and optional date; or a list of codes."),
    click.option("--pretrained", type=PATH, metavar="DIR", help="Code vectors from `ehr-rat pretrain`."),
    flag("--raising-only", "Show only reasons that raise the risk."),
    click.option("--epochs", type=int, help="The most passes that a network makes over the data."),
    click.option("--seed", type=int, help="For the networks. [default: 0]"),
    flag("--allow-leak", "Train although the leak audit objects."),
    click.option("--audit/--no-audit", default=None, help="Measure the rationales' faithfulness. [default: audit]"),
)
papers = together(
    click.option(
        "--preset",
        type=click.Choice(["default", "paper", "queries"]),
        help="'paper' runs a method as printed; 'queries' is for text with a question or statement for each passage.",
    ),
    click.option("--objective", type=click.Choice(["necessity", "equation3", "bounded"]), help="Of --method causal."),
    click.option(
        "--variant", type=click.Choice(["standard", "no-task", "stage1", "soft", "human"]), help="Of --method expred."
    ),
    click.option(
        "--mark-weight", type=float, multiple=True, help="ExPred's lambda. Repeat it to choose on validation."
    ),
)
method = click.option("--method", type=click.Choice(METHODS), help="[default: causal; expred in --preset queries]")
for_text = together(
    click.option(
        "--rationale-unit", type=click.Choice(["auto", "word", "sentence"]), help="What is selected from text."
    ),
    click.option("--shortlist", type=int, metavar="N", help="Read only the N sentences that best match the query."),
    click.option("--matcher", metavar="NAME", help="A sentence encoder, to match sentences by meaning. Or none."),
    click.option("--query-side", type=click.Choice(["auto", "first", "last"]), help="Where the encoder sees a query."),
    click.option("--sentence-window", type=int, metavar="N", help="Word pieces read at once, with sentences."),
    click.option("--tuned-layers", type=int, metavar="N", help="Train only a text encoder's top N layers."),
)
training = together(scorecard, papers, for_text)
