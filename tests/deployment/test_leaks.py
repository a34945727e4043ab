"""An export holds no path of this machine, no picture unless asked, and no stray file."""

import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest
import safetensors.torch
import transformers

import fewsweep
from fewsweep.models.checkpoint import read_card
from fewsweep.pipeline.tracking.store import open_registry
from fewsweep.pipeline.workspace import Workspace
from helpers import make_trainer
from sweeps import HERE, sweep_here

JPEG, PNG, SECRET = b"JFIF", b"\x89PNG", b"the user's secret"
CHAMPION = "models:/birds@champion"
METHOD = """import torch
from fewsweep.models.custom import Head, Method


class Distance(Head):
    def compare(self, support, queries):
        return -torch.cdist(queries.flatten(1), support.means().flatten(1))


class Own(Method):
    encoder: str = "conv4"
    notes: str = ""

    def build_head(self, shape):
        open(self.notes).close()
        return Distance()
"""


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def holding(folder, *wanted):
    """The files with any of these bytes. Our code may name a format of image."""
    return [
        name
        for name, data in files(folder).items()
        if any(each in data for each in wanted if each not in (JPEG, PNG) or name[-3:] != ".py")
    ]


@pytest.fixture
def place(tmp_path_factory):
    """The start of every path that a test gives."""
    return bytes(tmp_path_factory.getbasetemp())


@pytest.fixture
def encoder(encoders, tmp_path):
    """A local encoder whose files say where it came from, as older libraries wrote them."""
    folder = shutil.copytree(encoders / "dino", tmp_path / "my  own" / "dino")
    for name in ("config.json", "preprocessor_config.json"):
        config = json.loads((folder / name).read_text())
        (folder / name).write_text(json.dumps(config | {"_name_or_path": f"{tmp_path}/base"}))
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    noted = {"format": "pt", "from": f"{tmp_path}/base"}
    safetensors.torch.save_file(weights, folder / "model.safetensors", noted)
    return folder


@pytest.fixture
def examples(images, tmp_path):
    for label, species in zip("ab", sorted(images.iterdir()), strict=False):
        shutil.copytree(species, tmp_path / "examples" / label)
    return tmp_path / "examples"


@pytest.fixture
def queries(images):
    return sorted(sorted(images.iterdir())[5].iterdir())


def scores(model, queries, support=None):
    found = fewsweep.predict(model, *queries, support=support).predictions
    return [(one.scores, one.familiarity) for one in found]


def test_a_model_and_its_refit_hold_no_path(cli, pack, encoder, place, examples, queries, tmp_path):
    list(make_trainer(pack, tmp_path / "m", encoder=str(encoder), tune_blocks=1).run())
    expected = scores("m", queries, examples)
    assert cli("export", "m", "out").code == 0
    assert holding("out", place) == []
    first = files("out")
    assert cli("export", "m", "out").code == 0
    shutil.rmtree(encoder)
    assert scores("out", queries, examples) == expected
    assert read_card(Path("out")).digest == read_card(Path("m")).digest
    assert "`hf:./dino`" in Path("out/README.md").read_text()
    assert cli("export", "out", "again").code == 0
    assert files("again") == files("out") == first
    assert cli("refit", "out", "--pack", pack.folder, "--out", "refit").code == 0
    assert holding("refit", place) == []
    assert cli("refit", "out", "--pack", pack.folder, "--out", "refit").code == 0


@pytest.mark.slow
def test_a_registered_version_holds_no_path_and_is_known_again(cli, pack, encoder, place):
    sweep_here(HERE, "birds", pack, method="prototypes", encoder=str(encoder))
    promoted = cli("promote", "birds", "--json").json()
    assert promoted["pretrained"] == f"hf:{encoder}"
    (first,) = HERE.glob("artifacts/**/models/birds-*")
    assert holding(first, place) == []
    version = open_registry(Workspace.at(None)).get_model_version("birds", "1")
    assert place.decode() not in f"{version.description} {version.tags}"
    assert "champion already" in cli("promote", "birds", "--json").json()["reason"]
    assert cli("refit", CHAMPION, "--pack", pack.folder, "--out", "refit").code == 0
    assert holding("refit", place) == []

    shutil.rmtree(first)
    assert place.decode() in cli("promote", "birds", "--force", "--json").json()["reason"]
    (second,) = HERE.glob("artifacts/**/models/birds-*")
    assert holding(second, place) == []
    assert "the champion does not load." in (second / "README.md").read_text()


def test_a_users_method_keeps_no_path_in_its_settings(cli, pack, encoder, place, tmp_path):
    (encoder.parent / "own.py").write_text(METHOD)
    (notes := encoder.parent / "notes.txt").touch()
    settings = {"method": f"{encoder.parent}/own.py", "encoder": str(encoder), "notes": str(notes)}
    list(make_trainer(pack, tmp_path / "m", **settings).run())
    refused = cli("export", "m", "out")
    assert (refused.code, Path("out").exists()) == (2, False)
    assert "'./notes.txt'" in refused.err
    Path("notes.txt").touch()
    assert cli("export", "m", "out").code == 0
    assert holding("out", place) == []
    shutil.rmtree(encoder)
    assert fewsweep.load_model("out")


def test_a_gallery_holds_no_path_and_no_picture(
    cli, pack, encoder, place, examples, queries, tmp_path
):
    list(make_trainer(pack, tmp_path / "m", encoder=str(encoder)).run())
    namesake = examples.parent / "00.png"
    shutil.copy(queries[0], namesake)
    fewsweep.Gallery.build("m", examples, "g", pack=pack.folder).add({"a": namesake})
    assert cli("export", "g", "out").code == 0
    assert holding("out", place, JPEG, PNG) == []
    first = files("out")
    assert cli("export", "g", "out").code == cli("export", "out", "again").code == 0
    assert files("out") == first and files("again/classes") == files("out/classes")
    assert scores("out", queries) == scores("g", queries)

    asked = [examples / "b/03.png", examples / "a/00.png", namesake]
    served = mlflow.pyfunc.load_model("out")
    nearest = served.predict(pd.DataFrame({"image": [p.read_bytes() for p in asked]}))["nearest"]
    assert nearest[0] == "b/03.png" and nearest[1] != nearest[2]
    assert nearest[1].startswith("a/00.png (") and nearest[2].startswith("a/00.png (")
    (error,) = served.predict(pd.DataFrame({"image": [b"no picture"]}))["error"]
    assert "Cannot read query 1" in error and place.decode() not in error

    assert cli("predict", "out", asked[0], "--html", "page.html").code == 0
    page = Path("page.html").read_text()
    assert page.count("<img") == 1 and "b/03.png" in page
    assert cli("gallery", "check", "out").out == cli("gallery", "check", "g").out


def test_pictures_are_exported_when_asked_for(cli, calibrated_model, place, examples):
    fewsweep.Gallery.build(calibrated_model, examples, "g")
    assert cli("export", "g", "out", "--pictures").code == 0
    fewsweep.export("g", "out", pictures=True)
    assert (len(holding("out", JPEG)), holding("out", place)) == (2, [])
    cli("predict", "out", examples / "a/00.png", "--html", "page.html")
    assert Path("page.html").read_text().count("<img") == 3
    assert cli("export", "out", "plain").code == 0
    assert holding("plain", JPEG) == []
    assert cli("export", "g", "out").code == 0
    assert holding("out", JPEG) == []
    assert "without pictures" in cli("export", "plain", "new", "--pictures").err
    assert "not a gallery" in cli("export", calibrated_model, "new", "--pictures").err


def test_exporting_an_export_copies_no_other_file(cli, pack, encoders, tmp_path):
    list(make_trainer(pack, tmp_path / "m", encoder=str(encoders / "dino")).run())
    cli("export", "m", "out")
    with Path("out/requirements.txt").open("a") as requirements:
        requirements.write("\neinops")
    before = files("out")
    (package,) = Path("out/code").iterdir()
    strays = [".env", "photos/a.jpg", "encoder/.env", "code/mine.py"]
    for path in [*(Path("out", name) for name in strays), package / "models/old.pyc"]:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(SECRET)
    assert cli("export", "out", "again").code == 0
    assert files("again") == before
    assert b"pillow-heif==" in before["requirements.txt"]


def test_exporting_a_gallery_copies_no_other_file(cli, calibrated_model, examples):
    shutil.copytree(calibrated_model, "m")
    Path("m/README.md").write_bytes(SECRET)
    fewsweep.Gallery.build("m", examples, "g")
    (stored,) = Path("g/model").iterdir()
    for folder in ("g", "g/classes", "g/model", stored):
        Path(folder, ".env").write_bytes(SECRET)
    assert cli("export", "g", "out").code == 0
    assert holding("out", SECRET) == []


@pytest.mark.parametrize("shard", ["20kB", "1GB"])
def test_only_the_weights_that_an_encoder_reads_are_copied(cli, pack, encoders, tmp_path, shard):
    network = transformers.AutoModel.from_pretrained(encoders / "dino")
    network.save_pretrained("dino", max_shard_size=shard)
    shutil.copy(encoders / "dino/preprocessor_config.json", "dino")
    wanted = files("dino")
    shutil.copy(encoders / "vit/model.safetensors", "dino/model-private.safetensors")
    Path("dino/.env").write_bytes(SECRET)
    list(make_trainer(pack, tmp_path / "m", encoder="dino").run())
    assert cli("export", "m", "out").code == 0
    assert files("out/encoder").keys() == wanted.keys()
    assert (len(wanted) > 3) == (shard == "20kB")


def test_an_export_with_another_calibration_is_not_taken_for_this_one(cli, calibrated_model):
    shutil.copytree(calibrated_model, "m")
    card = json.loads(Path("m/model.json").read_text())
    Path("m/model.json").write_text(json.dumps(card | {"calibration": None}))
    assert cli("export", "m", "out").code == 0
    assert cli("export", calibrated_model, "out").code == 2
