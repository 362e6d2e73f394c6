"""A cohort as something to learn from: its tokens, its weights and its splits."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.facts.marks import Marks
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.observer import Observer
from ehr_rationale.pretraining.vectors import CodeVectors
from ehr_rationale.risk.censoring import FollowUp, statuses
from ehr_rationale.schema import TEST, TRAIN, VAL
from ehr_rationale.settings import Settings
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import Examples, Splits

EARLIER_SHARES = (0.25, 0.5, 0.75)  # of the horizon


def _with_censoring(
    examples: Examples, cohort: Cohort, tokenizer: CodeTokenizer, horizon: float
) -> tuple[Examples, dict[int, float]]:
    """Weights for those who stayed in view, and the share of the cases that came by earlier days."""
    follow_up = FollowUp.of(cohort.examples)
    rows = np.flatnonzero(cohort.examples["split"] != TEST)
    days = sorted({round(share * horizon) for share in EARLIER_SHARES} - {0, horizon})
    found = statuses(examples.take(rows), tokenizer.space, follow_up.take(rows), horizon, days)
    rates = {day: np.average(status.labels, weights=status.weights) for day, status in found.items()}
    weights = np.zeros(len(examples), np.float32)
    if len(rows) < len(examples):
        # Test patients' weights draw on everyone, and nobody else's draw on them.
        weights[:] = statuses(examples, tokenizer.space, follow_up, horizon)[horizon].weights
    weights[rows] = found[horizon].weights
    return replace(examples, weights=weights), {day: float(rates[day] / max(rates[horizon], 1e-9)) for day in days}


@dataclass(frozen=True)
class Material:
    cohort: Cohort
    tokenizer: CodeTokenizer
    examples: Examples  # the whole cohort's
    earlier: dict[int, float]  # with follow-up times, the share of cases that came by some days before the horizon

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        settings: Settings,
        observer: Observer,
        marks: Marks | None,
        sample_weight: Array | None,
        folder: Path | None,
    ) -> "Material":
        observer.begin("Encoding histories")
        chosen, earlier = settings.training.facts, dict[int, float]()
        pretrained = CodeVectors.load(Path(chosen.pretrained)) if chosen.pretrained else None
        tokenizer = CodeTokenizer.fit(cohort, settings.training, pretrained)
        examples = tokenizer.examples(cohort, folder, marks)
        if settings.design.time_to_event:
            observer.begin("Allowing for people who left")
            examples, earlier = _with_censoring(examples, cohort, tokenizer, settings.design.horizon or 0)
        if sample_weight is not None:
            weights = examples.weights * sample_weight / sample_weight[sample_weight > 0].mean()
            examples = replace(examples, weights=weights.astype(np.float32))
        return cls(cohort, tokenizer, examples, earlier)

    def rows(self, split: str) -> Array:
        rows = np.flatnonzero(self.cohort.examples["split"] == split)
        return self.rows(TRAIN) if split == VAL and not self.examples.weights[rows].any() else rows

    def part(self, split: str) -> Examples:
        return self.examples.take(self.rows(split))

    @cached_property
    def splits(self) -> Splits:
        """Those whose outcome was seen."""
        return Splits(*(part.take(part.weights > 0) for part in map(self.part, (TRAIN, VAL))))
