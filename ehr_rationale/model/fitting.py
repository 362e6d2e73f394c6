"""The one `fit` for patients' records, which `train`, the estimator and cross-validation all call."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError, TrainingError
from ehr_rationale.facts.marks import Marks
from ehr_rationale.facts.review import Review
from ehr_rationale.facts.tokenizer import sites_of
from ehr_rationale.model.candidates import Candidate, networks, scorecards
from ehr_rationale.model.card import Card, DroppedFact
from ehr_rationale.model.fitted import Model
from ehr_rationale.model.material import Material
from ehr_rationale.observer import Observer
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.risk.calibrating import Expected, fit_outcome
from ehr_rationale.risk.outcome import Outcome
from ehr_rationale.rivals.audit import Auditor, Smuggling, smuggling
from ehr_rationale.rivals.contest import in_background
from ehr_rationale.rivals.fitted import Rivals
from ehr_rationale.schema import TEST, VAL
from ehr_rationale.scorecard.fitting import Fitted, fit_scorecard
from ehr_rationale.scorecard.twins import twins
from ehr_rationale.settings import Settings
from ehr_rationale.study.cohort import Cohort

if TYPE_CHECKING:
    from ehr_rationale.networks.training.fitting import FitMethod

CALIBRATION_EXAMPLES, AUDIT_EXAMPLES = 50_000, 10_000
MISSING_MARKS = (
    "--method expred learns from marked rationales, and none were given. Give --rationales FILE (patient_id and code, "
    "or a list of codes; `marks=` in the estimator), or use --method causal, which needs none."
)


@dataclass(frozen=True)
class Fit:
    model: Model
    material: Material
    rivals: Rivals
    audit: Smuggling | None
    history: list[dict[str, Any]]  # a record of each epoch


def alone(*arguments: Any, **named: Any) -> Any:
    """Trains a network on this process. Torch is imported only if one is wanted."""
    from ehr_rationale.networks.training.fitting import fit_method

    return fit_method(*arguments, **named)


def check_marks(settings: Settings, has_marks: bool) -> None:
    if settings.training.method == "expred" and not has_marks:
        raise InputError(MISSING_MARKS)


def fit(
    cohort: Cohort,
    settings: Settings,
    observer: Observer,
    *,
    marks: Marks | None = None,
    sample_weight: Array | None = None,
    assumptions: tuple[str, ...] = (),
    folder: Path | None = None,
    fit_method: "FitMethod" = alone,
) -> Fit:
    """Learns from the training split and chooses on validation. Given a folder, tokens wait there and not in memory."""
    check_marks(settings, marks is not None)
    material, training = Material.of(cohort, settings, observer, marks, sample_weight, folder), settings.training
    splits, space, is_default = material.splits, material.tokenizer.space, training.recipe == "necessity"
    review, fitted = Review.of(material.tokenizer, cohort, training.scorecard), None
    with in_background(splits, space, training) as rivals:
        if training.screen:
            observer.begin("Fitting the scorecard")
            fitted = fit_scorecard(
                splits,
                space,
                review,
                raising_only=training.scorecard.raising_only,
                with_courses=is_default,
                teacher=lambda examples: rivals().taught(examples, space),
            )
        recipe = (splits, space, training, fit_method, observer)
        for candidate in scorecards(fitted, review, *recipe) if is_default and fitted else networks(fitted, *recipe):
            observer.begin("Calibrating")
            card = _card(candidate, fitted, material, rivals(), settings).model_copy(
                update={"assumptions": assumptions}
            )
            model = Model(card, material.tokenizer, candidate.method, candidate.scorecard)
            observer.begin("Auditing the rationales")
            audit = _audit(model, material, rivals()) if training.audit and training.method != "full" else None
            if audit is None or not audit.fires:
                return Fit(model, material, rivals(), audit, candidate.history)
    raise TrainingError(
        "The model failed its audit, so it was not saved: which facts it shows tells more than the facts do. "
        "Give a larger --budget, or leave out --method, --objective and --preset. "
        "To study this model all the same, add --resume --no-audit."
    )


def _outcome(
    candidate: Candidate, fitted: Fitted | None, material: Material, rivals: Rivals, prevalence: float | None
) -> Outcome:
    scorecard, splits, whole = candidate.scorecard, material.splits, material.part(VAL).sample(CALIBRATION_EXAMPLES)
    val = whole if scorecard is None else scorecard.applied(whole)
    shown = candidate.method.rationales(val)
    expected = None
    if fitted is not None:
        beyond = rivals.taught(whole, material.tokenizer.space) - fitted.scorecard.on_every_fact(whole)
        expected = Expected(expit(fitted.log_odds(whole)), len(splits.train) / (len(splits.train) + len(val)), beyond)
    return fit_outcome(
        candidate.method.logits(shown),
        val,
        shown,
        base_rate=float(
            sum(part.weights @ part.labels for part in splits) / sum(part.weights.sum() for part in splits)
        ),
        prevalence=prevalence,
        scorecard=scorecard,
        expected=expected,
        earlier=material.earlier,
    )


def _card(candidate: Candidate, fitted: Fitted | None, material: Material, rivals: Rivals, settings: Settings) -> Card:
    card = Card(
        kind="codes",
        settings=settings,
        spec=material.tokenizer.spec,
        network=candidate.network,
        encoder_gain=candidate.encoder_gain,
        outcome=_outcome(candidate, fitted, material, rivals, settings.training.prevalence),
    )
    if fitted is None:
        return card
    pairs = tuple(twins(fitted.scorecard, material.splits.train, material.tokenizer.space))
    return card.model_copy(
        update={"dropped": _dropped(fitted, material), "twins": pairs, "is_taught": fitted.is_taught}
    )


def _dropped(fitted: Fitted, material: Material) -> tuple[DroppedFact, ...]:
    """A site at which too few had the fact is not named."""
    if not fitted.shortcuts:
        return ()
    names = sites_of(material.cohort.examples).unique().sort()
    return tuple(
        DroppedFact(
            token=shortcut.node,
            effects={
                name: round(float(effect), 2)
                for name, effect, carriers in zip(names, shortcut.effects, shortcut.carriers, strict=False)
                if carriers >= MIN_PEOPLE and not np.isnan(effect)
            },
        )
        for shortcut in fitted.shortcuts
    )


def _audit(model: Model, material: Material, rivals: Rivals) -> Smuggling:
    """On the test patients or, where there are none, on validation."""
    held_out = material.part(TEST if len(material.rows(TEST)) else VAL).sample(AUDIT_EXAMPLES)
    courses = model.scorecard.courses if model.scorecard else ()
    auditor = Auditor.of(rivals, material.tokenizer.space, courses, material.splits.val.sample(CALIBRATION_EXAMPLES))
    examples = model.applied(held_out)
    selection = model.method.select(examples)
    risks = model.card.outcome.risk(model.method.logits(model.method.shown(examples, selection)))
    found = smuggling(held_out, selection.kept, risks, auditor.read)
    # Where there is nothing to pass on, passing shows nothing. And a scorecard, like the auditor, never saw a selection
    # while it learned, so it has no way to read one: its lead shows only that the auditor is the weaker model.
    is_moot = not model.card.outcome.beats_chance or (found.fires and model.card.network == "none")
    return found._replace(fires=False, verdict="inconclusive") if is_moot else found
