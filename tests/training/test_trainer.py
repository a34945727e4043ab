import shutil

import pytest
import torch

from fewsweep.models.checkpoint import WEIGHTS, load_model
from fewsweep.models.errors import InputError
from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.data.sampling import EpisodeShape
from fewsweep.pipeline.data.storage import LocalFolder
from fewsweep.pipeline.training.checkpointer import RESUME_FILE
from fewsweep.pipeline.training.evaluation import evaluate
from fewsweep.pipeline.training.scores import best_evaluation
from fewsweep.pipeline.training.scoring import Diverged
from helpers import CPU, RECIPE, episodic_phase, make_trainer


def finish(trainer):
    return [progress.evaluation for progress in trainer.run() if progress.evaluation]


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "lrpabn"},
        {"method": "ndpnet"},
        {"method": "covamnet"},  # for its dropout
        {"method": "lrpabn", "optimiser": "sgd", "episodes_per_step": 4},
        {"method": "lrpabn", "relation_loss": "cross_entropy", **RECIPE},
    ],
    ids=str,
)
def test_a_resumed_trial_ends_as_an_undisturbed_one(pack, tmp_path, settings):
    settings = settings | {"episodes": 6, "eval_every": 2, "augment": "affine"}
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


def test_a_step_of_several_episodes_takes_their_mean_gradient(pack, tmp_path):
    def gradient(episodes):
        trainer = make_trainer(pack, tmp_path / "model", episodes_per_step=len(episodes))
        episodic_phase(trainer).step(episodes)
        return next(trainer.network.encoder.parameters()).grad

    mean = torch.stack([gradient(range(n, n + 1)) for n in range(3)]).mean(0)
    torch.testing.assert_close(gradient(range(3)), mean)


def test_evaluations_come_after_whole_steps(pack, tmp_path):
    trainer = make_trainer(pack, tmp_path / "m", episodes=10, eval_every=3, episodes_per_step=2)
    assert [evaluation.episodes for evaluation in finish(trainer)] == [4, 8, 10]
    state = episodic_phase(trainer).state()
    assert {state[name].item() for name in state if name.endswith("/step")} == {5}


def test_the_kept_weights_are_the_best_and_not_the_last(pack, tmp_path):
    trainer, history = make_trainer(pack, tmp_path / "model", episodes=4, eval_every=2), []
    for _, evaluation in trainer.run():
        if evaluation:
            history.append(evaluation)
            trainer.network.head.scale.data.neg_()  # from now on it picks the least alike
    assert best_evaluation(history) == history[0] != history[-1]
    model, shape = load_model(tmp_path / "model", CPU), EpisodeShape(5, 1, 2)
    score = evaluate(model, pack, "val", shape, episodes=10, seed=0, cache=tmp_path)
    assert score == history[0].score


def test_the_seed_changes_training_and_not_scoring(pack, tmp_path):
    one, other = (make_trainer(pack, tmp_path / str(seed), seed=seed) for seed in (0, 1))
    assert (one.validator.episodes == other.validator.episodes).all()
    assert (
        episodic_phase(one).loader.episodes[0] != episodic_phase(other).loader.episodes[0]
    ).any()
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


def test_how_it_is_run_refuses_no_folder(pack, tmp_path):
    settings = {"episodes": 2, "eval_every": 1}
    first = next(p for p in make_trainer(pack, tmp_path / "m", **settings).run() if p.evaluation)
    history = finish(make_trainer(pack, tmp_path / "m", **settings, precision="bf16"))
    assert (len(history), history[0]) == (2, first.evaluation)
    assert finish(make_trainer(pack, tmp_path / "m", **settings, cuda_graph=True)) == history


def test_a_trial_with_no_weights_resumes_from_its_state(pack, encoders, tmp_path, monkeypatch):
    settings = {"method": "prototypes", "encoder": str(encoders / "dino")}
    with monkeypatch.context() as killed:
        killed.setattr(LocalFolder, "remove", lambda folder, name: None)
        history = finish(make_trainer(pack, tmp_path / "m", **settings))
    assert (tmp_path / "m" / RESUME_FILE).exists()
    assert finish(make_trainer(pack, tmp_path / "m", **settings)) == history
    assert not (tmp_path / "m" / RESUME_FILE).exists()
