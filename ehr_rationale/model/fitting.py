"""Fitting a model of facts: what comes before its networks, and after them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.facts.marks import Marks
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.model.card import Card, DroppedFact
from ehr_rationale.model.fitted import Model
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.devices import threads_for
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.networks.training.fitting import TrainingInput
from ehr_rationale.observer import Observer
from ehr_rationale.pretraining.vectors import CodeVectors
from ehr_rationale.risk.calibrating import Expected, fit_outcome
from ehr_rationale.risk.censoring import FollowUp, statuses
from ehr_rationale.schema import TEST, TRAIN, VAL
from ehr_rationale.scorecard.fitting import Screening, fit_screen
from ehr_rationale.scorecard.twins import twins
from ehr_rationale.settings import Settings
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import Examples, Splits

CALIBRATION_EXAMPLES = 50_000
# The screen's opinion weighs as much as the labels of a cohort with this many cases.
ANCHOR_CASES = 1500
EARLIER_SHARES = (0.25, 0.5, 0.75)  # of the horizon
MIN_SITE_PATIENTS = 11


def follow_up_of(people: pl.DataFrame) -> FollowUp:
    return FollowUp(people["followup_days"].to_numpy(), people["event"].to_numpy())


def _with_censoring(
    examples: Examples, cohort: Cohort, tokenizer: CodeTokenizer, horizon: int
) -> tuple[Examples, dict[int, float]]:
    """Weights for the training and validation examples, and the share of their cases that came by earlier days."""
    rows = np.flatnonzero(cohort.examples["split"] != TEST)
    days = sorted({round(share * horizon) for share in EARLIER_SHARES} - {0, horizon})
    found = statuses(examples.take(rows), tokenizer.space, follow_up_of(cohort.examples).take(rows), horizon, days)
    rates = {day: np.average(status.labels, weights=status.weights) for day, status in found.items()}
    weights = np.zeros(len(examples), np.float32)
    weights[rows] = found[horizon].weights
    return replace(examples, weights=weights), {day: float(rates[day] / max(rates[horizon], 1e-9)) for day in days}


@dataclass(frozen=True)
class FactFit:
    """Everything that is learned without gradients."""

    cohort: Cohort
    settings: Settings
    tokenizer: CodeTokenizer
    examples: Examples  # the whole cohort's, screened
    screening: Screening | None
    earlier: dict[int, float]  # with follow-up times, the share of cases that came by some days before the horizon

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        settings: Settings,
        observer: Observer,
        marks: Marks | None = None,
        folder: Path | None = None,
    ) -> "FactFit":
        return cls.encoded(cohort, settings, observer, marks, folder).screened(observer)

    @classmethod
    def encoded(
        cls, cohort: Cohort, settings: Settings, observer: Observer, marks: Marks | None, folder: Path | None
    ) -> "FactFit":
        """As far as the screen. Given a folder, tokens wait there and not in memory."""
        training = settings.training
        earlier: dict[int, float] = {}
        observer.begin("Encoding histories")
        pretrained = CodeVectors.load(Path(training.facts.pretrained)) if training.facts.pretrained else None
        tokenizer = CodeTokenizer.fit(cohort, training, pretrained)
        examples = tokenizer.examples(cohort, folder, marks)
        if settings.design.time_to_event:
            observer.begin("Allowing for people who left")
            examples, earlier = _with_censoring(examples, cohort, tokenizer, settings.design.horizon or 0)
        return cls(cohort, settings, tokenizer, examples, None, earlier)

    def screened(self, observer: Observer) -> "FactFit":
        training = self.settings.training
        if not training.screen:
            return self
        observer.begin("Screening facts")
        train, val = self.splits
        screening = fit_screen(train, self.tokenizer.space, val, training.necessity.raising_only)
        return replace(self, examples=screening.screen.applied(self.examples), screening=screening)

    def rows(self, split: str) -> Array:
        rows = np.flatnonzero(self.cohort.examples["split"] == split)
        return self.rows(TRAIN) if split == VAL and not self.examples.weights[rows].any() else rows

    @property
    def splits(self) -> Splits:
        """Those whose outcome was seen."""
        parts = (self.examples.take(self.rows(split)) for split in (TRAIN, VAL))
        return Splits(*(part.take(part.weights > 0) for part in parts))

    def training_input(self) -> TrainingInput:
        training, space, splits = self.settings.training, self.tokenizer.space, self.splits
        if self.screening is None:
            return TrainingInput(splits, Blueprint.new(training, space))
        cases = np.bincount(splits.train.labels, minlength=2).min()
        anchor = ANCHOR_CASES / (ANCHOR_CASES + cases) if training.anchor else 0
        guided = Splits(*(self._guided(part, self.screening, anchor) for part in splits))
        return TrainingInput(guided, Blueprint.new(training, space, splits.train, self.screening.screen.interactions))

    @staticmethod
    def _guided(examples: Examples, screening: Screening, anchor: float) -> Examples:
        """The networks start from each site's own rate, so that they need not learn it from its habits.

        Their labels are drawn towards the screen's risk: the fewer the cases, the less noise is left to fit.
        """
        targets = (1 - anchor) * examples.labels + anchor * screening.risks(examples)
        offsets = examples.offsets + screening.site_shifts(examples)
        return replace(examples, offsets=offsets, targets=targets.astype(np.float32))

    def model(self, method: Method) -> Model:
        """With the trained method, calibrated."""
        rows, splits = self.rows(VAL), self.splits
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:CALIBRATION_EXAMPLES])
        val, screen = self.examples.take(rows), self.screening.screen if self.screening else None
        with threads_for(self.settings.training.network):
            shown = method.rationales(val)
            logits = method.logits(shown)
        training_share = len(splits.train) / (len(splits.train) + len(val))
        outcome = fit_outcome(
            logits,
            val,
            shown,
            base_rate=float(sum(p.weights @ p.labels for p in splits) / sum(p.weights.sum() for p in splits)),
            prevalence=self.settings.training.prevalence,
            screen=screen,
            expected=Expected(self.screening.risks(val), training_share) if self.screening else None,
            earlier=self.earlier,
        )
        card = Card(
            kind="codes",
            settings=self.settings,
            spec=self.tokenizer.spec,
            outcome=outcome,
            dropped=self._dropped(),
            twins=tuple(twins(splits.train, self.tokenizer.space)) if screen else (),
        )
        return Model(card, self.tokenizer, method, screen)

    def _dropped(self) -> tuple[DroppedFact, ...]:
        if self.screening is None or not self.screening.shortcuts:
            return ()
        names = self.cohort.examples["site"].fill_null("").unique().sort()
        return tuple(
            DroppedFact(
                token=shortcut.node,
                effects={
                    name: None if np.isnan(effect) or carriers < MIN_SITE_PATIENTS else round(float(effect), 2)
                    for name, effect, carriers in zip(names, shortcut.effects, shortcut.carriers, strict=False)
                },
            )
            for shortcut in self.screening.shortcuts
        )
