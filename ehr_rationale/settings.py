"""Validated, frozen settings: how files are read, how the study is laid out, and how the model is trained."""

import datetime as dt
import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from ehr_rationale.errors import InputError


def _listed(value: Any) -> Any:
    """Lists may be typed as `a, b`."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return value
    return tuple(part.strip() for item in items for part in item.split(",") if part.strip())


def _percent(value: Any) -> Any:
    return float(value.strip()[:-1]) / 100 if isinstance(value, str) and value.strip().endswith("%") else value


NO_CAP = 1_000_000

Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Days = Annotated[int, Field(ge=0, le=50_000)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, BeforeValidator(_percent), Field(gt=0, lt=1)]
Weight = Annotated[float, Field(ge=0)]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


Checked = TypeVar("Checked", bound=Frozen)


def validated(model: type[Checked], values: Mapping[str, Any]) -> Checked:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        names = [part for part in first["loc"] if isinstance(part, str) and part not in SECTIONS]
        where = f"{names[0]} = {first['input']}: " if names else ""
        raise InputError(f"Bad setting: {where}{first['msg'].removeprefix('Value error, ')}.") from error


class Reading(Frozen):
    """How to read files whose layout is not recognised, or is ambiguous."""

    id_column: str | None = None
    code_columns: Names = ()
    date_column: str | None = None
    label_column: str | None = None
    index_date_column: str | None = None
    system_column: str | None = None
    status_column: str | None = None
    drop_status: Names = ()
    code_system: str | None = None
    date_format: str | None = None
    case_label: str | None = None
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    groups: Names = ()
    procedures: bool = False

    @model_validator(mode="after")
    def _status_is_whole(self) -> Self:
        if bool(self.status_column) != bool(self.drop_status):
            raise ValueError("--status-column and --drop-status go together")
        return self


class Design(Frozen):
    """The study: who is in it, from which day, with which history and which outcome."""

    outcome: Names = ()
    index_date: dt.date | None = None
    index_codes: Names = ()
    lookback: Annotated[Days, Field(ge=1)] | None = None
    gap: Days = 0
    horizon: Annotated[Days, Field(ge=1)] | None = None
    washout: Days | None = None
    enrolment_gap: Days = 31
    data_end: dt.date | None = None
    exclude_codes: Names = ()
    split_by: str = "patient"
    split_seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if bool(self.outcome) != (self.horizon is not None):
            raise ValueError("--outcome and --horizon (the days in which the outcome counts) go together")
        if self.index_date and self.index_codes:
            raise ValueError("give --index-date or --index-codes, not both")
        if self.lookback is not None and self.gap >= self.lookback:
            raise ValueError("--gap must be shorter than --lookback, or no history is left")
        return self

    def for_prediction(self) -> "Design":
        """Today's patients have no future yet, so only the rules about the past carry over."""
        return Design(**self.model_dump(include={"index_codes", "lookback", "gap", "exclude_codes", "enrolment_gap"}))


class Training(Frozen):
    """The method and its networks. The defaults are those for codes; `resolve` applies the others."""

    method: Literal["causal", "vib", "expred", "full"] = "causal"
    preset: Literal["default", "paper"] = "default"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    budget: Annotated[float, BeforeValidator(_percent), Field(gt=0)] = 10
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


class Settings(Frozen):
    reading: Reading = Reading()
    design: Design = Design()
    training: Training = Training()


SECTIONS: dict[str, type[Frozen]] = {"reading": Reading, "design": Design, "training": Training}
_SECTION_OF = {name: section for section, model in SECTIONS.items() for name in model.model_fields}

_TEXT = {
    "encoder": "sentence-transformers/all-MiniLM-L6-v2", "window": 128, "screen": False, "epochs": 3, "batch_size": 4,
    "learning_rate": 1e-3, "weight_decay": 0.01, "objective": "equation3", "budget": 0.1, "max_flips": 4,
    "refit_unfiltered": False, "averaging": 0.1, "explainer_epochs": 1,
}  # fmt: skip
_PAPERS = {
    "token_per": "event", "keep_positions": True, "screen": False, "hierarchy": False, "objective": "equation3",
    "budget": 0.1, "epochs": 10, "max_flips": None, "dropout": 0.1, "weight_decay": 0.0, "refit_unfiltered": False,
    "learning_rate": 5e-4, "batch_size": 256, "averaging": 0.0, "explainer_epochs": None,
}  # fmt: skip
_EXPRED_PAPER = {"wildcards": True, "batch_size": 16, "pretrained_learning_rate": 1e-5}


def _defaults(chosen: Mapping[str, Any], text: bool) -> dict[str, Any]:
    method = chosen.get("method", "causal")
    defaults: dict[str, Any] = {}
    if method == "vib" or (method == "causal" and chosen.get("objective", "necessity") != "necessity"):
        defaults |= {"budget": 0.1}
    if text:
        defaults |= _TEXT | {"keep_positions": method != "expred"}
    if chosen.get("preset") == "paper":
        defaults |= _PAPERS | (_EXPRED_PAPER if method == "expred" else {}) | ({"window": 512} if text else {})
    if method == "expred" and (text or chosen.get("preset") == "paper"):
        defaults |= {"budget": NO_CAP}
    return defaults


def read_config(path: Path) -> dict[str, Any]:
    """A TOML file's options, by the names of the flags. Section headings are optional."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the config file {path}: {error}. It must be TOML in UTF-8.") from error
    sections = [document.pop(name) for name in SECTIONS if isinstance(document.get(name), dict)]
    return {name.replace("-", "_"): value for section in (document, *sections) for name, value in section.items()}


def resolve(options: Mapping[str, Any], config: Path | str | None = None, *, text: bool = False) -> Settings:
    """Options beat the config file, which beats the preset, which beats the defaults."""
    given = {name: value for name, value in options.items() if value is not None and value != ()}
    chosen = (read_config(Path(config)) if config else {}) | given
    if isinstance(chosen.get("mark_weight"), int | float):
        chosen["mark_weight"] = (chosen["mark_weight"],)
    sections: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
    for name, value in (_defaults(chosen, text) | chosen).items():
        if name not in _SECTION_OF:
            near = difflib.get_close_matches(name, _SECTION_OF, n=1)
            raise InputError(f"There is no setting '{name}'. " + (f"Did you mean '{near[0]}'?" if near else ""))
        sections[_SECTION_OF[name]][name] = value
    settings = validated(Settings, sections)
    if text and settings.training.screen:
        raise InputError("The screen and the necessity objective are for codes. For text use --objective equation3.")
    return settings
