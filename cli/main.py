"""`ehr-rat`. Commands import their work when they run, so that help and saved pages come up at once."""

import errno
import os
import re
import sys
from typing import Any

import click

from ehr_rationale.cli.commands import (
    compare,
    drivers,
    evaluate,
    explain,
    export,
    monitor,
    plan,
    predict,
    prepare,
    pretrain,
    recalibrate,
    report,
    simulate,
    train,
    worklist,
)
from ehr_rationale.errors import EhrRatError

INTERRUPTED = 130
COMMANDS = [
    simulate.simulate,
    plan.plan,
    prepare.prepare,
    pretrain.pretrain,
    train.train,
    compare.compare,
    predict.predict,
    explain.explain,
    evaluate.evaluate,
    drivers.drivers,
    worklist.worklist,
    report.report,
    export.export,
    monitor.monitor,
    recalibrate.recalibrate,
]


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        from ehr_rationale.cli.console import notice, notices
        from ehr_rationale.drafts import exiting_on_signals

        try:
            with exiting_on_signals(), notices():
                return super().invoke(ctx)
        except click.UsageError as error:
            # It repeats what was typed, which may be a URI with its password.
            message = re.sub(r"(?s)(://?[^:/@\s]*):.*@|(password=)[^&\s)]+", r"\1\2…", error.message)
            if message == error.message:
                raise
            raise click.UsageError(message, error.ctx) from None
        except EhrRatError as error:
            notice(f"Error: {error}", "red")
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            notice(f"Error: {error}. Check the path, its permissions and the free space.", "red")
        except ImportError as error:
            notice(f"Error: this needs a library that cannot be imported: {error}.", "red")
        except KeyboardInterrupt:
            hint = " Continue with `ehr-rat train --resume`." if ctx.invoked_subcommand == "train" else ""
            notice(f"Interrupted.{hint}")
            ctx.exit(INTERRUPTED)
        raise click.exceptions.Exit(1)


@click.group(cls=_Commands, commands=COMMANDS, context_settings={"max_content_width": 120})
@click.version_option(package_name="ehr-rat")
def cli() -> None:
    """Predict an outcome from a patient's record, and show the few facts the prediction was made from."""


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # A file or terminal that cannot hold the timeline's marks gets question marks, not an error.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    cli(prog_name="ehr-rat")
