"""`train`: read, fit, evaluate and save. The same steps for claims and for text, on one process or many."""

import gc
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ehr_rationale.api.claims_task import train_on_claims
from ehr_rationale.api.inputs import Claims, PathLike
from ehr_rationale.drafts import exiting_on_signals
from ehr_rationale.errors import InputError, RunError
from ehr_rationale.exports import check_output
from ehr_rationale.files import write_json
from ehr_rationale.launcher import process_count
from ehr_rationale.manifest import FORMAT
from ehr_rationale.model.fitting import alone
from ehr_rationale.observer import Observer, log
from ehr_rationale.reading.sources.frames import remembered
from ehr_rationale.reading.sources.tables import Input, Inputs, listed
from ehr_rationale.run_files import FINISHED, MODEL, SUMMARY
from ehr_rationale.runs import earlier
from ehr_rationale.runs.models import save_model
from ehr_rationale.runs.run import Run
from ehr_rationale.runs.workspace import Workspace, claim, unfinished
from ehr_rationale.settings import Settings, chosen_settings, resolve, warn_of_idle_settings
from ehr_rationale.tokens.examples import ID, POSITION, UNIT

if TYPE_CHECKING:
    from ehr_rationale.networks.methods.base import Method
    from ehr_rationale.networks.training.fitting import FitMethod, History, TrainingInput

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
    if ("cohort" in sources) == ("text" in sources):
        raise InputError("Give either --cohort FILE or --text DIR to train on.")
    if "text" in sources and len(sources) > 1:
        raise InputError("--patients, --enrolment and --rationales are for claims. Text carries its own spans.")

    def work(fit_method: "FitMethod") -> Path:
        warn_of_idle_settings(chosen, settings, text="text" in sources)
        with exiting_on_signals(), claim(folder, resume) as space:
            _fit_and_save(sources, settings, space, observer or Observer(), _resumable(fit_method, space))
            gc.collect()  # Windows cannot delete the token files while they are mapped
            space.finish()
        return space.path

    if process_count() == 1:
        return work(alone)
    from ehr_rationale.networks.training.processes import led

    return led(work)


def _fit_and_save(
    sources: Sources, settings: Settings, space: Workspace, observer: Observer, fit_method: "FitMethod"
) -> None:
    if not space.has_progress:
        paths = {name: places for name, items in sources.items() if (places := remembered(items))}
        space.note(sources=paths, settings=settings.model_dump(mode="json"))
    if "text" in sources:
        from ehr_rationale.api.text_task import TextTask

        model, summary = TextTask(sources["text"][0], settings).run(space, observer, fit_method)
    else:
        claims = Claims(sources["cohort"], sources.get("patients"), sources.get("enrolment"))
        rationales = next(iter(sources.get("rationales", [])), None)
        model, summary = train_on_claims(claims, rationales, settings, space, observer, fit_method)
    save_model(model, space.path / MODEL)
    write_json(space.path / SUMMARY, summary)


def _as_started(space: Workspace, sources: Sources, chosen: dict[str, Any]) -> tuple[Sources, Settings]:
    """Whatever is not given again is as it was. Whatever is given must agree."""
    started = space.started()
    if started["format"] < FORMAT:
        log.warning("The run in %s began under an earlier release, so its training starts again.", space.path)
        space.discard_progress()
        started["settings"] = earlier.settings(started["settings"], started["format"])
    sources, settings = started["sources"] | sources, Settings.model_validate(started["settings"])
    before = settings.flat()
    after = resolve(before | chosen, text="text" in sources).flat()
    changed = [
        f"{name} was {before[name]}, not {after[name]}"
        for name in before
        if name in chosen and name != "audit" and before[name] != after[name]
    ]
    if changed:
        raise RunError(
            f"The run in {space.path} began with other settings ({'; '.join(changed)}), so it cannot resume. "
            "Leave them as they were, or train a new run."
        )
    training = settings.training.model_copy(update={"audit": after["audit"]})
    return sources, settings.model_copy(update={"training": training})


def _resumable(fit_method: "FitMethod", space: Workspace) -> "FitMethod":
    """Goes on from the run's checkpoint, if that was made from the same examples."""

    def fit(given: "TrainingInput", observer: Observer, checkpoint: Path | None = None) -> "tuple[Method, History]":
        digest = hashlib.sha256()
        for block in (block for examples in given.splits for block in examples.blocks()):
            # Features that were fitted may differ in their last digit from one machine to the next.
            tokens = [block.column(name) for name in (ID, UNIT, POSITION)]
            for values in (*tokens, block.lengths, block.labels, block.context, block.queries, block.sites):
                digest.update(values.tobytes())
        space.require_same_data(digest.hexdigest())
        return fit_method(given, observer, space.checkpoint("method"))

    return fit
