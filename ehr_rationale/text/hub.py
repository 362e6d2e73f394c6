"""Getting a pretrained encoder's weights, settings or tokenizer, by name or from a folder."""

from pathlib import Path
from typing import Any

from ehr_rationale.errors import InputError


def fetch(kind: Any, name: str | Path, **options: Any) -> Any:
    try:
        return kind.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The encoder '{name}' cannot be had: {str(error).splitlines()[0]} Check its spelling. "
            "It is a Hugging Face name that this machine can reach, or a folder with the model and its tokenizer."
        ) from error
