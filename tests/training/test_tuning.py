"""Fine-tuning an encoder's last blocks, on small networks with random weights."""

import os
import shutil
import sys
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

from families import publish
from fewsweep.models.checkpoint import load_model
from fewsweep.models.pretrained.encoder import PretrainedEncoder
from fewsweep.pipeline.data.pack import SplitImages
from fewsweep.pipeline.training import encoder_store, shared_training
from fewsweep.pipeline.training.scoring import score_episodes
from helpers import CPU, TINY, make_trainer, sets
from processes import Program, until


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    publish("dinov2", folder := tmp_path_factory.mktemp("dino"), layers=3)
    return str(folder)


@pytest.fixture
def trainer(pack, dino, tmp_path):
    tuned = {"method": "prototypes", "encoder": dino, "tune_blocks": 2, "tune_epochs": 2}
    return lambda name, **more: make_trainer(pack, tmp_path / name, **tuned | more)


def stages(trainer):
    return {stage.name for stage in trainer.prepare()}


def finished(trainer, folder):
    list(trainer.run())
    return load_model(folder, CPU)


@pytest.mark.parametrize(
    ("settings", "source"),
    [
        ({}, "stored inputs"),
        ({"tune_blocks": 9, "method": "lrpabn", "whitening": 0.5}, "stored inputs"),
        ({"augment": "affine", "method": "ndpnet"}, "pixels"),
        ({"tune_blocks": "ALL"}, "pixels"),
    ],
)
def test_a_tuned_model_scores_pixels_as_its_trial_scored_stored_features(
    trainer, pack, dino, tmp_path, settings, source
):
    images, untuned = torch.rand(2, 3, 32, 32), PretrainedEncoder(f"hf:{dino}")
    before, trial = untuned(images), trainer("m", eval_every=8, **settings)
    assert f"Fine-tuning the encoder, from {source}" in stages(trial)
    model = finished(trial, tmp_path / "m")
    given = (SplitImages(pack, "val"), trial.validator.episodes, trial.validator.shape)
    from_pixels = score_episodes(model.network, model.card.preprocessing, *given)
    torch.testing.assert_close(
        from_pixels.logits, trial.validator.score().logits, atol=0.03, rtol=0
    )
    assert not torch.allclose(model.network.pretrained.features(images), before, atol=1e-2)
    assert torch.equal(untuned(images), before)


def test_it_learns_the_training_classes(trainer):
    trial = trainer("m", tune_epochs=30, tune_lr=3e-3)
    next(stage for stage in trial.prepare() if stage.name.startswith("Fine-tuning"))
    training = trial.phases[0].build_training()
    losses = [training.step(number) for number in range(training.steps)]
    assert sum(losses[-3:]) < 0.7 * sum(losses[:3])


def test_a_checkpoint_has_only_the_changed_weights(trainer, tmp_path):
    model = finished(trainer("m", tune_blocks=1), tmp_path / "m")
    original = model.network.pretrained.shared_backbone.private_copy().state_dict()
    saved = safetensors.torch.load_file(tmp_path / "m/model.safetensors")
    names = {name.removeprefix("encoder.tuned.") for name in saved}
    assert names == {name for name in original if "layer.2." in name or ".layernorm." in name}


def test_tuning_counts_as_the_trials_time(trainer):
    trial, began = trainer("m"), time.perf_counter()
    stages(trial)
    taken = time.perf_counter() - began
    list(trial.run())
    assert trial.record.history[-1].seconds > 0.9 * taken


def test_trials_share_the_store_and_a_tuning_that_they_agree_in(trainer):
    def work(**settings):
        return sorted({stage.split()[0] for stage in stages(trainer("m", **settings))})

    assert work() == ["Encoding", "Fine-tuning"]
    assert work(method="lrpabn", whitening=0.5, lr=0.01) == []
    assert not any("store of" in stage for stage in stages(trainer("m", tune_lr=1e-3)))
    assert "Fine-tuning" in work(seed=1)


@pytest.mark.parametrize("settings", [{}, {"tune_blocks": "all"}])
def test_it_resumes_to_the_same_weights(trainer, tmp_path, monkeypatch, settings):
    monkeypatch.setattr(shared_training, "SAVE_SECONDS", 0)
    settings |= {"method": "lrpabn", "whitening": 0.3}
    whole = finished(trainer("whole", **settings), tmp_path / "whole")
    shutil.rmtree(tmp_path / "cache")
    work = trainer("cut", **settings).prepare()
    next(stage for stage in work if stage.name.startswith("Fine-tuning") and stage.done == 4)
    work.close()
    again = trainer("cut", **settings)
    assert [stage.done for stage in again.prepare() if stage.name.startswith("Fine-tuning")] == [
        5,
        6,
    ]
    next(update for update in again.run() if update.evaluation)
    shutil.rmtree(tmp_path / "cache")  # as on another node
    last = trainer("cut", **settings)
    assert not any(stage.startswith("Fine-tuning") for stage in stages(last))
    assert finished(last, tmp_path / "cut").card.digest == whole.card.digest


SAVING_EACH_STEP = """
from fewsweep.pipeline.cli.app import main
from fewsweep.pipeline.training import shared_training

shared_training.SAVE_SECONDS = 0
main()
"""


@pytest.mark.slow
def test_a_killed_trial_ends_with_the_same_weights(cli, pack, dino, tmp_path):
    settings = sets(**TINY, method="lrpabn", encoder=dino, tune_blocks=2, tune_epochs=20)
    train = ["train", "--pack", pack.folder, *settings]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    program = (sys.executable, "-c", SAVING_EACH_STEP)
    killed = Program(*program, *train, "--out", "cut", cwd=tmp_path, env=threads)
    (saved,) = until(lambda: list(tmp_path.glob("*/cache/tuned/*/progress")))
    killed.process.kill()
    killed.finish(-9)
    assert shared_training.SavedTraining.read(saved).state, "It had finished."
    assert cli(*train, "--out", "cut").code == 0
    assert cli(*train, "--out", "whole", "--workspace", "other").code == 0
    cut, whole = (load_model(tmp_path / name, CPU).card for name in ("cut", "whole"))
    assert cut.weights_sha256 == whole.weights_sha256


def test_a_store_over_the_cap_is_not_written(trainer, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSWEEP_CACHE_GB", "0.0001")
    assert "Fine-tuning the encoder, from pixels" in stages(trainer("m"))
    assert not list(tmp_path.glob("cache/blocks/*"))


def test_the_caches_that_were_used_longest_ago_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSWEEP_CACHE_GB", "0.000003")
    key = "0" * 32
    folders = {"a": f"blocks/{key}-32px-crop-last2-v1", "b": f"tuned/{key}-v2"}
    folders |= {"c": f"features/{key}-32px-crop-v1", "u": "features/the-users-own"}
    for name, used in zip(folders.values(), (2, 3, None, 1), strict=True):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "shard").write_bytes(bytes(1000))
        os.utime(tmp_path / name, used and (used, used))
    for needed, left in ((0, "abcu"), (500, "bcu"), (9000, "cu")):
        encoder_store.make_room(tmp_path, needed)
        assert "".join(k for k, name in folders.items() if (tmp_path / name).exists()) == left


def test_an_untuned_model_of_an_earlier_release_is_not_taken_for_a_tuned_one(cli, pack, dino):
    train = ["train", "--pack", pack.folder, "--out", "m", *sets(**TINY, encoder=dino)]
    cli(*train)
    card = Path("m/model.json")
    card.write_text(card.read_text().replace('"tune_blocks": 0,', ""))
    assert "trained with tune_blocks=0" in cli(*train, *sets(tune_blocks=1, augment="none")).err


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("tune_blocks=2", "needs a pretrained"), ("tune_blocks=-1", "or all"), ("way=1", "or all")],
)
def test_a_bad_setting_is_named(cli, pack, setting, cause):
    refused = cli("train", "--pack", pack.folder, "--out", "m", "--set", setting)
    assert refused.code == 2 and cause in refused.err
