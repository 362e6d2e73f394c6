"""What an engineer would write without this toolkit: a BERT classifier on whole histories, explained by Captum."""

import torch
from captum.attr import LayerIntegratedGradients
from torch import Tensor, nn
from transformers import BertConfig, BertModel

from ehr_rationale.model.networks.batch import Batch
from ehr_rationale.model.networks.blueprint import Blueprint

GRADIENT_STEPS = 50


class BertClassifier(nn.Module):
    def __init__(self, blueprint: Blueprint, vocabulary: int) -> None:
        super().__init__()
        self.bert = BertModel(BertConfig.from_dict(blueprint.config.to_dict() | {"vocab_size": vocabulary}))
        self.head = nn.Linear(blueprint.config.hidden_size, 2)

    def forward(self, ids: Tensor, real: Tensor) -> Tensor:
        return self.head(self.bert(input_ids=ids, attention_mask=real).pooler_output)  # type: ignore[no-any-return]

    def loss(self, batch: Batch) -> Tensor:
        return nn.functional.cross_entropy(self(batch.ids, batch.real), batch.labels, reduction="none")

    def attributions(self, batch: Batch) -> Tensor:
        """[B, T], by integrated gradients from an all-padding history."""
        explainer = LayerIntegratedGradients(self, self.bert.embeddings.word_embeddings)
        baseline = torch.zeros_like(batch.ids)
        found: Tensor = explainer.attribute(
            batch.ids, baseline, target=1, additional_forward_args=batch.real, n_steps=GRADIENT_STEPS
        )
        return found.sum(-1)
