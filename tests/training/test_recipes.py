"""The parts of a training recipe: the budget, the schedule, the optimisers and the class loss."""

import math
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

import fewsweep
from fewsweep.models.checkpoint import read_card
from fewsweep.models.errors import InputError
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.optimiser import (
    Optimisers,
    build_schedule,
)
from fewsweep.pipeline.training.phases.episodic import ClassLoss
from fewsweep.pipeline.training.training_record import training_record
from helpers import CPU, RECIPE, episodic_phase, make_trainer


@pytest.mark.parametrize(
    ("given", "episodes", "halving"),
    [
        ({}, 1125, 375),
        ({"train_way": 15, "train_queries": 1}, 3000, 1000),
        ({"train_way": 7, "shot": 5, "queries": 5}, 1286, 429),
        ({"protocol": "lrpabn-1", "method": "lrpabn"}, 1125, 113),
    ],
)
def test_episodes_follow_from_a_budget_in_images(given, episodes, halving):
    config = TrialConfig.parse({"images": "9e4"} | given)
    recipe = config.recipe
    assert (recipe.episodes, recipe.lr_halve_every) == (episodes, halving)
    assert recipe.eval_every == math.ceil(episodes / 8)
    assert TrialConfig.parse(config.flat()) == config


def test_two_budgets_that_disagree_are_refused():
    with pytest.raises(InputError, match="makes 1,125 episodes of 80, but episodes=3000"):
        TrialConfig.parse({"images": 90_000, "episodes": 3000})


def test_a_model_with_a_budget_in_images_is_refitted(pack):
    settings = RECIPE | {"images": 200, "eval_every": 3, "queries": 2, "val_episodes": 10}
    fewsweep.train(pack=pack.folder, out="model", settings=settings)
    assert training_record(read_card(Path("model"))).episodes == 14
    assert fewsweep.refit("model", pack=pack.folder, out="final").classes == 20


def test_the_cosine_schedule_warms_up_and_ends_at_zero():
    schedule = build_schedule(TrialConfig.parse({"schedule": "Cosine", "episodes": 1000}).recipe)
    factors = [schedule(done) for done in range(1000)]
    assert factors[:50] == sorted(factors[:50]) and factors[49:] == sorted(factors[49:])[::-1]
    assert [factors[n] for n in (0, 49, 500, 999)] == pytest.approx([0.02, 0.994, 0.5, 0], abs=1e-3)


def test_a_shortened_frn_protocol_still_cuts_its_rate_tenfold_halfway():
    recipe = TrialConfig.parse({"protocol": "frn", "images": 400_000}).recipe
    assert list(map(build_schedule(recipe), (0, 499, 500, 999))) == [1, 1, 0.1, 0.1]


def plain_optimisers(name, weights):
    """Ours with `weight_decay`, or with `decoupled_decay` for muon and adamw."""
    if name == "adam":
        return [torch.optim.Adam(weights, weight_decay=0.1)]
    if name == "sgd":
        return [torch.optim.SGD(weights, momentum=0.9, nesterov=True, weight_decay=0.1)]
    filters, matrix, scale = weights
    rest = torch.optim.AdamW(
        [{"params": [matrix]}, {"params": [scale], "weight_decay": 0}], 1, weight_decay=0.1
    )
    muon = partial(torch.optim.Muon, adjust_lr_fn="match_rms_adamw")
    return [(muon if name == "muon" else torch.optim.AdamW)([filters], weight_decay=0.1), rest]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("adam", (6, 4, 3, 3)),
        ("sgd", (6, 4, 3, 3)),
        ("muon", (6, 4, 3, 3)),
        ("muon", (24, 4, 1, 1)),
        ("adamw", (6, 4, 3, 3)),
    ],
)
def test_an_optimiser_steps_as_pytorchs_would_through_a_resume(name, shape):
    torch.manual_seed(0)
    decay = "weight_decay" if name in ("adam", "sgd") else "decoupled_decay"
    recipe = TrialConfig.parse({"optimiser": name.removesuffix("w"), "lr": 0.05, decay: 0.1}).recipe
    filters = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    start = [filters, torch.randn(3, 4), torch.randn(3)]
    ours = [torch.nn.Parameter(each.clone()) for each in start]
    plain = [torch.nn.Parameter(each.clone()) for each in [filters.flatten(1), *start[1:]]]
    references, saved = plain_optimisers(name, plain), {}
    for factor in (1, 0.5, 0.25):
        optimisers = Optimisers(ours, recipe, CPU, graphed=False)
        for mine, theirs in zip(ours, plain, strict=True):
            mine.grad = torch.randn_like(mine)
            theirs.grad = mine.grad.reshape(theirs.shape).clone()
        optimisers.load_state(saved)
        optimisers.scale_rate(factor)
        optimisers.step()
        saved = optimisers.state()
        for reference in references:
            for group in reference.param_groups:
                group["lr"] = 0.05 * factor
            reference.step()
    torch.testing.assert_close(ours[1:], plain[1:])
    moved = [each.flatten(1) - filters.flatten(1) for each in (ours[0], plain[0])]
    bound = 0.05 if name == "muon" else 1e-5  # PyTorch's Muon works in bfloat16
    assert (moved[0] - moved[1]).norm() < bound * moved[1].norm()


def test_the_class_loss_is_a_cosine_classifier_of_the_mean_descriptor():
    torch.manual_seed(0)
    loss, features, classes = ClassLoss(7, 6), torch.randn(4, 6, 3, 3), torch.tensor([0, 6, 6, 2])
    standard = (features - features.mean(1, True)) / features.std(1, False, True)
    cosines = F.cosine_similarity(standard.mean((2, 3))[:, None], loss.directions, dim=2)
    assert loss(features, classes).item() == pytest.approx(
        F.cross_entropy(10 * cosines, classes).item(), rel=1e-3
    )


def test_the_class_loss_adds_its_weighted_gradient_and_nothing_to_the_model(pack, tmp_path):
    trainers = [make_trainer(pack, tmp_path / "m", class_loss=weight) for weight in (0, 1, 3)]
    losses = [episodic_phase(trainer).step(range(1)).item() for trainer in trainers]
    none, once, thrice = (next(each.network.parameters()).grad for each in trainers)
    assert losses[0] == losses[1] and (once - none).norm() > 0.1 * none.norm()
    torch.testing.assert_close(thrice - none, 3 * (once - none), atol=1e-4, rtol=1e-3)
    assert trainers[0].network.state_dict().keys() == trainers[1].network.state_dict().keys()


def test_the_recipe_runs_on_a_frozen_encoder(pack, encoders, tmp_path):
    settings = RECIPE | {"encoder": str(encoders / "dino"), "episodes": 2}
    assert list(make_trainer(pack, tmp_path / "m", **settings).run())[-1].episodes == 2
