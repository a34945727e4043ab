"""A command replaces only files that it wrote before, and that nobody has edited since."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

import fewsweep
from fewsweep.models.checkpoint import read_card
from fewsweep.pipeline.training.phases.episodic import EpisodicPhase
from helpers import TINY, contents, make_trainer, sets

SETTINGS = TINY | {"method": "protonet", "eval_every": 2}
MY_WEIGHTS = safetensors.torch.save({"mine": torch.ones(3)})


@pytest.fixture
def train(cli, pack):
    def run(out, **settings):
        return cli("train", "--pack", pack.folder, "--out", out, *sets(**SETTINGS | settings))

    return run


@pytest.fixture
def at_episode(monkeypatch):
    """Has a function called once, just before training reaches an episode."""
    actions, step = {}, EpisodicPhase.step

    def watched(phase, episodes):
        actions.pop(episodes.start, lambda: None)()
        return step(phase, episodes)

    monkeypatch.setattr(EpisodicPhase, "step", watched)
    return actions.__setitem__


@pytest.fixture
def examples(images):
    for folder in sorted(images.iterdir())[:2]:
        shutil.copytree(folder, Path("examples", folder.name))
    return Path("examples").resolve()


def stop():
    raise fewsweep.FewsweepError("Stopped.")


@pytest.mark.parametrize("name", ["model.safetensors", "resume.safetensors", "model.json"])
def test_train_keeps_a_users_file(train, at_episode, name):
    Path("out").mkdir()
    Path("out", name).write_bytes(MY_WEIGHTS)
    at_episode(0, stop)
    refused = train("out")
    assert refused.code == 2 and name in refused.err
    assert contents("out") == {Path("out", name): MY_WEIGHTS}


@pytest.mark.parametrize("weights", ["model.safetensors", "model-00001-of-00001.safetensors"])
def test_train_keeps_its_encoder(train, encoders, weights):
    shutil.copytree(encoders / "dino", "myenc")
    shard_weights(Path("myenc"), weights)
    before = contents("myenc")
    assert train("myenc", method="prototypes", encoder="./myenc").code == 2
    assert contents("myenc") == before


def shard_weights(folder, name):
    if name != "model.safetensors":
        keys = safetensors.torch.load_file((folder / "model.safetensors").rename(folder / name))
        index = {"metadata": {}, "weight_map": dict.fromkeys(keys, name)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))


@pytest.mark.parametrize("name", ["model.safetensors", "model.json"])
@pytest.mark.parametrize("while_training", [False, True])
def test_train_keeps_what_is_edited_before_it_ends(train, at_episode, name, while_training):
    path, edited = Path("out", name), {}

    def edit():
        card = Path("out/model.json").read_bytes().replace(b"{", b'{"note": "mine",', 1)
        path.write_bytes(card if name == "model.json" else MY_WEIGHTS)
        edited.update(contents("out"))
        if not while_training:
            stop()

    at_episode(5, edit)
    refused = train("out") if while_training else [train("out"), train("out")][1]
    assert refused.code == 2 and f"lost: {name}" in refused.err
    assert contents("out")[path] == edited[path]


def test_train_resumes_beside_a_users_files_through_a_link_and_with_no_record(train, pack):
    train("whole")
    next(u for u in make_trainer(pack, Path("out"), **SETTINGS).run() if u.episodes == 4)
    Path("out/notes.txt").write_text("mine")
    Path("link").symlink_to("out")
    assert train("link").code == train("link").code == 0
    assert read_card(Path("out")).digest == read_card(Path("whole")).digest
    assert {path.name for path in contents("out")} == {
        "model.json",
        "model.safetensors",
        "notes.txt",
    }


def test_a_page_of_predictions_is_replaced_until_it_is_edited(cli, model, examples):
    predict = ["predict", model, "--support", examples, examples, "--html", "page.html"]
    assert cli(*predict).code == cli(*predict, "--top", 2).code == 0
    page = Path("page.html")
    later = fewsweep.predict(model, examples, support=examples, html=page, stream=True)
    page.write_text(edited := page.read_text().replace("<body>", "<body>Checked by me."))
    refused = cli(*predict)
    assert (refused.code, refused.out) == (2, "") and "lost: page.html" in refused.err
    with pytest.raises(fewsweep.InputError, match="would be lost"):
        list(later.predictions)
    assert page.read_text() == edited


def test_one_command_keeps_anothers_page_and_a_link(cli, model, examples, images):
    inspect = ["inspect", images, "--model", model, "--out", "out"]
    assert cli(*inspect).code == 0
    before = contents("out")
    predict = ["predict", model, "--support", examples, examples, "--html"]
    assert cli(*predict, "out/inspection.html").code == 2 and contents("out") == before
    Path("out/fixes.csv").rename("kept.csv")
    Path("out/fixes.csv").symlink_to("../kept.csv")
    assert cli(*inspect).code == 2 and Path("out/fixes.csv").is_symlink()


def test_the_demo_keeps_an_edited_picture(cli, monkeypatch):
    monkeypatch.setattr("fewsweep.pipeline.commands.run.run", lambda *_, **__: stop())
    assert cli("demo").code == 1
    picture = min(Path("fewsweep-workspace/demo/images").glob("*/00.png"))
    picture.write_text("mine")
    assert cli("demo").code == 2 and picture.read_text() == "mine"


# Each command that fills a whole folder, which is the current one, with a file that it ends with.
FILLING = """
import os, sys, fewsweep
images, pack, model, examples, *folders = sys.argv[1:]
for folder, (fill, last) in zip(folders, [
    (lambda: [fewsweep.pack(images, ".", size=size) for size in (32, 40)], "manifest.json"),
    (lambda: fewsweep.export(model, "."), "MLmodel"),
    (lambda: fewsweep.refit(model, pack=pack, out="."), "model.json"),
    (lambda: fewsweep.Gallery.build(model, examples, "."), "gallery.json"),
], strict=True):
    os.chdir(folder)
    os.mkdir("lost+found")
    fill(), fill()
    assert last in os.listdir() and "lost+found" in os.listdir()
"""


@pytest.mark.slow
def test_an_empty_folder_is_filled_where_it_is(images, pack, model, examples, tmp_path):
    folders = [tmp_path / name for name in "abcd"]
    for folder in folders:
        folder.mkdir()
    command = [sys.executable, "-c", FILLING, images, pack.folder, model, examples, *folders]
    # Where it can, it makes each a mount point, which cannot be renamed.
    mount = 'for f in a b c d; do mount -t tmpfs none $f || exit; done; exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if shutil.which("unshare") and not subprocess.run([*inside, "true"], check=False).returncode:
        command = [*inside, *command]
    subprocess.run(command, check=True)


class Killed(BaseException):
    pass


def killed_at_each_step(monkeypatch, work):
    """Yields after each run of `work` that was cut off one rename later, and cleared nothing up."""

    def cut(real, left):
        def call(*arguments, **keywords):
            if left[0] == 0:
                raise Killed
            left[0] -= real in (os_rename, os_replace)
            return real(*arguments, **keywords)

        return call

    os_rename, os_replace = os.rename, os.replace
    for step in itertools.count():
        with monkeypatch.context() as patch:
            left = [step]
            for name in ("rename", "replace", "unlink", "rmdir"):
                patch.setattr(os, name, cut(getattr(os, name), left))
            try:
                work(Path(str(step)))
            except Killed:
                pass
            else:
                return
        yield Path(str(step))


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "inspect", "pack", "gallery"])
def test_a_command_is_repeated_after_a_kill_at_any_step(
    monkeypatch, pack, model, examples, command
):
    def work(out, size=32):
        if command == "train":
            fewsweep.train(pack=pack.folder, out=out, settings=SETTINGS | {"episodes": 4})
        elif command == "inspect":
            fewsweep.inspect(examples, out=out, model=model, splits="2/0/0", seed=size - 32)
        elif command == "pack":
            fewsweep.pack(examples, out, size=size, splits="2/0/0")
        else:
            fewsweep.Gallery.build(model, examples, out)

    work(Path("whole"))
    # Each folder exists, and holds an earlier result if the command replaces one.
    for step in range(30):
        Path(str(step)).mkdir()
        if command in ("pack", "inspect"):
            work(Path(str(step)), size=33)
    expected, kills = {path.name for path in Path("whole").glob("[!.]*")}, 0
    for out in killed_at_each_step(monkeypatch, work):
        work(out)
        assert {path.name for path in out.glob("[!.]*")} == expected
        kills += 1
    assert kills >= 3
