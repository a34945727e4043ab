"""A user's own method, as the manual writes it."""

import re
import shutil
from pathlib import Path

import mlflow.pyfunc
import pytest
import torch

from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.training_record import training_record
from fewsweep.search_spaces.reader import read_space
from helpers import TINY, make_trainer, sets
from processes import Command
from sweeps import HERE, checkpoint, sweep_here

PAGE = (Path(__file__).parents[2] / "docs" / "own-method.md").read_text()
CODE, SPACE = (re.search(rf"```{kind}\n(.*?)```", PAGE, re.S)[1] for kind in ("python", "yaml"))
_, CONTROL, ROTATION = re.findall(r"```python\n(.*?)```", PAGE, re.S)


def test_the_manuals_example_is_short():
    assert len(CODE.splitlines()) < 30


@pytest.mark.slow
def test_it_is_swept_and_its_champion_outlives_the_file(cli, in_process, pack, tmp_path):
    mine = tmp_path / "My Project"
    mine.mkdir()
    (mine / "Cosine.py").write_text(CODE)
    (mine / "space.yaml").write_text(SPACE.replace("cosine.py", "Cosine.py"))
    sweep = ["sweep", mine / "space.yaml", "--pack", pack.folder, "--name", "own", "--trials", 3]
    sweep += [*sets(**TINY, method="cosine"), "--json"]
    trials = cli(*sweep).json()["trials"]
    assert {trial["params"]["method"] for trial in trials} == {"cosine"}
    assert {trial["state"] for trial in trials} <= {"complete", "pruned"}
    assert len({trial["params"]["scale"] for trial in trials}) == 3

    (mine / "Cosine.py").write_text(CODE.replace("means()", "means().relu()"))
    assert "other code for cosine" in cli(*sweep).err
    shutil.rmtree(mine)
    promoted = Command("promote", "own", "--json", cwd=tmp_path).finish().json()
    scored = cli("evaluate", "models:/own@champion", "--pack", pack.folder, "--json")
    assert scored.json()["accuracy"] == promoted["test_accuracy"]
    assert "code from Cosine.py" in scored.err


def test_a_methods_own_setting_comes_before_a_later_shared_one(pack, tmp_path):
    fields = "scale: float = 10.0\n    schedule: str = 'mine'\n    class_loss: bool = True"
    (tmp_path / "c.py").write_text(CODE.replace("scale: float = 10.0", fields))
    (tmp_path / "s.yaml").write_text("settings: {method: [c.py, dn4], schedule: [mine, linear]}")
    sweep = sweep_here(HERE, "s", pack, 2, "s.yaml", episodes=1)
    assert [t.params["schedule"] for t in sweep.trials] == ["mine", "halving"]
    card = checkpoint(HERE, sweep, 0).card
    assert card.settings["class_loss"] is True and not training_record(card).recipe.class_loss


def test_a_method_that_takes_a_shared_key_is_told_what_training_uses(tmp_path):
    (tmp_path / "c.py").write_text(CODE.replace("scale: float", "lr: float"))
    config = TrialConfig.parse({"method": "c.py", "protocol": "frn"})
    assert (config.flat()["lr"], config.recipe.lr) == (10, 0.1)
    assert "lr=0.1" in config.unused[0]


def test_a_literal_setting_keeps_its_own_spelling_and_type(tmp_path):
    fields = (
        "scale: float = 10.0\n    norm: Literal['L1', 'L2'] = 'L2'\n    depth: Literal[1, 2] = 1"
    )
    code = "from typing import Literal\n" + CODE.replace("scale: float = 10.0", fields)
    (tmp_path / "c.py").write_text(code)
    method = TrialConfig.parse({"method": "c.py", "norm": "l1", "depth": "2"}).method
    assert (method.norm, method.depth) == ("L1", 2)


def test_train_does_not_resume_other_code(cli, pack, tmp_path):
    train = ("train", "--pack", pack.folder, "--out", "m", *sets(**TINY, method="c.py", scale=3))
    (tmp_path / "c.py").write_text(CODE)
    assert cli(*train).code == cli(*train).code == 0
    (tmp_path / "c.py").write_text(CODE.replace("means()", "means().relu()"))
    assert "other code" in cli(*train).err


def test_a_file_may_vary_a_method_of_its_own(tmp_path):
    (tmp_path / "c.py").write_text(CODE + "\nclass Hot(Cosine):\n    scale: float = 40.0\n")
    (tmp_path / "s.yaml").write_text("settings:\n  method: ['c.py:Hot', 'c.py:Cosine', dn4]")
    space = read_space("s.yaml")
    assert (list(space.methods), list(space.code)) == (["hot", "cosine", "dn4"], ["hot", "cosine"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import torch\n", "import torch(\n", "SyntaxError on line 1"),
        ("import torch\n", "import beside\n", "not the files beside it"),
        ("classes.T", "classes", "RuntimeError on line 14"),
        ("@ classes.T", "", "a column for each class"),
        ("    def compare", "    def loss(self): pass\n    def compare", "TypeError"),
        ("support.means()", "support.features", "at shot=2"),
        ("def compare", "def forward", "needs compare"),
        (
            "    def compare",
            "    def loss_on_batch(s, b): return b.images\n    def compare",
            "of one",
        ),
        (
            "    def compare",
            "    def loss_on_batch(s, b): return b.labels\n    def compare",
            "line 12",
        ),
        ("return CosineHead(self.scale)", "return CosineHead", "instance of Head"),
        (
            "    def build_head",
            "    def build_encoder(self): return torch.nn.Flatten()\n    def build_head",
            "must give maps",
        ),
        ("def build_head", "def head", "defines no method"),
        ("scale: float = 10.0", "scale: float", "'scale' of Cosine in c.py needs"),
        ("scale: float = 10.0", "episodes: int = 1", "Rename it"),
        ('"conv4"', '"conv5"', "one of conv4"),
        ("(self.scale)\n", "(self.scale)\nclass Two(Cosine): pass", "as in c.py:Cosine"),
    ],
)
def test_faults_are_named_before_any_trial(cli, pack, tmp_path, old, new, message):
    (tmp_path / "c.py").write_text(CODE.replace(old, new))
    settings = sets(**TINY, method="c.py")
    result = cli("sweep", "all-methods", "--pack", pack.folder, "--name", "s", *settings)
    assert result.code == 2
    assert message in result.err


def test_the_manuals_rotation_loss_trains_and_sees_each_episode(pack, tmp_path, monkeypatch):
    Path("c.py").write_text(CODE + ROTATION)
    trainer = make_trainer(pack, tmp_path / "m", method="c.py:Rotation", episodes=4, train_shot=2)
    head, loader, seen = trainer.network.head, trainer.phases[-1].loader, []
    before, own = head.turns.weight.clone(), head.loss_on_batch

    def noted(batch):
        seen.append((batch.images, batch.classes, float(batch.progress)))
        torch.testing.assert_close(batch.encode(batch.images), batch.features)
        return own(batch)

    monkeypatch.setattr(head, "loss_on_batch", noted)
    list(trainer.run())
    drawn = [loader.load(n) for n in range(4)]
    wanted = [(loader.inputs(batch), batch.classes, n / 4) for n, batch in enumerate(drawn)]
    torch.testing.assert_close(seen, wanted)
    assert not head.turns.weight.equal(before)


def test_a_loss_on_images_is_refused_on_stored_features(cli, pack, encoders):
    Path("c.py").write_text(CODE + ROTATION)
    settings = sets(**TINY, method="c.py:Rotation", encoder=encoders / "dino")
    refused = cli("train", "--pack", pack.folder, "--out", "m", *settings)
    assert refused.code == 2 and "needs the images" in refused.err


@pytest.mark.parametrize(
    ("name", "head"), [("protonet", "PrototypeHead"), ("NDPNet", "ProjectedHead")]
)
def test_a_built_in_head_sits_on_the_users_encoder(cli, pack, tmp_path, name, head):
    Path("c.py").write_text(CODE + CONTROL.replace("protonet", name))
    ours, control = (
        make_trainer(pack, tmp_path / own, method=f"c.py:{own}") for own in ("Ours", "Control")
    )
    torch.testing.assert_close(*(each.network.encoder.state_dict() for each in (ours, control)))
    assert type(control.network.head).__name__ == head and control.network.encoder[0].stride[0] == 8
    list(control.run())
    assert cli("export", "Control", "out").code == 0
    assert mlflow.pyfunc.load_model("out")


@pytest.mark.parametrize("command", ["train --out m", "sweep all-methods --name s"])
def test_an_encoder_that_would_be_ignored_is_refused(cli, pack, command):
    Path("c.py").write_text(CODE + CONTROL)
    settings = sets(**TINY, method="c.py:Control", encoder="conv64f")
    refused = cli(*command.split(), "--pack", pack.folder, *settings)
    assert refused.code == 2 and "would ignore encoder=conv64f" in refused.err
    assert (
        "encoder" not in cli("methods", "c.py:Control", "--json").json()["methods"][0]["settings"]
    )


def test_a_built_in_encoder_does_not_silently_replace_the_users(cli):
    swapped = CONTROL.replace('Patches, built_in("protonet")', 'built_in("ndpnet"), Patches')
    Path("c.py").write_text(CODE + swapped)
    assert "would not use the encoder of Patches" in cli("methods", "c.py:Control").err
