"""How the model is trained. Each group belongs to one part of the model, and applies only where that part is used."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.settings.base import Count, Frozen, Share, Weight, as_share
from ehr_rationale.settings.definitions import Codes

NO_CAP = 1_000_000
NO_ENCODER = "none"
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]


def _as_budget(value: Any) -> Any:
    """`100%` is everything, where a plain 1 is one code."""
    is_percentage = isinstance(value, str) and value.strip().endswith("%")
    share = as_share(value)
    if is_percentage and share > 1:
        raise ValueError("a share is at most 100%")
    return NO_CAP if is_percentage and share == 1 else share


def _as_tuple(value: Any) -> Any:
    return (value,) if isinstance(value, int | float) else value


def _encoder_name(value: Any) -> str:
    return NO_ENCODER if str(value).casefold() == NO_ENCODER else str(value)


def _unless_none(value: Any) -> Any:
    """A flag or a config file has no other way to undo a preset."""
    return None if str(value).casefold() in ("", "none", "false") else str(value)


class FactSettings(Frozen):
    """How a record becomes tokens."""

    token_per: Literal["code", "event"] = "code"
    min_patients: Count = MIN_PEOPLE
    hierarchy: bool = True
    share_eras: bool = True
    codes_only: bool = False  # no dates, values, age or sex
    pretrained: Annotated[str, BeforeValidator(str)] | None = None

    @property
    def fewest(self) -> int:
        """No setting lets a model name what fewer people have than privacy allows."""
        return max(self.min_patients, MIN_PEOPLE)


class NetworkSettings(Frozen):
    encoder: Annotated[str, BeforeValidator(_encoder_name)] | None = None  # a pretrained one, or NO_ENCODER
    width: Annotated[Count, Field(multiple_of=16)] = 32
    layers: Count = 2
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    window: Annotated[int, Field(ge=4)] = 511
    keep_positions: bool = False
    pooling: Literal["mean", "start"] = "mean"


class OptimiserSettings(Frozen):
    epochs: Count = 8
    patience: Count = 3
    batch_size: Count | None = None
    learning_rate: Positive = 6e-3
    pretrained_learning_rate: Positive = 1e-4
    weight_decay: Weight = 0.1
    averaging: Fraction = 1.0
    precision: Literal["auto", "no", "bf16", "fp16"] = "auto"


class ScorecardSettings(Frozen):
    code_price: Weight = 0.016
    raising_only: bool = False
    # A clinician's review.
    always_consider: Codes = ()
    raises: Codes = ()
    lowers: Codes = ()
    concepts: dict[Annotated[str, Field(min_length=1, max_length=200)], Codes] = Field(default_factory=dict)


class BottleneckSettings(Frozen):
    temperature: Positive = 0.1
    sparsity_weight: Weight = 1.0


class CausalTermSettings(Frozen):
    causal_weight: Weight = 0.1
    flip_share: Share = 0.05
    max_flips: Count | None = None
    warmup_share: Annotated[float, Field(ge=0, lt=1)] = 0.5


class ExPredSettings(Frozen):
    variant: Literal["standard", "no-task", "stage1", "soft", "human"] = "standard"
    explainer_epochs: Annotated[int, Field(ge=0)] | None = None  # with none, sentences are chosen by their match alone
    wildcards: bool = False
    refit_unfiltered: bool = True

    @property
    def has_explainer(self) -> bool:
        return self.explainer_epochs != 0


class TextSettings(Frozen):
    """How documents are read. Training replaces `auto` with what it found."""

    rationale_unit: Literal["auto", "word", "sentence"] = "word"
    sentence_window: Annotated[int, Field(ge=4)] = 512  # takes the place of `window` where sentences are selected
    shortlist: Count | None = None
    matcher: Annotated[str | None, BeforeValidator(_unless_none)] = None  # an encoder, to match sentences by meaning
    query_side: Literal["auto", "first", "last"] = "first"
    tuned_layers: Count | None = None


class Training(Frozen):
    """The defaults are those for claims. `presets.py` has the others."""

    method: Literal["causal", "vib", "expred", "full"] = "causal"
    objective: Literal["necessity", "equation3", "bounded"] = "necessity"
    preset: Literal["default", "paper", "queries"] = "default"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    budget: Annotated[float, BeforeValidator(_as_budget), Field(gt=0)] = 10
    mark_weight: Annotated[tuple[Weight, ...], BeforeValidator(_as_tuple)] = Field(default=(5.0,), min_length=1)
    screen: bool = True
    prevalence: Share | None = None
    outcome_name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    allow_leak: bool = False
    audit: bool = True

    facts: FactSettings = FactSettings()
    network: NetworkSettings = NetworkSettings()
    optimiser: OptimiserSettings = OptimiserSettings()
    scorecard: ScorecardSettings = ScorecardSettings()
    bottleneck: BottleneckSettings = BottleneckSettings()
    causal_term: CausalTermSettings = CausalTermSettings()
    expred: ExPredSettings = ExPredSettings()
    text: TextSettings = TextSettings()

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.budget >= 1 and self.budget != int(self.budget):
            raise ValueError("--budget is a whole number of codes, or a share such as 0.1 or 10%")
        if self.expred.variant != "standard" and self.method != "expred":
            raise ValueError("--variant applies to --method expred only")
        if self.method == "expred" and not self.expred.has_explainer and self.expred.variant == "stage1":
            raise ValueError("--variant stage1 predicts with the explainer, so explainer_epochs cannot be 0")
        if self.scorecard.raising_only and self.recipe != "necessity":
            raise ValueError("--raising-only needs the default method and objective, on claims")
        if self.recipe == "necessity" and not self.screen:
            raise ValueError("the default model is a scorecard, so screen = false needs another --objective")
        if self.recipe != "necessity" and self.network.encoder == NO_ENCODER:
            raise ValueError("--encoder none needs the default method and objective, on claims")
        review = self.scorecard
        if self.recipe != "necessity" and (review.always_consider or review.raises or review.lowers):
            raise ValueError("always_consider, raises and lowers need the default method and objective, on claims")
        return self

    @property
    def recipe(self) -> str:
        """The method, or for `causal` its objective."""
        return self.objective if self.method == "causal" else self.method

    @property
    def selects(self) -> bool:
        """Whether the prediction is made from a rationale, rather than from everything."""
        return self.method != "full" and self.expred.variant != "stage1"

    @property
    def selects_sentences(self) -> bool:
        return self.text.rationale_unit == "sentence"

    @property
    def guaranteed(self) -> bool:
        """Whether nothing about the hidden history, not even a position, reaches the predictor."""
        leaves_traces = self.method == "expred" and (self.expred.wildcards or self.expred.variant == "soft")
        return self.selects and not (self.network.keep_positions or leaves_traces)

    def flat(self) -> dict[str, Any]:
        """Every setting, by the name that a user gives it."""
        settings = self.model_dump()
        for group in GROUPS:
            settings |= settings.pop(group)
        return settings


GROUPS: dict[str, type[Frozen]] = {
    name: type(field.default) for name, field in Training.model_fields.items() if isinstance(field.default, Frozen)
}
_GROUP_OF = {name: group for group, model in GROUPS.items() for name in model.model_fields}
NAMES = (*(name for name in Training.model_fields if name not in GROUPS), *_GROUP_OF)


def grouped(flat: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `Training.flat`."""
    settings: dict[str, Any] = {}
    for name, value in flat.items():
        home = settings.setdefault(_GROUP_OF[name], {}) if name in _GROUP_OF else settings
        home[name] = value
    return settings
