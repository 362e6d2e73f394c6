"""What was done in a run, in sentences, under the items of TRIPOD+AI's Methods (Collins et al., BMJ 2024)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from ehr_rationale.evaluation.scored import Scored
from ehr_rationale.metrics.discrimination import RESAMPLES
from ehr_rationale.observer import counted
from ehr_rationale.reports.characteristics import left_early
from ehr_rationale.reports.wording import percent, risk_of
from ehr_rationale.rivals.names import IN_A_SENTENCE
from ehr_rationale.runs.run import Run
from ehr_rationale.schema import TRAIN
from ehr_rationale.settings.training import Training
from ehr_rationale.study.description import describe_study, listing
from ehr_rationale.study.splits import with_splits
from ehr_rationale.tokens.sampling import sample_size
from ehr_rationale.vocab.systems import COVARIATE

_RECIPES = {
    "necessity": "The predictor learned from shortlists. The selector then learned how far each fact moves it.",
    "equation3": "They were trained together, by the causal objective of Zhang et al. (2022).",
    "bounded": "They were trained together, by a bounded form of the causal objective of Zhang et al. (2022).",
    "vib": "They were trained together, through a variational information bottleneck.",
    "expred": "They were trained by ExPred, from rationales that came with the data.",
}


class Item(NamedTuple):
    number: str
    name: str
    sentences: list[str]


@dataclass(frozen=True)
class Methods:
    run: Run
    scored: Scored

    def items(self) -> list[Item]:
        study = describe_study(self.run.card.settings.design, self.run.cohort)
        sentences: dict[tuple[str, str], Iterable[str]] = {
            ("5b and 6", "Data and participants"): [*self._data(), *study["Population"]],
            ("7", "Data preparation"): self._preparation(),
            ("8a", "Outcome"): [*study["Outcome"], *study.get("Definitions", [])],
            ("9", "Predictors and their screening"): [*study["History"], *self._predictors(), *self._screening()],
            ("11", "Missing data"): self._missing(),
            ("12a to 12c", "The model and its fitting"): [*self._splitting(), *self._model()],
            ("12d", "Differences between sites"): self._sites(),
            ("12e and 12g", "Measures of performance"): self._measures(),
            ("12f", "Updating"): self._updating(),
            ("13", "Class imbalance"): self._imbalance(),
            ("14", "Fairness"): self._fairness(),
            ("15", "Model output"): self._output(),
            ("16", "Development against evaluation"): self._setting(),
        }
        return [Item(number, name, list(said)) for (number, name), said in sentences.items()]

    @property
    def _training(self) -> Training:
        return self.run.card.settings.training

    @cached_property
    def _trained_on(self) -> pl.DataFrame | None:
        """None for a model on its own, and for a recalibrated one, whose run holds other patients."""
        if not self.run.is_whole or self.run.card.recalibration:
            return None
        train = self.run.scores().filter(split=TRAIN).drop("rationale").collect()
        return train.filter(~left_early(train, self.run.card.settings.design))

    def _data(self) -> Iterator[str]:
        people = (self.scored.cohort if self.scored.is_external else self.run.cohort).examples
        months = people["index_date"].drop_nulls().sort().dt.strftime("%B %Y")
        if len(months):
            first, last = months[0], months[-1]
            yield f"Index dates are in {first}." if first == last else f"Index dates run from {first} to {last}."
        if "site" in people.columns:
            yield f"The data has {counted(people['site'].drop_nulls().n_unique(), 'site')}."

    def _preparation(self) -> Iterator[str]:
        facts, spec = self._training.facts, self.run.card.facts
        yield "Codes were put in one spelling, and repeats of an event were dropped. The flow table counts every row."
        if spec.shares_eras:
            yield "An ICD-9-CM code is read as its ICD-10-CM equivalent."
        yield (
            f"A code seen in fewer than {facts.min_patients} training patients is read as its nearest broader category "
            "that had enough, or else as an unknown code."
        )
        if self.run.tokenizer.vocabulary.scales:
            yield (
                "A reading is ranked among training patients' readings of the same test in the same unit. "
                "One far beyond all of those is left out."
            )

    def _predictors(self) -> Iterator[str]:
        vocabulary, known = self.run.tokenizer.vocabulary, self.run.card.facts.demographics
        table = vocabulary.table.filter(pl.col("code_system") != "")
        covariates = table.filter(code_system=COVARIATE)["code"].str.split("=").list.first().unique().sort()
        coded = table.filter(pl.col("code_system") != COVARIATE)
        measured = coded["quantiles"].count()
        kinds = [f"{len(coded) - measured:,} codes and categories"] if len(coded) > measured else []
        kinds += [counted(measured, "measurement")] if measured else []
        kinds += [f"the patient columns {listing(covariates.to_list(), 'and')}"] if len(covariates) else []
        kinds += ["age"] * known.has_age + ["sex"] * bool(known.sexes)
        yield f"Everything in it was a candidate: {listing(kinds, 'and') or 'no code was common enough'}."
        if self.run.card.facts.reads_dates and self.run.card.facts.timing != "none":
            yield "A code comes with its dates."
        if measured:
            yield "A measurement gives its last, lowest, highest and mean value and its trend."
        if self._training.facts.pretrained:
            yield "Codes start from vectors that were learned without labels, on other records."

    def _screening(self) -> Iterator[str]:
        if self.run.scorecard is None:
            yield "Nothing was screened out before the networks were trained."
            return
        kind = "a sparse logistic regression"
        yield f"Candidates were screened against the outcome in the training patients, by {kind}."
        if self._training.recipe != "necessity":
            yield "The screen's score for each fact is one of the networks' inputs."
            return
        weights = self.run.scorecard.weights
        kept = weights[weights.any(1)]
        yield (
            f"It kept {counted(len(np.unique(kept, axis=0)), 'distinct effect')}, which {len(kept):,} of them have as "
            "their own or as their category's. "
            "Only a patient's strongest such facts, their shortlist, can become reasons."
        )

    def _missing(self) -> Iterator[str]:
        known = self.run.card.facts.demographics
        yield "A code or test that is not on record is absent, and is not imputed. An empty history is still scored."
        if known.has_age:
            usual = known.usual_age
            yield "An unknown age is read as unknown." if usual is None else f"An unknown age is taken to be {usual:g}."
        if known.sexes:
            between = f"gives a risk between those for {' and '.join(known.sexes)}"
            yield f"An unknown sex {'is read as unknown' if known.sex_shares is None else between}."

    def _splitting(self) -> Iterator[str]:
        design, sets = self.run.card.settings.design, "training, validation and test sets"
        if design.split_by != "patient":
            yield f"Patients were divided into {sets} by {design.split_by}."
        elif self._trained_on is None:
            yield f"In development, whole patients were divided into {sets}."
        else:
            people = self.run.cohort.examples
            drawn = with_splits(people.with_columns(split=pl.lit(None, pl.String)), design)["split"]
            is_random = (drawn == people["split"]).all()
            yield f"Whole patients were divided into {sets}, {'at random' if is_random else 'as the data gave them'}."
        yield "Early stopping and calibration used the validation patients. The test patients chose nothing."

    def _model(self) -> Iterator[str]:
        training, network = self._training, self._training.network
        own_size = f"({counted(network.layers, 'layer')} of width {network.width})"
        size = f"from {network.encoder}" if network.encoder else own_size
        if not training.selects:
            yield f"A BERT-style encoder {size} gives the risk from the whole history."
            return
        budget = f"{training.budget:.0%} of the" if training.budget < 1 else f"{training.budget:,.0f}"
        only = " that raise the risk" if training.scorecard.raising_only else ""
        yield f"A selector picks at most {budget} facts{only}, and a predictor gives the risk from those."
        yield f"Each is a BERT-style encoder {size}. {_RECIPES[training.recipe]}"
        if training.guaranteed:
            yield "Nothing else of the history reaches the predictor."
        if self.run.card.settings.design.time_to_event:
            yield "Patients whose outcome was seen are weighted by the inverse of their chance of staying in view."

    def _sites(self) -> Iterator[str]:
        column = self.run.card.settings.reading.site_column
        if column is None or not self._training.screen:
            yield "No differences between sites were allowed for."
            return
        dropped = len(self.run.card.dropped)
        yield f"Each value of {column} is a site, with its own rate in training. A risk does not depend on the site."
        yield (
            "Each fact's effect was compared across the training sites by Cochran's test, and "
            f"{counted(dropped, 'fact')} that clearly differed {'was' if dropped == 1 else 'were'} dropped."
        )

    def _measures(self) -> Iterator[str]:
        yield (
            "Risks come from the saved model, as the predict command gives them. Discrimination is measured by AUC and "
            f"AUPRC, with 95% intervals from {RESAMPLES:,} bootstrap samples of whole patients; calibration by its "
            "slope, intercept and curve; and clinical use by net benefit."
        )
        if rivals := [IN_A_SENTENCE[name] for name in self.scored.rivals]:
            yield f"The same patients and samples compare it with {listing(rivals, 'and')}."

    def _updating(self) -> Iterator[str]:
        done = self.run.card.recalibration
        if done is None:
            yield "The model has not been updated since it was trained."
        else:
            what = "slope and intercept were" if done.fits_slope else "intercept was"
            yield f"Its {what} fitted again to a local sample. The networks were left as they were."

    def _imbalance(self) -> Iterator[str]:
        yield from self._sampling()
        yield "Risks were then calibrated on validation patients, with the classes in the shares that they came in."
        if prevalence := self._training.prevalence:
            yield f"They are corrected to a prevalence of {percent(prevalence)}."

    def _sampling(self) -> Iterator[str]:
        train = self._trained_on
        if train is None:
            yield "In a large cohort, training samples controls and corrects for it. The first run's report says if so."
            return
        size = sample_size(float(train["history_codes"].to_numpy().mean()))
        seen = len(train)
        is_sampled = self._training.screen and seen > size
        if is_sampled:
            yield (
                f"To bound its cost, the screen was fitted to a sample of {size:,} that spares the rarer class, "
                "and its intercept was corrected for that."
            )
        if not is_sampled:
            yield "The cohort was small enough for the model to be fitted without sampling either class."

    def _fairness(self) -> Iterator[str]:
        yield "Nothing was done to make performance equal between groups. It is given for each under item 23a."

    def _output(self) -> Iterator[str]:
        reasons = ", with the facts that it was made from" if self._training.selects else ""
        yield f"The output is the risk of {risk_of(self.run.card.settings)}{reasons}."
        yield "The model does not classify. The thresholds under item 23a are there to be compared."

    def _setting(self) -> Iterator[str]:
        if self.scored.is_external:
            yield "These patients come from other files, read under the same study. Item 20c shows how they differ."
        elif self.run.card.recalibration:
            yield "The test patients were held out of the local sample that the model was recalibrated to."
        else:
            yield "The test patients come from the same files as the training patients, so validation is internal."
