"""Options of the commands that score new files."""

from ehr_rationale.cli.options import flag

unfamiliar = flag("--allow-unfamiliar", "Score a file though it is very unlike what the model was trained on.")
