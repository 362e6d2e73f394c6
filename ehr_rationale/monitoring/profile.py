"""Training's patients in aggregate. The profile travels in model/, so it names no one and no rare code."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.files import write_text
from ehr_rationale.manifest import damaged
from ehr_rationale.monitoring.aspects import UNKNOWN_FACTS, Topic, aspects_of, unknown_shares
from ehr_rationale.monitoring.recognition import VALUES
from ehr_rationale.monitoring.tally import Tally
from ehr_rationale.schema import TEST, VAL
from ehr_rationale.settings.base import Frozen
from ehr_rationale.settings.training import Training
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab.systems import COVARIATE

PROFILE = "profile.json"
MIN_PATIENTS = 11
MOST_DRIVERS = 50
COMMON_SHARE = 0.005
CUT_SHARES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


class Distribution(Frozen):
    """Of one number over patients. A share is the distribution of 0 and 1."""

    patients: int
    cuts: tuple[float, ...]
    above: tuple[int, ...]  # patients above each cut
    mean: float
    median: float
    is_share: bool

    @classmethod
    def of(cls, numbers: Array, least: int) -> "Distribution":
        """The cuts stop `least` patients short of each end, so that none is anyone's extreme value."""
        is_share, tail = numbers.dtype == bool, min(0.5, least / len(numbers))
        numbers = np.sort(numbers.astype(float))
        cuts = [0.5] if is_share else sorted({*map(_rounded, np.quantile(numbers, CUT_SHARES.clip(tail, 1 - tail)))})
        if not is_share and np.mean(numbers == cuts[0]) > CUT_SHARES[1]:
            # So many share the lowest cut that a fall below it would otherwise go unseen.
            cuts.insert(0, float(np.nextafter(cuts[0], -np.inf)))
        return cls(
            patients=len(numbers),
            cuts=tuple(cuts),
            above=tuple(int((numbers > cut).sum()) for cut in cuts),
            mean=_rounded(numbers.mean()),
            median=_rounded(np.median(numbers)),
            is_share=is_share,
        )


def _as_in_population(cohort: Cohort, prevalence: float | None) -> Cohort:
    """A case-control sample, thinned until its cases are as common as they are among those who will be scored."""
    cases, controls = (cohort.examples.filter(label=label) for label in (1, 0))
    if prevalence is None or not (len(cases) and len(controls)):
        return cohort
    total = min(len(cases) / prevalence, len(controls) / (1 - prevalence))
    kept = [cases.sample(round(total * prevalence), seed=0), controls.sample(round(total * (1 - prevalence)), seed=0)]
    return replace(cohort, examples=pl.concat(kept).sort("example"))


def _drivers(tally: Tally, effects: pl.DataFrame, least: int) -> pl.DataFrame:
    carriers = tally.facts.filter(~pl.col("unknown")).group_by("token").agg(patients=pl.col("example").n_unique())
    summed = effects.filter(~pl.col("unknown")).group_by("token").agg(pl.col("net", "gross").sum())
    common = summed.join(carriers.filter(pl.col("patients") >= least), on="token")
    return common.sort("gross", "token", descending=True)


def _reliance(tally: Tally, effects: pl.DataFrame, drivers: pl.DataFrame) -> dict[str, float]:
    is_value = pl.col("token").is_in(list(tally.tokenizer.vocabulary.scales)) & (pl.col("code_system") != COVARIATE)
    gross = dict(effects.group_by("kind").agg(pl.col("gross").sum()).sort("kind").rows())
    gross[VALUES] = effects.filter(is_value)["gross"].sum()
    gross |= {str(token): size for token, size in drivers.select("token", "gross").iter_rows()}
    return {name: _rounded(size / (effects["gross"].sum() or 1)) for name, size in gross.items()}


class Profile(Frozen):
    patients: int
    distributions: dict[Topic, dict[str, Distribution]]
    common: tuple[str, ...]  # the facts that at least `common_from` patients had
    common_from: int
    # What each fact in rationales adds to the mean risk, by token.
    effects: dict[int, float] = {}  # noqa: RUF012 - pydantic copies it
    # Each kind's and token's share of all the effects in rationales. None where there were no predictions to go by.
    reliance: dict[str, float] | None = None

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        tokenizer: CodeTokenizer,
        predicted: pl.DataFrame | pl.LazyFrame | None = None,
        training: Training | None = None,
    ) -> "Profile":
        """Of those outside the test split. `predicted` has `predict`'s rows for them."""
        training = training or Training()
        least = max(MIN_PATIENTS, training.facts.min_patients)
        tally = Tally.of(_as_in_population(cohort.where(pl.col("split") != TEST), training.prevalence), tokenizer)
        kinds = [kind for kind, count in tally.kinds.items() if count >= least]
        effects, reliance, risks = {}, None, np.zeros(0)
        if predicted is not None:
            scores = tally.scores(predicted)
            by_code = tally.effects(scores)
            drivers, risks = _drivers(tally, by_code, least), scores["risk"].to_numpy()
            effects = {token: _rounded(net) for token, net in drivers.select("token", "net").iter_rows()}
            named = {*kinds, *map(str, effects)}
            reliance = {name: share for name, share in _reliance(tally, by_code, drivers).items() if name in named}
        aspects = aspects_of(tally, kinds, list(effects)[:MOST_DRIVERS], risks)
        # The vocabulary was chosen on the training split, where unknown codes are therefore too few.
        held_out = tally.recorded.join(tally.people.filter(split=VAL).select("example"), on="example", how="semi")
        if held_out["example"].n_unique() >= least:
            aspects["unknown"] = {UNKNOWN_FACTS: unknown_shares(held_out)}
        common_from = max(least, round(COMMON_SHARE * len(tally.people)))
        return cls(
            patients=len(tally.people),
            distributions={
                topic: {
                    name: Distribution.of(found[name], least) for name in sorted(found) if len(found[name]) >= least
                }
                for topic, found in aspects.items()
            },
            common=tuple(tally.carriers("name").filter(pl.col("patients") >= common_from)["name"].sort()),
            common_from=common_from,
            effects=effects,
            reliance=reliance,
        )

    def save(self, model_folder: Path) -> None:
        """Before the model is saved, which seals it."""
        model_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_text(model_folder / PROFILE, self.model_dump_json())

    @classmethod
    def load(cls, model_folder: Path) -> "Profile":
        try:
            return cls.model_validate_json((model_folder / PROFILE).read_bytes())
        except ValueError as error:
            raise damaged(model_folder, f"{PROFILE} cannot be read") from error
