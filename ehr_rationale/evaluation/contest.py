"""Fitting the rivals on a second core, while the first fits the screen and the networks."""

from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from threading import Event
from typing import NamedTuple, Self

import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.evaluation.baselines import baseline_scores, censoring_weights, rival_aucs
from ehr_rationale.model.fitting import FactFit
from ehr_rationale.rivals.fitted import Rivals
from ehr_rationale.schema import TEST, VAL
from ehr_rationale.scorecard.screen import Screen


class Standings(NamedTuple):
    rivals: Rivals
    validation_aucs: dict[str, float | None]
    baselines: pl.DataFrame  # of the test examples


class _Fitted(NamedTuple):
    rivals: Rivals
    val: pl.DataFrame
    test: pl.DataFrame


class Contest:
    """Starts on entering. Leaving early, as on Ctrl-C, ends the fit at its next step."""

    def __init__(self, encoded: FactFit) -> None:
        self._fit, self._is_closed = encoded, Event()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="rivals")

    def __enter__(self) -> Self:
        self._fitting = self._thread.submit(self._fit_and_score)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed.set()
        self._thread.shutdown()

    def _checkpoint(self) -> None:
        if self._is_closed.is_set():
            raise CancelledError

    def _fit_and_score(self) -> _Fitted:
        fit, space = self._fit, self._fit.tokenizer.space
        rivals = Rivals.fit(fit.splits, space, fit.settings.training, self._checkpoint)

        def scores(split: str, weights: Array) -> pl.DataFrame:
            rows = fit.rows(split)
            risks = rivals.risks(fit.examples.take(rows), space, self._checkpoint) if len(rows) else {}
            return baseline_scores(replace(fit.cohort, examples=fit.cohort.examples[rows]), risks, weights[rows])

        with_test = censoring_weights(fit.cohort, fit.examples, space, fit.settings.design)
        return _Fitted(rivals, scores(VAL, fit.examples.weights.astype(float)), scores(TEST, with_test))

    def standings(self, screen: Screen | None) -> Standings:
        """Waits for the rivals, and adds the screen to them."""
        rivals, val, test = self._fitting.result()
        val_examples, test_examples = (self._fit.examples.take(self._fit.rows(split)) for split in (VAL, TEST))
        val = val.with_columns(**rivals.screen_risks(val_examples, screen))
        if len(test):
            test = test.with_columns(**rivals.screen_risks(test_examples, screen))
        return Standings(rivals, rival_aucs(val, val_examples.labels), test)
