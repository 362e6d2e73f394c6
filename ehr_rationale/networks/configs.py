"""A Hugging Face encoder's own settings."""

from typing import Any

from transformers import AutoConfig

from ehr_rationale.errors import InputError
from ehr_rationale.text.hub import fetch

# Positions kept free for the start token, and for encoders that do not count from zero.
SPARE_POSITIONS = 3


def pretrained_config(name: str, dropout: float) -> Any:
    config = fetch(AutoConfig, name)
    if config.is_encoder_decoder or not hasattr(config, "max_position_embeddings"):
        raise InputError(
            f"The encoder '{name}' is of the {config.model_type} family, which is not supported: it is not a text "
            "encoder with a fixed number of positions. Choose one of the families in docs/text.md."
        )
    for setting, value in config.to_dict().items():
        if "dropout" in setting and isinstance(value, float):
            setattr(config, setting, dropout)
    return config


def saved_config(settings: dict[str, Any]) -> Any:
    return AutoConfig.for_model(**settings)
