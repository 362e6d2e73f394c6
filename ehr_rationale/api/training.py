"""`train`: the same steps for claims and for text, on one process or many."""

import hashlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from ehr_rationale.api.claims_task import ClaimsTask
from ehr_rationale.api.inputs import Claims, PathLike
from ehr_rationale.api.task import Lesson, Task
from ehr_rationale.api.text_task import TextTask
from ehr_rationale.errors import InputError, RunError
from ehr_rationale.files import write_json
from ehr_rationale.model.methods import build_method
from ehr_rationale.model.methods.auditor import Auditor
from ehr_rationale.observer import Observer, log
from ehr_rationale.reading.tables import Input, Inputs, listed
from ehr_rationale.runs.run import FINISHED, MODEL, SUMMARY, Run
from ehr_rationale.runs.workspace import Workspace, claim, unfinished
from ehr_rationale.settings import Settings, read_config, resolve
from ehr_rationale.training.loop import Trainer
from ehr_rationale.training.processes import lead, new_accelerator


def train(
    cohort: Inputs | None = None,
    *,
    text: PathLike | None = None,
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
    given = {"cohort": cohort, "text": text, "patients": patients, "enrolment": enrolment, "rationales": rationales}
    sources = {name: listed(value) for name, value in given.items() if listed(value)}
    chosen = (read_config(Path(config)) if config else {}) | {
        k: v for k, v in options.items() if v is not None and v != ()
    }
    folder = None if out is None else Path(out)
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
    with ExitStack() as stack:
        space = lead(accelerator, lambda: stack.enter_context(claim(folder, resume)))
        lesson = lead(accelerator, lambda: _begin(task, space, sources, settings, observer))
        _learn(task, lesson, space, accelerator, observer)
    return space.path


def _task(sources: dict[str, list[Input]], settings: Settings) -> Task:
    if ("cohort" in sources) == ("text" in sources):
        raise InputError("Give either --cohort FILE or --text DIR to train on.")
    if "text" in sources:
        if len(sources) > 1:
            raise InputError("--patients, --enrolment and --rationales are for claims. Text carries its own spans.")
        return TextTask(Path(str(sources["text"][0])), settings)
    claims = Claims(sources["cohort"], sources.get("patients"), sources.get("enrolment"))
    return ClaimsTask(claims, next(iter(sources.get("rationales", [])), None), settings)


def _flat(settings: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {name: value for section in settings.values() for name, value in section.items()}


def _as_started(
    space: Workspace, sources: dict[str, list[Input]], chosen: dict[str, Any]
) -> tuple[dict[str, list[Input]], Settings]:
    """Whatever is not given again is as it was. Whatever is given must agree."""
    started = space.started()
    sources, settings = started["sources"] | sources, Settings.model_validate(started["settings"])
    before = _flat(settings.model_dump())
    after = _flat(resolve(before | chosen, text="text" in sources).model_dump())
    if changed := [f"{name} was {before[name]}, not {after[name]}" for name in chosen if before[name] != after[name]]:
        raise RunError(
            f"The run in {space.path} began with other settings ({'; '.join(changed)}), so it cannot resume. "
            "Leave them as they were, or train a new run."
        )
    return sources, settings


def _begin(
    task: Task, space: Workspace, sources: dict[str, list[Input]], settings: Settings, observer: Observer
) -> Lesson:
    if not space.has_progress:
        files = {name: items for name, items in sources.items() if all(isinstance(i, str | Path) for i in items)}
        paths = {name: [str(Path(str(item)).resolve()) for item in items] for name, items in files.items()}
        space.note(sources=paths, settings=settings.model_dump(mode="json"))
    lesson = task.prepare(space, observer)
    digest = hashlib.sha256(lesson.identity.encode())
    for block in (block for examples in lesson.splits for block in examples.blocks()):
        for values in (block.tokens(), block.lengths, block.labels, block.context, block.queries):
            digest.update(values.tobytes())
    space.require_same_data(digest.hexdigest())
    return lesson


def _learn(task: Task, lesson: Lesson, space: Workspace, accelerator: Accelerator, observer: Observer) -> None:
    seed = lesson.blueprint.settings.seed
    torch.manual_seed(seed)
    method = build_method(lesson.blueprint)
    history = Trainer(method, accelerator, observer, space.checkpoint("method")).fit(lesson.splits)
    auditor = None
    if lesson.is_audited:
        torch.manual_seed(seed + 1)
        auditor = Auditor(method)
        history += Trainer(auditor, accelerator, observer, space.checkpoint("auditor")).fit(lesson.splits)

    def finish() -> None:
        model, summary = task.conclude(method, auditor, space, observer)
        model.save(space.path / MODEL)
        write_json(space.path / SUMMARY, summary | {"history": history})
        space.finish()

    lead(accelerator, finish)
