"""What every group of settings is made of."""

import datetime as dt
import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError

from ehr_rationale.errors import InputError


def _listed(value: Any) -> Any:
    """Lists may be typed as `a, b`."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return value
    return tuple(part.strip() for item in items for part in item.split(",") if part.strip())


def as_share(value: Any) -> Any:
    return float(value.strip()[:-1]) / 100 if isinstance(value, str) and value.strip().endswith("%") else value


def is_in_hours(days: float) -> bool:
    return isinstance(days, float)


def _as_days(value: Any) -> Any:
    """Whole days are an int. What was given in hours is a float, even where it makes whole days."""
    if hasattr(value, "item"):  # a NumPy number, which pydantic would take for a float
        value = value.item()
    if isinstance(value, dt.timedelta):
        value = value / dt.timedelta(days=1)
    if isinstance(value, str):
        if not (found := re.fullmatch(r"(-?\d+(?:\.\d+)?)\s*(h|hrs?|hours?|d|days?|)", value.strip().lower())):
            raise ValueError("give days, such as 30, or hours, such as 12h")
        if found[2].startswith("h"):
            return float(found[1]) / 24
        value = float(found[1])
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _as_given(days: float) -> int | str:
    return f"{days * 24:.12g}h" if is_in_hours(days) else int(days)


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Days = Annotated[int, Field(ge=0, le=50_000)]
Period = Annotated[int | float, Field(ge=0, le=50_000), BeforeValidator(_as_days), PlainSerializer(_as_given)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, BeforeValidator(as_share), Field(gt=0, lt=1)]
Weight = Annotated[float, Field(ge=0)]


_GROUPS = (
    "reading",
    "design",
    "training",
    "facts",
    "network",
    "optimiser",
    "scorecard",
    "bottleneck",
    "causal_term",
    "expred",
    "text",
)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


Checked = TypeVar("Checked", bound=Frozen)


def validated(model: type[Checked], values: Mapping[str, Any]) -> Checked:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        names = [part for part in first["loc"] if isinstance(part, str) and part not in _GROUPS]
        if first["type"] == "extra_forbidden" and len(names) > 1:
            raise InputError(f"Bad setting: {'.'.join(names[:-1])} has no key '{names[-1]}'.") from error
        where = f"{names[0]} = {first['input']}: " if names else ""
        raise InputError(f"Bad setting: {where}{first['msg'].removeprefix('Value error, ')}.") from error
