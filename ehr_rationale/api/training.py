"""`train`: read, fit, evaluate and save. The same steps for claims and for text, on one process or many."""

import gc
import hashlib
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from ehr_rationale.api.inputs import Claims, PathLike
from ehr_rationale.api.task import Task
from ehr_rationale.drafts import exiting_on_signals
from ehr_rationale.errors import InputError, RunError
from ehr_rationale.exports import check_output
from ehr_rationale.files import write_json
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.networks.training.fitting import TrainingInput, fit_method
from ehr_rationale.networks.training.processes import new_accelerator, on_main
from ehr_rationale.observer import Observer, log
from ehr_rationale.reading.sources.frames import remembered
from ehr_rationale.reading.sources.tables import Input, Inputs, listed
from ehr_rationale.runs import format_1
from ehr_rationale.runs.models import save_model
from ehr_rationale.runs.run import FINISHED, MODEL, SUMMARY, Run
from ehr_rationale.runs.workspace import Workspace, claim, unfinished
from ehr_rationale.settings import Settings, chosen_settings, resolve, warn_of_idle_settings
from ehr_rationale.text.matching import LIKENESS
from ehr_rationale.tokens.examples import SCREENED

Sources = dict[str, list[Input]]


def train(
    cohort: Inputs | None = None,
    *,
    text: Input | None = None,
    patients: Inputs | None = None,
    enrolment: Inputs | None = None,
    rationales: Input | None = None,
    config: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    observer: Observer | None = None,
    **options: Any,
) -> Path:
    """Train, evaluate and save a run, and return its folder. `options` are the settings of docs/settings.md."""
    named = {"cohort": cohort, "text": text, "patients": patients, "enrolment": enrolment, "rationales": rationales}
    sources = {name: listed(value) for name, value in named.items() if listed(value)}
    chosen = chosen_settings(options, config)
    folder = None if out is None else Path(out)
    if folder is not None:
        check_output(folder, [item for items in sources.values() for item in items], (), chosen | {"config": config})
    if resume:
        folder = unfinished(folder)
        if (folder / FINISHED).exists():
            log.warning("The run in %s has already finished.", folder)
            return Run.open(folder).path
        sources, settings = _as_started(Workspace(folder), sources, chosen)
    else:
        settings = resolve(chosen, text="text" in sources)
    task, observer = _task(sources, settings), observer or Observer()
    accelerator = new_accelerator(settings.training)
    if accelerator.is_main_process:
        warn_of_idle_settings(chosen, settings, text="text" in sources)
    with exiting_on_signals(), ExitStack() as stack:
        space = on_main(accelerator, lambda: stack.enter_context(claim(folder, resume)))
        _fit_and_save(task, space, sources, settings, accelerator, observer)
        # Windows cannot delete the token files while any process has them mapped.
        del task
        gc.collect()
        accelerator.wait_for_everyone()
        on_main(accelerator, space.finish)
    return space.path


def _fit_and_save(
    task: Task, space: Workspace, sources: Sources, settings: Settings, accelerator: Accelerator, observer: Observer
) -> None:
    with closing(task):
        given = on_main(accelerator, lambda: _read(task, space, sources, settings, observer))
        method, history = fit_method(given, accelerator, observer, space.checkpoint("method"))
        on_main(accelerator, lambda: _evaluate_and_save(task, method, history, space, observer))


def _task(sources: Sources, settings: Settings) -> Task:
    if ("cohort" in sources) == ("text" in sources):
        raise InputError("Give either --cohort FILE or --text DIR to train on.")
    if "text" in sources:
        from ehr_rationale.api.text_task import TextTask

        if len(sources) > 1:
            raise InputError("--patients, --enrolment and --rationales are for claims. Text carries its own spans.")
        return TextTask(sources["text"][0], settings)
    from ehr_rationale.api.claims_task import ClaimsTask

    claims = Claims(sources["cohort"], sources.get("patients"), sources.get("enrolment"))
    return ClaimsTask(claims, next(iter(sources.get("rationales", [])), None), settings)


def _as_started(space: Workspace, sources: Sources, chosen: dict[str, Any]) -> tuple[Sources, Settings]:
    """Whatever is not given again is as it was. Whatever is given must agree."""
    started = space.started()
    if started["format"] == 1:
        log.warning("The run in %s began under release 0.1, so its training starts again.", space.path)
        space.discard_progress()
        started["settings"] = format_1.settings(started["settings"])
    sources, settings = started["sources"] | sources, Settings.model_validate(started["settings"])
    before = settings.flat()
    after = resolve(before | chosen, text="text" in sources).flat()
    changed = [
        f"{name} was {before[name]}, not {after[name]}"
        for name in before
        if name in chosen and before[name] != after[name]
    ]
    if changed:
        raise RunError(
            f"The run in {space.path} began with other settings ({'; '.join(changed)}), so it cannot resume. "
            "Leave them as they were, or train a new run."
        )
    return sources, settings


def _read(task: Task, space: Workspace, sources: Sources, settings: Settings, observer: Observer) -> TrainingInput:
    if not space.has_progress:
        paths = {name: places for name, items in sources.items() if (places := remembered(items))}
        space.note(sources=paths, settings=settings.model_dump(mode="json"))
    given = task.read(space, observer)
    digest = hashlib.sha256(task.identity().encode())
    for block in (block for examples in given.splits for block in examples.blocks()):
        # The screen's and the matcher's scores may differ in their last digit from one machine to the next.
        tokens = [block.column(name) for name in block.store.columns if name not in (*SCREENED, *LIKENESS)]
        for values in (*tokens, block.lengths, block.labels, block.context, block.queries, block.sites):
            digest.update(values.tobytes())
    space.require_same_data(digest.hexdigest())
    return given


def _evaluate_and_save(
    task: Task, method: Method, history: list[dict[str, Any]], space: Workspace, observer: Observer
) -> None:
    model, summary = task.evaluate(method, space, observer)
    save_model(model, space.path / MODEL)
    write_json(space.path / SUMMARY, summary | {"history": history})
