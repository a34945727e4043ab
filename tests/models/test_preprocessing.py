"""Each family of pretrained encoder gets its images as its own library would give them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from timm.models._hub import save_for_hf

from families import FAMILIES, SIDE, publish
from fewsweep.models.checkpoint import read_card
from fewsweep.models.errors import InputError
from fewsweep.models.pretrained.encoder import PretrainedEncoder
from fewsweep.models.pretrained.identity import Colours, PretrainedIdentity
from fewsweep.models.pretrained.source import _digest
from helpers import TINY, sets

PIXELS = np.random.default_rng(0).integers(0, 256, (2, SIDE, SIDE, 3), dtype=np.uint8)
IMAGES = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1
STATED = Colours(mean=(0.3, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def example(refusal):
    return refusal.err.strip().splitlines()[-1]


def given_to_network(encoder):
    return encoder.shared_backbone.private_copy().normalised(IMAGES)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_network_gets_what_its_processor_would_give_it(tmp_path, family):
    network, processor = publish(family, tmp_path)
    images = list(map(Image.fromarray, PIXELS))
    expected = processor(images, do_resize=False, do_center_crop=False, return_tensors="pt")
    encoder = PretrainedEncoder(f"hf:{tmp_path}")
    torch.testing.assert_close(
        given_to_network(encoder), expected["pixel_values"], atol=1e-4, rtol=0
    )
    assert not encoder.identity.colours.is_guess
    torch.testing.assert_close(encoder(IMAGES)[1:], encoder(IMAGES[1:]), atol=1e-4, rtol=1e-4)
    if family == "mae":
        network.config.mask_ratio = 0.0
        own = network(**expected).last_hidden_state[:, 0]
        torch.testing.assert_close(encoder(IMAGES).mean((2, 3)), own, atol=1e-3, rtol=0)


def test_a_processor_that_does_more_than_scale_colours_is_refused(tmp_path):
    publish("vit", tmp_path)
    hf.Pix2StructImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="cannot be loaded"):
        PretrainedEncoder(f"hf:{tmp_path}")(IMAGES)


def test_an_encoder_with_no_processor_is_refused_until_its_colours_are_stated(cli, pack):
    publish("resnet", "bare")
    Path("bare/preprocessor_config.json").unlink()
    train = ["train", "--pack", pack.folder, *sets(**TINY, encoder="bare", method="prototypes")]
    refused = cli(*train, "--out", "m")
    assert (refused.code, Path("m").exists()) == (2, False)
    assert "bare/preprocessor_config.json" in refused.err
    Path("bare/preprocessor_config.json").write_text(example(refused).replace("0.485", "0.3"))
    assert cli(*train, "--out", "m").code == 0
    assert read_card(Path("m")).pretrained.colours == STATED


@pytest.mark.parametrize("lacking", [["mean", "std"], ["std"], ["mean"]])
def test_a_timm_folder_is_refused_until_its_colours_are_stated(cli, pack, encoders, lacking):
    path = shutil.copytree(encoders / "cnn", Path("bare")) / "config.json"
    config = json.loads(path.read_text())
    for key in lacking:
        del config["pretrained_cfg"][key]
    path.write_text(json.dumps(config))
    train = ["train", "--pack", pack.folder, *sets(**TINY, encoder="bare", method="prototypes")]
    refused = cli(*train, "--out", "m")
    assert refused.code == 2 and '"pretrained_cfg" in ' in refused.err
    config["pretrained_cfg"] |= json.loads("{" + example(refused).replace("0.485", "0.3") + "}")
    path.write_text(json.dumps(config))
    assert cli(*train, "--out", "m").code == 0
    assert read_card(Path("m")).pretrained.colours == STATED


def test_a_cached_model_without_its_processor_is_completed_or_refused(tmp_path, monkeypatch):
    repository = tmp_path / "models--some--vit"
    snapshot = repository / "snapshots" / ("a" * 40)
    publish("vit", snapshot)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    (snapshot / "preprocessor_config.json").rename("on-the-hub.json")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"has no preprocessor_config\.json"):
        PretrainedEncoder("hf:some/vit")(IMAGES)

    def download(name, file, revision):
        shutil.copy("on-the-hub.json", repository / "snapshots" / revision / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    torch.testing.assert_close(given_to_network(PretrainedEncoder("hf:some/vit")), IMAGES)


def test_a_model_of_version_1_gets_its_colours_as_it_was_trained(tmp_path):
    publish("mobilevit", tmp_path)
    files = ["config.json", "model.safetensors", "preprocessor_config.json"]
    given = json.loads((tmp_path / files[2]).read_text())
    given |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (tmp_path / files[2]).write_text(json.dumps(given))
    encoder = PretrainedEncoder(f"hf:{tmp_path}")
    encoder.pin(PretrainedIdentity(name=encoder.name, digest=_digest(tmp_path, files)))
    torch.testing.assert_close(given_to_network(encoder), IMAGES)  # and not as BGR in [0, 1]


def test_timms_transformers_are_not_enlarged_to_their_own_size(tmp_path):
    small = {"depth": 1, "embed_dim": 24, "num_heads": 2}
    network = timm.create_model("vit_small_patch14_dinov2", **small)
    save_for_hf(network, tmp_path, model_args=small, safe_serialization=True)
    encoder, images = PretrainedEncoder(f"timm:{tmp_path}"), torch.rand(2, 3, 224, 224)
    own = timm.create_model(f"local-dir:{tmp_path}", pretrained=True, img_size=224).eval()
    mean, std = (torch.tensor(own.pretrained_cfg[k])[:, None, None] for k in ("mean", "std"))
    embeddings, maps = encoder.shared_backbone(2 * images - 1)
    torch.testing.assert_close(embeddings, own((images - mean) / std), atol=1e-4, rtol=0)
    assert maps.shape[2:] == (16, 16)
    encoder.pin(encoder.identity.model_copy(update={"colours": None}))
    assert encoder.shared_backbone(images)[1].shape[2:] == (37, 37)
