"""How the model is trained."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ehr_rationale.settings.base import Count, Frozen, Share, Weight, as_share


class Training(Frozen):
    """The method and its networks. The defaults are those for codes; `resolve` applies the others."""

    method: Literal["causal", "vib", "expred", "full"] = "causal"
    preset: Literal["default", "paper"] = "default"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    budget: Annotated[float, BeforeValidator(as_share), Field(gt=0)] = 10
    prevalence: Share | None = None
    allow_leak: bool = False
    audit: bool = True

    encoder: str | None = None
    width: Annotated[Count, Field(multiple_of=16)] = 32
    layers: Count = 2
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    window: Annotated[int, Field(ge=4)] = 511
    token_per: Literal["code", "event"] = "code"
    keep_positions: bool = False
    min_patients: Count = 5
    screen: bool = True

    epochs: Count = 8
    patience: Count = 3
    batch_size: Count | None = None
    learning_rate: Annotated[float, Field(gt=0)] = 6e-3
    pretrained_learning_rate: Annotated[float, Field(gt=0)] = 1e-4
    weight_decay: Weight = 0.1
    averaging: Annotated[float, Field(ge=0, le=1)] = 1.0
    precision: Literal["auto", "no", "bf16", "fp16"] = "auto"

    objective: Literal["necessity", "equation3", "bounded"] = "necessity"
    code_price: Weight = 0.01
    anchor: bool = True
    hierarchy: bool = True
    adaptive_screen: bool = True
    sufficiency_share: Annotated[float, Field(ge=0, le=1)] = 0.5

    temperature: Annotated[float, Field(gt=0)] = 0.1
    sparsity_weight: Weight = 1.0
    causal_weight: Weight = 0.1
    flip_share: Share = 0.05
    max_flips: Count | None = None
    warmup_share: Annotated[float, Field(ge=0, lt=1)] = 0.5

    mark_weight: tuple[Weight, ...] = Field(default=(5.0,), min_length=1)
    variant: Literal["standard", "no-task", "stage1", "soft", "human"] = "standard"
    explainer_epochs: Count | None = None
    wildcards: bool = False
    refit_unfiltered: bool = True

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.budget >= 1 and self.budget != int(self.budget):
            raise ValueError("--budget is a whole number of codes, or a share below 1 such as 0.1 or 10%")
        if self.variant != "standard" and self.method != "expred":
            raise ValueError("--variant applies to --method expred only")
        if self.method == "causal" and self.objective == "necessity" and not self.screen:
            raise ValueError("the necessity objective starts from the screen; turn it on or choose another --objective")
        return self

    @property
    def selects(self) -> bool:
        """Whether the prediction is made from a rationale, rather than from everything."""
        return self.method != "full" and self.variant != "stage1"

    @property
    def guaranteed(self) -> bool:
        """Whether nothing about the hidden history, not even a position, reaches the predictor."""
        return self.selects and not (self.keep_positions or self.wildcards or self.variant == "soft")
