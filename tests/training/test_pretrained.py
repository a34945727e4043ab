"""Frozen encoders, on small networks in local folders."""

import gc
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn import functional as F

from fewsweep.models.checkpoint import load_model
from fewsweep.models.errors import InputError
from fewsweep.models.network import Network
from fewsweep.models.pretrained.backbones import release_backbones
from fewsweep.models.pretrained.encoder import PretrainedEncoder
from fewsweep.models.registry import METHODS
from fewsweep.pipeline.data.pack import SplitImages
from fewsweep.pipeline.training.scoring import score_episodes
from helpers import CPU, TINY, make_trainer, sets
from servers import refusing
from sweeps import HERE, sweep_here, trial_runs

MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]


def own_embedding(name, folder, images):
    """As each library's users get it, from images in [0, 1]."""
    import timm
    import transformers

    if name in ("cnn", "fixed"):
        network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
        mean, std = (
            torch.tensor(network.pretrained_cfg[k])[:, None, None] for k in ("mean", "std")
        )
        return network((images - mean) / std)
    network = transformers.AutoModel.from_pretrained(folder)
    if name == "vit":
        return network((images - MEAN) / STD, interpolate_pos_encoding=True)[0][:, 0]
    return network((images - MEAN) / STD).pooler_output.flatten(1)


@pytest.mark.parametrize("name", ["cnn", "fixed", "dino", "vit", "resnet"])
def test_the_mean_of_the_features_is_the_networks_own_embedding(encoders, name):
    encoder, images = PretrainedEncoder(f"hf:{encoders / name}").train(), torch.rand(2, 3, 160, 160)
    features = encoder(2 * images - 1)
    expected = own_embedding(name, encoders / name, images)
    torch.testing.assert_close(features.mean((2, 3)), expected, atol=1e-4, rtol=1e-4)
    assert features.std((2, 3)).mean() > 0
    assert encoder(torch.zeros(1, 3, 48, 48)).shape == (1, expected.shape[1], 3, 3)
    assert not encoder.state_dict()


@pytest.mark.parametrize("method", METHODS)
def test_every_head_trains_on_stored_features_and_scores_pixels_alike(
    pack, encoders, tmp_path, method
):
    settings = {"encoder": f"hf:{encoders / 'resnet'}", "whitening": 0.5, "eval_every": 8}
    trainer = make_trainer(pack, tmp_path / "m", method=method, **settings)
    before = [weight.clone() for weight in trainer.network.parameters()]
    *_, (episodes, last) = trainer.run()
    after = trainer.network.parameters()
    assert episodes == (8 if before else 1)
    assert not before or not all(map(torch.equal, before, after))
    model = load_model(tmp_path / "m", CPU)
    given = (SplitImages(pack, "val"), trainer.validator.episodes, trainer.validator.shape)
    from_pixels = score_episodes(model.network, model.card.preprocessing, *given)
    torch.testing.assert_close(
        from_pixels.logits, trainer.validator.score().logits, atol=1e-3, rtol=1e-3
    )
    assert model.card.temperature == last.temperature


def test_features_are_computed_once_and_again_if_damaged(pack, encoders, tmp_path, monkeypatch):
    encoded, features = [], PretrainedEncoder.features
    monkeypatch.setattr(
        PretrainedEncoder, "features", lambda s, x: encoded.append(len(x)) or features(s, x)
    )

    def count(**settings):
        encoded.clear()
        make_trainer(pack, tmp_path / "m", **{"encoder": str(encoders / "dino"), **settings})
        return sum(encoded) - 1  # a network is tried on one image

    assert [count(), count(method="lrpabn", whitening=0.2)] == [120, 0]  # and no test image
    shard = min(tmp_path.glob("cache/features/*/*.arrow"), key=lambda path: path.stat().st_size)
    shard.write_bytes(shard.read_bytes()[:2000] + b"rot!" + shard.read_bytes()[2004:])
    assert [count(), count(eval_view="resize")] == [40, 120]
    assert count(encoder=str(encoders / "vit")) == 120


def test_plain_prototypes_are_the_cosine_to_the_mean_unit_embedding(encoders):
    network = Network(METHODS["prototypes"](encoder=str(encoders / "dino")), 32)
    images = torch.rand(7, 3, 32, 32)
    units = F.normalize(own_embedding("dino", encoders / "dino", images))
    means = torch.stack([units[:1].mean(0), units[1:4].mean(0)])
    expected = F.cosine_similarity(units[4:, None], means, dim=2)
    torch.testing.assert_close(network(2 * images - 1, (1, 3)), 10 * expected)


def test_whitening_evens_out_the_variation_within_classes():
    torch.manual_seed(0)
    noise = torch.randn(3, 500, 4) @ torch.randn(4, 4)
    embeddings, encoder = (
        (noise + 9 * torch.randn(3, 1, 4)).flatten(0, 1),
        PretrainedEncoder("hf:none"),
    )
    encoder.fit_whitening(embeddings, [500] * 3, strength=1 - 1e-9)
    white = encoder.whiten(embeddings[:, :, None, None]).view(3, 500, 4)
    within = torch.cov((white - white.mean(1, keepdim=True)).flatten(0, 1).T)
    torch.testing.assert_close(within / within[0, 0], torch.eye(4), atol=1e-3, rtol=0)
    assert white.mean((0, 1)).abs().max() < 1e-3


def test_a_resumed_trial_ends_as_an_undisturbed_one(pack, encoders, tmp_path):
    settings = {"method": "lrpabn", "encoder": str(encoders / "dino"), "whitening": 0.3}
    release_backbones()  # the first trial loads the network, and the others do not
    gc.collect()
    list(make_trainer(pack, tmp_path / "whole", **settings).run())
    next(p for p in make_trainer(pack, tmp_path / "cut", **settings).run() if p.evaluation)
    list(make_trainer(pack, tmp_path / "cut", **settings).run())
    assert len({load_model(tmp_path / name, CPU).card.digest for name in ("whole", "cut")}) == 1


def test_a_model_notices_that_its_encoder_has_changed(pack, encoders, tmp_path):
    shutil.copytree(encoders / "dino", "mine")
    list(make_trainer(pack, tmp_path / "m", encoder="mine").run())
    shutil.copytree(encoders / "vit", "mine", dirs_exist_ok=True)
    for action in (load_model, lambda folder, _: make_trainer(pack, folder, encoder="mine")):
        with pytest.raises(InputError, match="other files"):
            action(tmp_path / "m", CPU)


def test_a_name_in_the_hubs_cache_needs_no_network(encoders, tmp_path, monkeypatch):
    for name, repository in (("cnn", "timm--resnet18.a1_in1k"), ("dino", "Some--Dino")):
        folder = tmp_path / f"models--{repository}"
        shutil.copytree(encoders / name, folder / "snapshots" / ("a" * 40))
        (folder / "refs").mkdir()
        (folder / "refs" / "main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("It asked the hub."))
    timms_own = ("timm:hf-hub:timm/resnet18.a1_in1k", "hf_hub:timm/resnet18.a1_in1k")
    for name in ("timm:resnet18.a1_in1k", "TIMM: resnet18", "hf:Some/Dino", *timms_own):
        assert (
            Network(METHODS["prototypes"](encoder=name), 32).frozen_encoder.folder.name == "a" * 40
        )


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("encoder=timm:resnet18.nope", "timm has no pretrained model"),
        ("encoder=timm:nope", "timm has no pretrained model"),
        ("encoder=hf:some/thing", "Cannot download"),
        ("encoder=hf:./lost", "needs config.json"),
        ("encoder=hf:", "timm:NAME, hf:NAME"),
        ("encoder=pickled", "are not read"),
        ("encoder=cut", "cannot be loaded"),
        ("encoder=partial", "its weights lack"),
        ("whitening=0.5", "needs a pretrained encoder"),
    ],
)
def test_a_bad_encoder_is_named(cli, pack, encoders, monkeypatch, setting, cause):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in ("pickled", "cut", "partial"):
        shutil.copytree(encoders / "dino", name)
    Path("pickled/model.safetensors").rename("pickled/pytorch_model.bin")
    Path("cut/model.safetensors").write_bytes(b"cut")
    safetensors.torch.save_file({"other": torch.ones(1)}, "partial/model.safetensors")
    result = cli("train", "--pack", pack.folder, "--out", "m", *sets(**TINY), "--set", setting)
    assert result.code == 2
    assert cause in result.err


def test_timms_name_for_a_folder_is_that_folder(encoders):
    names = (f"{prefix}{encoders / 'cnn'}" for prefix in ("timm:", "local-dir:", "timm:local-dir:"))
    assert len({METHODS["prototypes"](encoder=name).encoder for name in names}) == 1


def test_an_encoder_that_cannot_take_the_size_says_so(cli, pack, encoders):
    import transformers

    shutil.copytree(encoders / "dino", "swin")  # for its image processor
    config = transformers.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4)
    transformers.SwinModel(config).save_pretrained("swin")
    result = cli("train", "--pack", pack.folder, "--out", "m", *sets(**TINY, encoder="./swin"))
    assert result.code == 2 and "pack at a --size that it takes" in result.err


@pytest.mark.parametrize(
    ("code", "advice"),
    [("GatedRepo", "Accept its licence at"), ("RepoNotFound", "Check its name")],
)
def test_a_hub_that_wants_a_token_is_explained(cli, pack, tmp_path, monkeypatch, code, advice):
    with refusing(401, {"X-Error-Code": code}) as address:
        hub = {"ENDPOINT": address, "HF_HUB_OFFLINE": False, "HF_HUB_CACHE": str(tmp_path)}
        for name, value in (hub | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        result = cli("train", "--pack", pack.folder, "--out", "m", *sets(**TINY, encoder="hf:a/b"))
    assert result.code == 2 and advice in result.err and "HF_TOKEN" in result.err


@pytest.mark.slow
def test_the_preset_goes_from_images_to_a_marked_champion(
    cli, in_process, images, encoders, tmp_path
):
    encoder = f"hf:{encoders / 'dino'}"
    options = ["--space", "pretrained", "--splits", "10/5/5", "--name", "birds", "--trials", 4]
    run = cli("run", images, *options, *sets(**TINY, encoder=encoder), "--json")
    printed = run.json()
    plain, *others = trials = printed["sweep"]["trials"]
    assert (plain["params"]["method"], plain["params"]["whitening"]) == ("prototypes", 0)
    assert (plain["state"], plain["episodes_trained"]) == ("complete", 1)
    assert {trial["state"] for trial in others} <= {"complete", "pruned"}
    assert {each["pretrained"] for each in (*trials, printed["promote"])} == {encoder}
    assert {run.data.tags["fewsweep.pretrained"] for run in trial_runs(HERE, "birds")[1]} == {
        encoder
    }
    scored = cli("evaluate", "models:/birds@champion", "--pack", printed["pack"]["pack"])
    assert f"{printed['promote']['test_accuracy']:.1%}" in scored.out
    assert "†" in scored.out and scored.err == ""
    assert "224px" in next(HERE.glob("cache/features/*")).name


def test_tables_keep_pretrained_trials_apart(cli, pack, encoders):
    Path("space.yaml").write_text(
        f"sampler: grid\nsettings: {{method: prototypes, encoder: [conv4, {encoders}/cnn, conv64]}}"
    )
    sweep_here(HERE, "mixed", pack, 3, "space.yaml", eval_every=8)
    lines = cli("status", "mixed").out.splitlines()
    rows = [(line.split() or [""])[0] for line in lines[3:7]]
    assert rows == ["0", "2", "", "1"]
    assert list(np.char.count(lines[3:7], "†")) == [0, 0, 0, 1]
    assert "may have seen" in lines[-1]
