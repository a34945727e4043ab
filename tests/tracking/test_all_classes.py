"""`way=all`, from a sweep to a card; and `refit`, which trains on every class."""

import json
import shutil
from pathlib import Path

import pytest

from families import publish
from fewsweep.models.checkpoint import read_card
from fewsweep.models.errors import FewsweepError
from fewsweep.pipeline.training.phases.episodic import EpisodicPhase
from fewsweep.pipeline.training.refitting import all_classes
from fewsweep.pipeline.training.training_record import training_record
from helpers import make_pack, make_trainer, noise_folders
from sweeps import HERE, sweep_here

pytestmark = pytest.mark.slow

CHAMPION = "models:/birds@champion"


@pytest.fixture
def uneven(images):
    return make_pack(images, Path("uneven"), splits="6/6/8")


def test_every_class_is_scored_and_a_refit_trains_on_them(cli, uneven, quick_mlflow):
    publish("dinov2", "dino", layers=2)
    settings = {"method": "prototypes", "encoder": "dino", "way": "all"}
    assert sweep_here(HERE, "frozen", uneven, **settings).best.score.way == 6
    sweep_here(HERE, "birds", uneven, **settings, tune_blocks=1)
    cli("promote", "frozen", "--model", "birds")
    promoted = cli("promote", "birds", "--force", "--json").json()
    assert (promoted["way"], promoted["comparison"]["classes"]) == (8, 6)
    scored = cli("evaluate", CHAMPION, "--pack", "uneven", "--json").json()
    assert (scored["way"], scored["accuracy"]) == (8, promoted["test_accuracy"])
    assert cli("report", "birds", "--out", "report", "--test").code == 0

    cli("export", CHAMPION, "champion")
    Path("dino").rename("gone")
    for _ in range(2):
        made = cli("refit", CHAMPION, "--pack", "uneven", "--out", "final", "--json").json()
    original, refit = (read_card(Path(name)) for name in ("champion", "final"))
    assert made["classes"] == len(training_record(refit).train_classes) == 20
    assert refit.weights_sha256 != original.weights_sha256
    assert training_record(refit).history == training_record(original).history
    text = Path("final/README.md").read_text()
    assert "is the original's" in text and "fine-tuned in its last block" in text
    assert "| Test classes at once | 1-shot | 5-shot |" in text and "\n| 8 | " in text
    table = json.loads(Path("champion/promotion.json").read_text())["test_by_task"]
    assert [(each["way"], each["shot"]) for each in table] == [(5, 1), (8, 1), (5, 5), (8, 5)]
    assert len(cli("evaluate", "final", "--pack", "uneven", "--json").json()["seen_classes"]) == 8
    assert cli("evaluate", CHAMPION, "--pack", "uneven", "--json").json() == scored


def test_any_model_is_scored_on_all_classes_and_refitted(cli, model, uneven, images):
    scored = cli("evaluate", model, "--pack", "uneven", "--way", "All", "--episodes", 5, "--json")
    assert scored.json()["way"] == 8
    assert cli("evaluate", model, "--pack", "uneven", "--way", "some").code == 2
    make_pack(images, Path("whole"), splits="20/0/0")
    assert cli("refit", model, "--pack", "whole", "--out", "final").code == 0
    assert "Give a new folder" in cli("refit", model, "--pack", "uneven", "--out", "final").err
    make_pack(images, Path("larger"), size=40)
    assert "--size 32" in cli("refit", model, "--pack", "larger", "--out", "other").err


def test_a_refit_resumes_to_the_weights_of_one_that_never_saved(cli, model, uneven, monkeypatch):
    refit, steps, step = ["refit", model, "--pack", "uneven", "--out"], [], EpisodicPhase.step
    # The very weights at the end of the original's 30 episodes, with no evaluation before them.
    settings = {"episodes": 30, "eval_every": 30}
    list(make_trainer(all_classes(uneven), Path("plain"), **settings).run())

    def stopping(phase, episodes):
        steps.append(episodes.start)
        if len(steps) == 22:
            raise FewsweepError("Stopped.")
        return step(phase, episodes)

    monkeypatch.setattr(EpisodicPhase, "step", stopping)
    assert cli(*refit, model / "inside").code == 2 and not steps
    assert [cli(*refit, "final").code for _ in range(2)] == [1, 0]
    assert steps[22:] == list(range(20, 30))
    assert read_card(Path("final")).weights_sha256 == read_card(Path("plain")).weights_sha256


def test_a_refit_on_other_data_is_refused_but_not_on_renamed_classes(cli, model, images):
    make_pack(noise_folders(Path("noise"), dict.fromkeys("abcde", 8)), Path("other"))
    refused = cli("refit", model, "--pack", "other", "--out", "final")
    assert refused.code == 2 and "lacks 10 of the 10 classes" in refused.err
    for number, folder in enumerate(images.iterdir()):
        shutil.copytree(folder, f"numbered/{number}")
    make_pack(Path("numbered"), Path("renamed"))
    assert cli("refit", model, "--pack", "renamed", "--out", "final").code == 0


def test_all_is_never_a_few_large_classes(cli, model, images):
    for folder in sorted(shutil.copytree(images, Path("thin")).iterdir())[3:]:
        for file in sorted(folder.iterdir())[4:]:
            file.unlink()
    make_pack(Path("thin"), Path("pack"), splits="0/0/20")
    refused = cli("evaluate", model, "--pack", "pack", "--way", "all", "--queries", 5)
    assert refused.code == 2 and "queries=3" in refused.err
