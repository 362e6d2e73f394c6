"""ExPred (Zhang, Rudra and Anand, 2021): learn the marks with the task as a helper, then predict again."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.heads import Explainer, Predictor
from ehr_rationale.networks.methods.base import Method, Stage, mark_loss, task_loss
from ehr_rationale.networks.methods.shortlist import UNREAD, Shortlist
from ehr_rationale.tokens.examples import MARK, UNKNOWN, Examples, Splits
from ehr_rationale.tokens.ranking import top_tokens
from ehr_rationale.tokens.rationalizer import Selection

ATTENTION = "attention"  # the feature in which the soft variant hands its scores to the predictor
MISSING_MARKS = (
    "--method expred learns from marked rationales, and no training example has any. Give --rationales FILE "
    "(patient_id and code, or a list of codes) or text with evidence spans, or use --method causal, which needs none."
)


def _likeliest(logits: Array, train: Examples) -> Array:
    """The class that is likeliest against its base rate. A cut at 0.5 would call most cases of a rare outcome wrong."""
    return np.asarray((logits - np.log1p(np.bincount(train.labels, minlength=logits.shape[1]))).argmax(1))


class _Explained(NamedTuple):
    """Stage 1's work, which later stages share."""

    rationales: Splits
    wanted: Array  # the training examples that pass the filter


class ExPred(Method):
    mark_weight: Tensor  # the paper's lambda, as chosen
    best_merit: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        settings = self.settings
        by_sentence = settings.selects_sentences and blueprint.vector_rows is None
        if not (settings.expred.has_explainer or by_sentence):
            raise InputError("With explainer_epochs = 0 only sentences of text can be selected. See --rationale-unit.")
        if settings.expred.has_explainer:
            self.explainer = Explainer(blueprint)
        self.register_buffer("mark_weight", torch.tensor(settings.mark_weight[0]))
        self.register_buffer("best_merit", torch.tensor(-1.0))
        if settings.expred.has_explainer and len(settings.mark_weight) > 1:
            self.challenger = Explainer(blueprint)
        if settings.expred.variant != "stage1":
            self.predictor = Predictor(blueprint)
        self.shortlist = Shortlist(settings.text) if by_sentence else None
        self._explained: _Explained | None = None

    def set_up(self, splits: Splits) -> None:
        if not splits.train.is_marked().any():
            raise InputError(MISSING_MARKS)
        self._explained = None
        super().set_up(splits)
        if self.shortlist is not None:
            self.shortlist.fit(splits.train)
        if not self.settings.expred.has_explainer:
            self._choose_cut(splits)

    def stages(self) -> list[Stage]:
        has_explainer = self.settings.expred.has_explainer
        stages = [self._explanation_stage(weight) for weight in self.settings.mark_weight if has_explainer]
        if self.settings.expred.variant == "stage1":
            return stages
        stage = partial(self.predictor_stage, predictor=self.predictor, epochs=self.settings.optimiser.epochs)
        if self.settings.expred.variant == "human":
            return [*stages, stage("Predictor on the marks", data=self._marked_rationales)]
        # Without task supervision stage 1 gives no labels to filter by.
        filtered = has_explainer and self.settings.expred.variant != "no-task"
        stages.append(stage("Predictor on rationales", data=partial(self._rationales, filtered=filtered)))
        if filtered and self.settings.expred.refit_unfiltered:
            data = partial(self._rationales, filtered=False)
            stages.append(replace(stage("Predictor, unfiltered", data=data), start_competes=True))
        return stages

    def _explanation_stage(self, weight: float) -> Stage:
        epochs = min(
            self.settings.optimiser.epochs, self.settings.expred.explainer_epochs or self.settings.optimiser.epochs
        )
        if len(self.settings.mark_weight) == 1:
            loss = partial(self.explanation_loss, self.explainer, weight)
            return Stage("Explainer", [self.explainer], loss, epochs, data=self._to_read, end=self._choose_cut)
        loss = partial(self.explanation_loss, self.challenger, weight)
        name, end = f"Explainer, lambda {weight:g}", partial(self._judge, weight)
        return Stage(name, [self.challenger], loss, epochs, begin=self._new_challenger, data=self._to_read, end=end)

    def _read(self, examples: Examples) -> Examples:
        """What the explainer is given."""
        return examples if self.shortlist is None else self.shortlist.listed(examples)[0]

    def _to_read(self, splits: Splits) -> Splits:
        return Splits(*map(self._read, splits))

    def _explain(self, examples: Examples, explainer: Explainer | None = None) -> tuple[Array, Array]:
        """Class logits [examples, classes] and scores [tokens], by the chosen explainer unless another is given."""
        if self.shortlist is None:
            return self.run(examples, explainer or self.explainer)
        listed, is_read, prior = self.shortlist.listed(examples)
        scores = prior + UNREAD
        if self.settings.expred.has_explainer:
            logits, scores[is_read] = self.run(listed, explainer or self.explainer)
        else:
            logits, scores[is_read] = np.zeros((len(examples), self.blueprint.space.classes)), prior[is_read]
        return logits, scores

    def _choose_cut(self, splits: Splits) -> None:
        if self.shortlist is not None:
            self.shortlist.choose_cut(splits.val, self._explain(splits.val)[1])

    def explanation_loss(self, explainer: Explainer, weight: float, batch: Batch) -> Tensor:
        logits, scores = explainer(batch)
        task_weight = 0.0 if self.settings.expred.variant == "no-task" else 1.0
        return task_weight * task_loss(logits, batch) + weight * mark_loss(scores, batch) / self.marked_share

    def _new_challenger(self, splits: Splits) -> None:
        self.challenger.load_state_dict(Explainer(self.blueprint).state_dict())

    def _judge(self, weight: float, splits: Splits) -> None:
        """The paper's section 5.1: keep the lambda with the best macro F1 plus token F1 on validation."""
        from sklearn.metrics import f1_score

        from ehr_rationale.metrics.rationales import overlap

        val = splits.val
        logits, scores = self._explain(val, self.challenger)
        marks = val.column(MARK)
        units = val.unit_starts() & (marks != UNKNOWN)
        merit = f1_score(val.labels, _likeliest(logits, splits.train), average="macro")
        merit += overlap(val.owners()[units], scores[units] > 0, marks[units] == 1, len(val)).f1
        if merit > self.best_merit:
            self.best_merit.fill_(merit)
            self.mark_weight.fill_(weight)
            self.explainer.load_state_dict(self.challenger.state_dict())
            self._choose_cut(splits)

    def _rationales(self, splits: Splits, filtered: bool) -> Splits:
        self._explained = self._explained or self._explain_all(splits)
        (train, val), wanted = self._explained
        return Splits(train.take(wanted) if filtered else train, val)

    def _explain_all(self, splits: Splits) -> _Explained:
        shown, predicted = [], []
        for block in splits.train.blocks():
            logits, scores = self._explain(block)
            shown.append(self.shown(block, self._selection(block, scores)))
            predicted.append(_likeliest(logits, splits.train))
        train = splits.train.with_parts(shown)
        right = np.concatenate(predicted) == train.labels
        # If a whole class was labelled wrongly, the filter would leave nothing to learn it from.
        wanted = right | ~np.isin(train.labels, train.labels[right])
        return _Explained(Splits(train, self.rationales(splits.val)), wanted)

    def _marked_rationales(self, splits: Splits) -> Splits:
        marked = splits.train.take(splits.train.is_marked())
        return Splits(self.conceal(marked, marked.column(MARK) == 1), self.rationales(splits.val))

    def select(self, examples: Examples) -> Selection:
        return self._selection(examples, self._explain(examples)[1])

    def _selection(self, examples: Examples, scores: Array) -> Selection:
        kept = scores > 0 if self.shortlist is None else self.shortlist.kept(examples, scores)
        return Selection(kept & top_tokens(examples, scores, self.settings.budget), scores)

    def conceal(self, examples: Examples, kept: Array) -> Examples:
        return (
            examples.blank(kept, self.blueprint.space.wildcard)
            if self.settings.expred.wildcards
            else examples.keep(kept)
        )

    def shown(self, examples: Examples, selection: Selection) -> Examples:
        if self.settings.expred.variant == "stage1":
            return self._read(examples)
        if self.settings.expred.variant == "soft":
            return examples.with_columns(**{ATTENTION: torch.from_numpy(selection.scores).sigmoid().numpy()})
        return super().shown(examples, selection)

    def classify(self, batch: Batch) -> Tensor:
        if self.settings.expred.variant == "stage1":
            return self.explainer(batch)[0]  # type: ignore[no-any-return]
        attention = batch.per_unit(batch.features[ATTENTION]) * batch.units if ATTENTION in batch.features else None
        return self.predictor(batch, attention)  # type: ignore[no-any-return]
