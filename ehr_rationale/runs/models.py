"""RUN/model: all that is needed to score new patients or documents, with no download and no pickle."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from safetensors.numpy import load_file, save

from ehr_rationale.arrays import Array
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.facts.vocabulary import Vocabulary
from ehr_rationale.files import replacing, write_json
from ehr_rationale.manifest import damaged, seal, unseal
from ehr_rationale.model.card import Card
from ehr_rationale.model.fitted import Model
from ehr_rationale.run_files import MANIFEST, SCORECARD, VOCABULARY, WEIGHTS
from ehr_rationale.runs import earlier
from ehr_rationale.scorecard.scorecard import Layout, Scorecard

if TYPE_CHECKING:
    import torch


def save_model(model: Model, folder: Path) -> None:
    """Whatever the folder already holds, such as the rivals, is sealed with the model."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    arrays: dict[str, Array] = {}
    if model.card.network != "none":
        from ehr_rationale.runs.networks import save_networks

        arrays |= save_networks(model, folder)
    if model.scorecard is not None:
        layout, own = model.scorecard.as_data()
        write_json(folder / SCORECARD, layout.model_dump(mode="json"))
        arrays |= {f"scorecard.{name}": values for name, values in own.items()}
    if isinstance(model.tokenizer, CodeTokenizer):
        arrays |= {} if model.tokenizer.vectors is None else {"pretrained": model.tokenizer.vectors.copy()}
        with replacing(folder / VOCABULARY) as draft:
            model.tokenizer.vocabulary.table.write_parquet(draft)
    with replacing(folder / WEIGHTS) as draft:
        draft.write_bytes(save(arrays))
    names = (path.relative_to(folder) for path in folder.rglob("*"))
    files = [folder / name for name in names if name != Path(MANIFEST) and not name.parts[0].startswith(".")]
    seal(folder / MANIFEST, files, {"card": model.card.model_dump(mode="json")})


@dataclass(frozen=True)
class SavedModel:
    """Each part is read when it is first asked for. Only a network needs torch."""

    folder: Path

    @cached_property
    def card(self) -> Card:
        content = unseal(self.folder / MANIFEST)
        try:
            return Card.model_validate(earlier.card(content["card"], self.folder))
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(self.folder, f"{MANIFEST} does not describe a model") from error

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        card = self.card  # checks the files first
        return earlier.weights(load_file(self.folder / WEIGHTS), self.folder, card)

    def arrays(self, prefix: str) -> dict[str, Array]:
        return {name.removeprefix(prefix): own for name, own in self._arrays.items() if name.startswith(prefix)}

    @cached_property
    def tokenizer(self) -> CodeTokenizer:
        spec = self.card.facts
        table = earlier.vocabulary(pl.read_parquet(self.folder / VOCABULARY, glob=False), self.folder)
        return CodeTokenizer(Vocabulary(table), spec, self._arrays.get("pretrained"))

    @cached_property
    def scorecard(self) -> Scorecard | None:
        if not self.card.settings.training.screen:
            return None
        path = self.folder / SCORECARD
        layout = (
            Layout.model_validate_json(path.read_bytes()) if path.exists() else earlier.layout(self._arrays, self.card)
        )
        return Scorecard.of(layout, self.arrays("scorecard."))

    def model(self, device: "torch.device | None" = None) -> Model:
        if self.card.network == "none" and self.scorecard is not None:
            return Model(self.card, self.tokenizer, self.scorecard, self.scorecard)
        from ehr_rationale.runs.networks import with_networks

        return with_networks(self, device)


def load_model(folder: Path, device: "torch.device | None" = None) -> Model:
    return SavedModel(folder).model(device)
