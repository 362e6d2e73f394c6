"""What was done in a run, in sentences, under the items of TRIPOD+AI's Methods (Collins et al., BMJ 2024)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from ehr_rationale.evaluation.scored import Scored, left_early
from ehr_rationale.metrics.discrimination import RESAMPLES
from ehr_rationale.observer import counted
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.reports import model_notes
from ehr_rationale.reports.wording import percent, risk_of
from ehr_rationale.rivals.names import IN_A_SENTENCE
from ehr_rationale.runs.run import Run
from ehr_rationale.schema import TRAIN
from ehr_rationale.settings.training import Training
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.description import describe_study, listing
from ehr_rationale.study.splits import with_splits
from ehr_rationale.tokens.sampling import sample_size
from ehr_rationale.vocab.systems import COVARIATE, DIAGNOSES, HIERARCHICAL, ICD9CM

_RECIPES = {
    "necessity": "The predictor learned from a regression's choice of facts, and the selector from the predictor.",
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
    size_sentences: list[str]

    def items(self) -> list[Item]:
        """Those that this study gives nothing to say of are left out."""
        run, study = self.run, describe_study(self.run.card.settings.design, self._cohort)
        sentences: dict[tuple[str, str], Iterable[str]] = {
            ("5b and 6", "Data and participants"): [*self._data(), *study["Population"]],
            ("7", "Data preparation"): self._preparation(),
            ("8a", "Outcome"): [*study["Outcome"], *study.get("Definitions", [])],
            ("9", "Predictors"): [*study["History"], *self._predictors(), *model_notes.review(run)],
            ("10", "Sample size"): self.size_sentences,
            ("11", "Missing data"): self._missing(),
            ("12a to 12c", "The model and its fitting"): [*self._splitting(), *self._model(), *self._sites()],
            ("12e and 12g", "Measures of performance"): self._measures(),
            ("12f", "Updating"): self._updating(),
            ("13", "Class imbalance"): self._imbalance(),
            ("14", "Fairness"): ["Nothing was done to make performance equal between groups. Item 23a compares them."],
            ("15", "Model output"): self._output(),
            ("16", "Development against evaluation"): self._setting(),
        }
        items = (Item(number, name, list(said)) for (number, name), said in sentences.items())
        return [item for item in items if item.sentences]

    @property
    def _training(self) -> Training:
        return self.run.card.settings.training

    @property
    def _cohort(self) -> Cohort:
        return self.scored.cohort if self.scored.is_external else self.run.cohort

    @cached_property
    def _trained_on(self) -> pl.DataFrame | None:
        """None for a model on its own, and for a recalibrated one, whose run holds other patients."""
        if not self.run.is_whole or self.run.card.recalibration:
            return None
        train = self.run.scores().filter(split=TRAIN).drop("rationale").collect()
        return train.filter(~left_early(train, self.run.card.settings.design))

    def _data(self) -> Iterator[str]:
        people = self._cohort.examples
        dates = people.drop_nulls("index_date").unique("patient_id", keep="first")["index_date"].sort()
        if len(dates) >= 2 * MIN_PEOPLE:
            # The very first and last are some one patient's.
            first, last = (f"{dates[place]:%B %Y}" for place in (MIN_PEOPLE - 1, -MIN_PEOPLE))
            span = f"in {first}" if first == last else f"from {first} to {last}"
            yield f"Nearly all patients have their first index date {span}."
        if "site" in people.columns:
            yield f"The data has {counted(people['site'].drop_nulls().n_unique(), 'site')}."

    def _preparation(self) -> Iterator[str]:
        systems, fewest = set(self._cohort.codes["code_system"]), self._training.facts.fewest
        yield "Repeats of an event were dropped. The flow table counts every row."
        if self.run.card.facts.shares_eras and ICD9CM in systems:
            yield "An ICD-9-CM code is read as its ICD-10-CM equivalent."
        category = "its nearest broader category that had enough, or else as " * bool(systems & {*HIERARCHICAL})
        yield f"What fewer than {fewest} training patients had is read as {category}an unknown fact."
        if self.run.tokenizer.vocabulary.scales:
            yield (
                "A reading is ranked among training patients' readings of the same test in the same unit. "
                "One far beyond all of those is left out."
            )

    def _predictors(self) -> Iterator[str]:
        vocabulary, spec = self.run.tokenizer.vocabulary, self.run.card.facts
        table = vocabulary.table.filter(pl.col("code_system") != "")
        covariates = table.filter(code_system=COVARIATE)["code"].str.split("=").list.first().unique().sort()
        coded = table.filter(pl.col("code_system") != COVARIATE)
        measured = coded["quantiles"].count()
        kinds = [f"{len(coded) - measured:,} codes and categories"] if len(coded) > measured else []
        kinds += [counted(measured, "measurement")] if measured else []
        kinds += [f"the patient columns {listing(covariates.to_list(), 'and')}"] if len(covariates) else []
        kinds += ["age"] * spec.demographics.has_age + ["sex"] * bool(spec.demographics.sexes)
        yield f"Everything in it was a candidate fact: {listing(kinds, 'and') or 'no code was common enough'}."
        if spec.reads_dates and spec.timing != "none":
            yield "A fact comes with its dates."
        if measured:
            yield "A measurement is summed up by such things as its last, lowest and highest value and its trend."
        if self._training.facts.pretrained:
            yield "Codes start from vectors that were learned without labels, on other records."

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
        yield "The validation patients chose and calibrated the model. The test patients measured and audited it."

    def _model(self) -> Iterator[str]:
        card, budget = self.run.card, self._training.budget
        most = f"{budget:.0%} of the" if budget < 1 else f"{budget:,.0f}"
        most += " facts that raise the risk" if self._training.scorecard.raising_only else " facts"
        yield from self._scorecard(most) if card.network in ("none", "encoder") else self._networks(most)
        if self._training.guaranteed:
            yield "The risk is made from the shown facts alone, and nothing else of the history reaches it."
        if left_early(self._cohort.examples, card.settings.design).any():
            yield "Patients whose outcome was seen are weighted by the inverse of their chance of staying in view."

    def _scorecard(self, most: str) -> Iterator[str]:
        card, scorecard, size = self.run.card, self.run.scorecard, self._training.network
        assert scorecard is not None
        # Codes that only borrow their category's weights are one effect.
        effects = len(np.unique(scorecard.weights[scorecard.weights.any(1)], axis=0))
        yield (
            "The model is a scorecard: a logistic regression with a spike-and-slab prior, in which each fact adds its "
            f"own term to the log odds. It kept {counted(effects, 'distinct effect')}, each a sum of a few curves."
        )
        if any(system in DIAGNOSES for system in self._cohort.codes["code_system"].unique()):
            unless = ", unless the review frees it" if self._training.scorecard.lowers else ""
            yield f"A disease never lowers the risk{unless}."
        yield "No finding counts against the direction that it has by itself in the training patients."
        if scorecard.courses:
            found = counted(len(scorecard.courses), "course")
            yield f"A search for relations in time among the facts found {found}, each with a term of its own."
        if card.is_taught:
            yield "The rivals knew more than it on validation, so it was fitted again to their risks."
        yield f"A patient's page shows at most {most}, those that move their risk most."
        if card.encoder_gain is not None:
            yield (
                f"A BERT-style encoder ({counted(size.layers, 'layer')} of width {size.width}) was trained to correct "
                "the scorecard from the shown facts' events, in order."
            )
            yield from model_notes.encoder(self.run)

    def _networks(self, most: str) -> Iterator[str]:
        training, network = self._training, self._training.network
        own_size = f"({counted(network.layers, 'layer')} of width {network.width})"
        size = f"from {network.encoder}" if network.encoder else own_size
        if self.run.scorecard is not None:
            yield "A sparse logistic regression on the training patients gives the networks a score for each fact."
        if not training.selects:
            yield f"A BERT-style encoder {size} gives the risk from the whole history."
            return
        yield f"A selector picks at most {most}, and a predictor gives the risk from those."
        yield f"Each is a BERT-style encoder {size}. {_RECIPES[training.recipe]}"

    def _sites(self) -> Iterator[str]:
        if self.run.scorecard is None or not (self.run.card.dropped or "site" in self._cohort.examples.columns):
            return
        dropped = len(self.run.card.dropped)
        yield (
            "A risk does not depend on the site. Where training had several, each had its own rate, and each fact's "
            f"effect was compared across them by Cochran's test. {counted(dropped, 'fact')} clearly differed and "
            f"{'was' if dropped == 1 else 'were'} dropped."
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
            yield f"Its {what} fitted again to a local sample. The rest was left as it was."

    def _imbalance(self) -> Iterator[str]:
        yield from self._sampling()
        yield "Risks were then calibrated on validation patients, with the classes in the shares that they came in."
        if prevalence := self._training.prevalence:
            yield f"They are corrected to a prevalence of {percent(prevalence)}."

    def _sampling(self) -> Iterator[str]:
        if (train := self._trained_on) is None:
            yield "In a large cohort, training samples controls and corrects for it. The first run's report says if so."
        elif self.run.scorecard and len(train) > (size := sample_size(train["history_codes"].to_numpy().mean())):
            yield (
                f"To bound its cost, the regression was fitted to a sample of {size:,} that spares the rarer class, "
                "and its intercept was corrected for that."
            )
        else:
            yield "The model was fitted without sampling either class."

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
