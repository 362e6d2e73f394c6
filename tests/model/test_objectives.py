import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.plain import plain_loss
from ehr_rationale.networks.batch import collate
from ehr_rationale.networks.methods.base import mark_loss
from ehr_rationale.tokens.examples import UNKNOWN, Splits
from ehr_rationale.tokens.ranking import allowance
from tests.model import toys

LENGTHS = [43, 1, 20, 0, 61, 9]


def batch_of(lengths=LENGTHS, **options):
    return collate(toys.examples(lengths, **options), np.random.default_rng(0))


@pytest.mark.parametrize("pieces", [1, 3])
@pytest.mark.parametrize("options", [{"preset": "paper", "dropout": 0.0}, {"objective": "equation3", "budget": 3}])
def test_packed_passes_give_the_plain_loss_and_gradients(options, pieces):
    method, batch = toys.method(causal_weight=1.0, **options), batch_of(pieces_per_unit=pieces)
    tuned, plain = method.causal_loss(batch), plain_loss(method, batch)
    torch.testing.assert_close(tuned, plain, atol=1e-4, rtol=1e-4)
    found, expected = toys.gradients(method, tuned.mean()), toys.gradients(method, plain.mean())
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("objective", ["equation3", "bounded"])
def test_every_example_counts_in_the_causal_term(objective):
    method, batch = toys.method(objective=objective, flip_share=0.5, budget=0.5), batch_of([30] * 6)
    assert ((method.causal_loss(batch) - method.loss(batch)).abs() > 1e-7).all()


@pytest.mark.parametrize(("objective", "reaches_selector"), [("equation3", False), ("bounded", True)])
def test_only_the_bounded_term_trains_the_selector(objective, reaches_selector):
    method, batch = toys.method(objective=objective, temperature=1.0, causal_weight=1.0), batch_of()
    found = toys.gradients(method.selector, (method.causal_loss(batch) - method.loss(batch)).sum())
    assert (max(gradient.abs().max() for gradient in found.values()) > 1e-4) == reaches_selector


def test_the_task_loss_reaches_the_selector_through_the_mask():
    method = toys.method(method="vib", sparsity_weight=0.0, mark_weight=0.0, temperature=1.0)
    assert toys.gradients(method.selector, method.loss(batch_of()).sum())["head.linear.weight"].abs().max() > 1e-4


def test_the_paper_preset_warms_up_without_the_causal_term():
    method = toys.method(preset="paper")
    assert [(stage.loss, stage.epochs) for stage in method.stages()] == [(method.loss, 5), (method.causal_loss, 5)]


def test_a_budget_is_a_count_or_a_share_rounded_up():
    assert allowance(0.1, np.array([0, 1, 30, 31])).tolist() == [0, 1, 3, 4]
    assert allowance(3, np.array([0, 2, 30])).tolist() == [0, 2, 3]


def test_each_class_of_marks_weighs_the_same_and_unmarked_examples_nothing():
    marks = torch.tensor([[1, 0, 0, 0], [UNKNOWN] * 4]).float()
    scores = torch.tensor([[0.0, 1.0, 1.0, 1.0]] * 2)
    expected = [math.log(2) + math.log(1 + math.e), 0]
    assert mark_loss(scores, replace(batch_of([4, 4]), marks=marks)).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("recipe", toys.RECIPES)
def test_an_example_does_not_depend_on_its_neighbours(recipe):
    method, examples = toys.method(**toys.RECIPES[recipe]), toys.examples(LENGTHS)
    alone = [examples.take(np.array([row])) for row in range(len(examples))]
    scores = np.concatenate([method.select(one).scores for one in alone])
    np.testing.assert_allclose(method.select(examples).scores, scores, atol=1e-4)
    logits = np.concatenate([method.logits(method.rationales(one)) for one in alone])
    np.testing.assert_allclose(method.logits(method.rationales(examples)), logits, atol=1e-4)


def test_the_expred_filter_keeps_the_cases_of_a_rare_outcome():
    method, train = toys.method(method="expred"), toys.examples([5] * 200)
    train = replace(train, labels=(np.arange(200) < 10).astype(np.int64))
    # A stage 1 that gives cases a risk of 27% and controls 2%: right about everyone but the last control.
    high = torch.tensor(train.context[np.r_[:10, 199], 0])
    method.explainer.forward = lambda batch: (
        torch.stack([batch.weights * 0, torch.isin(batch.context[:, 0], high) * 3 - 4.0], 1),
        batch.marks,
    )
    filtered = method.stages()[1].data(Splits(train, train))
    assert np.bincount(filtered.train.labels).tolist() == [189, 10]
    assert len(filtered.val) == 200
