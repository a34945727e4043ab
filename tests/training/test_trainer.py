import shutil

import pytest
import torch

from fewsweep.models.checkpoint import WEIGHTS, load_model
from fewsweep.models.errors import InputError
from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.data.sampling import EpisodeShape
from fewsweep.pipeline.training.evaluation import Diverged, evaluate
from fewsweep.pipeline.training.results import kept
from helpers import CPU, make_trainer


def finish(trainer):
    return [progress.evaluation for progress in trainer.run() if progress.evaluation]


@pytest.mark.parametrize("method", ["lrpabn", "ndpnet"])
def test_a_resumed_trial_ends_as_an_undisturbed_one(pack, tmp_path, method):
    settings = {"method": method, "episodes": 6, "eval_every": 2, "augment": "affine"}
    whole = make_trainer(pack, tmp_path / "whole", **settings)
    expected = finish(whole)
    next(p for p in make_trainer(pack, tmp_path / "cut", **settings).run() if p.evaluation)
    resumed = make_trainer(pack, tmp_path / "cut", **settings)
    assert len(resumed.record.history) == 1
    assert [(e.score, e.train_loss) for e in finish(resumed)] == [
        (e.score, e.train_loss) for e in expected
    ]
    torch.testing.assert_close(
        resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0
    )
    assert (tmp_path / "cut" / WEIGHTS).read_bytes() == (tmp_path / "whole" / WEIGHTS).read_bytes()


def test_the_kept_weights_are_the_best_and_not_the_last(pack, tmp_path):
    trainer, history = make_trainer(pack, tmp_path / "model", episodes=4, eval_every=2), []
    for _, evaluation in trainer.run():
        if evaluation:
            history.append(evaluation)
            trainer.network.head.scale.data.neg_()  # from now on it picks the least alike
    assert kept(history) == history[0] != history[-1]
    model, shape = load_model(tmp_path / "model", CPU), EpisodeShape(5, 1, 2)
    score = evaluate(model, pack, "val", shape, episodes=10, seed=0, cache=tmp_path)
    assert score == history[0].score


def test_the_seed_changes_training_and_not_scoring(pack, tmp_path):
    one, other = (make_trainer(pack, tmp_path / str(seed), seed=seed) for seed in (0, 1))
    assert (one.val_episodes == other.val_episodes).all()
    assert (one.train_episodes[0] != other.train_episodes[0]).any()
    assert not torch.equal(*(next(t.network.encoder.parameters()) for t in (one, other)))


def test_training_never_opens_the_test_images(pack, tmp_path):
    copy = shutil.copytree(
        pack.folder, tmp_path / "pack", ignore=shutil.ignore_patterns("*-test-*")
    )
    assert len(finish(make_trainer(Pack.open(copy), tmp_path / "model", episodes=1))) == 1


def test_divergence_is_reported(pack, tmp_path):
    with pytest.raises(Diverged):
        finish(make_trainer(pack, tmp_path / "model", lr=1e30))


def test_another_trials_model_is_not_overwritten(pack, tmp_path):
    history = finish(make_trainer(pack, tmp_path / "model", episodes=1))
    assert finish(make_trainer(pack, tmp_path / "model", episodes=1)) == history
    with pytest.raises(InputError, match="trained with k=1"):
        make_trainer(pack, tmp_path / "model", episodes=1, k=3)
