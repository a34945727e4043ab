"""Tests on the stand-in card. `test_standin.py` runs them, in a process of their own."""

import gc
import json
import os
import shutil
import weakref
from functools import partial
from pathlib import Path

import pytest
import torch

import standin
from fewsweep.models.pretrained.backbones import Backbone, release_backbones
from fewsweep.models.registry import METHODS
from fewsweep.pipeline.data.demo_images import draw_species
from fewsweep.pipeline.data.episodes import Episodes
from fewsweep.pipeline.data.storage import LocalFolder
from fewsweep.pipeline.search import ray_cluster
from fewsweep.pipeline.training import scoring
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.memory import step_bytes
from fewsweep.pipeline.training.trainer import build_trainer
from helpers import RECIPE, make_trainer, sets
from standin import CARD, memory
from sweeps import HERE, assert_accounted_for

BRIEF = {"episodes": 2, "eval_every": 2, "queries": 1, "val_episodes": 2}
SET = " ".join(sets(**BRIEF))

# Command lines, in the order that they run. Each must compute on the card.
ON_THE_CARD = [
    f"demo --trials 1 {SET} --set train_queries=1",
    f"run photos --space pretrained --size 32 --splits 5/5/5 --trials 3 {SET} --set encoder=./dino",
    "inspect photos --encoder ./dino --size 32 --out inspection",
    f"train --pack p --out trained {SET} --set method=protonet",
    f"train --pack p --out classified {SET} --set classify_epochs=1 --set augment=strong",
    f"train --pack p --out onward {SET} --set encoder_from=classified",
    f"sweep lrpabn --pack p --name s --trials 1 {SET}",
    "promote s --model photos --force",
    "compare paper.yaml --name paper --out paper",
    "report s --out report",
    f"sweep rates.yaml --pack p --name rates --trials 1 {SET}",
    "ablate rates --out ablation --seeds 1",
    "evaluate trained --pack p --episodes 2 --unknown",
    "evaluate trained --pack p --episodes 2 --transductive",
    "refit trained --pack p --out refitted",
    "predict trained queries --support examples",
    "gallery build trained examples g",
    "gallery add g more",
    "gallery remove g extra",
    "gallery calibrate g field",
    "gallery check g",
    "gallery check g --queries field",
    "gallery build hf:./dino examples frozen --size 32",
    "gallery add frozen more",
    "gallery sync frozen field --force",
    "gallery calibrate frozen examples",
    "predict frozen queries",
    "predict g queries --top 2 --html page",
]
# These run after those, and must leave the card alone.
OFF_THE_CARD = [
    "pack photos another --size 32 --splits 5/5/5",
    "methods",
    "status s",
    "rollback photos",
    "export trained exported",
    "export g exported-gallery",
]
NO_NETWORK = ["ui"]  # and too slow to start for nothing

COMPARISON = {"packs": {"p": "p"}, "methods": ["protonet"], "trials": 1, "seeds": 1}

OWN = """
import json, os, pathlib, time
import torch
from fewsweep.models.custom import Head, Method

class Scripted(Head):
    def __init__(self, act):
        super().__init__()
        self.act = act

    def compare(self, support, queries):
        scores = -torch.cdist(queries.flatten(1), support.means().flatten(1))
        {}
        return scores

class Own(Method):
    encoder: str = "conv4"
    act: str = "well"

    def build_head(self, shape):
        return Scripted(self.act)
"""


def own_method(*lines):
    Path("own.py").write_text(OWN.format("\n        ".join(lines)))


@pytest.fixture(scope="session", autouse=True)
def card():
    standin.plug_in()


@pytest.fixture(autouse=True)
def refusals(tmp_path, monkeypatch):
    """Give each test an empty card, and a file of what the card refuses in any process."""
    (path := tmp_path / "refusals").touch()
    monkeypatch.setenv(standin.REFUSALS, str(path))
    monkeypatch.setattr(memory, "fraction", 1.0)
    release_backbones()
    return path


@pytest.fixture
def run(cli, refusals, monkeypatch):
    """Run a command line that must succeed, and say whether it used the card."""
    # Each operation on the card goes through Python, and more episodes would show no more.
    first = Episodes.first
    monkeypatch.setattr(Episodes, "first", lambda series, count: first(series, min(count, 3)))
    monkeypatch.setattr("fewsweep.pipeline.deployment.calibration._MOST_DRAWS", 1)
    for name in ("PICKING_EPISODES", "COMPARING_EPISODES"):
        monkeypatch.setattr(f"fewsweep.pipeline.tracking.promotion.{name}", 3)

    def succeed(line):
        before, done = memory.allocations, cli(*line.split())
        assert not refusals.read_text(), line
        assert done.code == 0, f"{line}\n{done.err}"
        return memory.allocations > before

    return succeed


@pytest.fixture
def p(pack):
    Path("p").symlink_to(pack.folder)


def card_trainer(pack, folder, **settings):
    config = TrialConfig.parse(BRIEF | settings)
    return build_trainer(config, pack, LocalFolder(Path(folder).resolve()), Path("cache"), CARD)


def test_every_command(run, in_process, p, images, encoders, monkeypatch):
    few = partial(draw_species, classes=20, images=4)
    monkeypatch.setattr("fewsweep.pipeline.commands.run.draw_species", few)
    draw_species(Path("photos"), classes=15, images=4)
    *known, other = sorted(filter(Path.is_dir, images.iterdir()))[:7]
    for name, ignored in (("examples", "0[4-9].png"), ("field", "0[0-3].png")):
        for folder in known:
            shutil.copytree(folder, Path(name, folder.name), ignore=shutil.ignore_patterns(ignored))
    for name, folder in {"more/extra": other, "queries": other, "dino": encoders / "dino"}.items():
        shutil.copytree(folder, name)
    Path("rates.yaml").write_text("settings: {method: protonet, lr: [0.01, 0.02]}")
    Path("paper.yaml").write_text(json.dumps(COMPARISON | {"settings": BRIEF}))
    for line in ON_THE_CARD:
        assert run(line), f"{line} did not use the card"
    for line in OFF_THE_CARD:
        assert not run(line), f"{line} used the card"


def test_a_planted_mismatch_is_caught(run, p, monkeypatch):
    run(f"train --pack p --out m {SET} --set method=protonet")
    line, labels = "evaluate m --pack p --episodes 2 --queries 1", scoring.query_labels
    assert run(line)
    monkeypatch.setattr(scoring, "query_labels", lambda shape, _: labels(shape, "cpu"))
    with pytest.raises((RuntimeError, AssertionError), match="same device"):
        run(line)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.ones(()).add_(there[0]),
        lambda there: torch.cat([there, torch.ones(2)]),
        lambda there: torch.ones(2)[there.long()],
        lambda there: there.index_select(0, torch.tensor([0])),
        lambda there: there.normal_(generator=torch.Generator()),
        lambda there: there.numpy(),
    ],
)
def test_the_card_refuses_what_a_real_one_does(misuse, refusals):
    there = torch.tensor([0.0, 1.0], device=CARD)
    assert (there[torch.tensor([1])] * torch.tensor(2)).tolist() == [2]
    with pytest.raises((RuntimeError, TypeError)):
        misuse(there)
    assert refusals.read_text()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_as_on_the_cpu_and_in_bf16(method, pack, tmp_path, refusals):
    def first_loss(trainer):
        return trainer.phases[-1].step(range(1)).item()

    on_cpu = first_loss(make_trainer(pack, tmp_path / "cpu", **BRIEF, method=method))
    on_card = first_loss(card_trainer(pack, "float32", method=method, precision="float32"))
    assert on_card == pytest.approx(on_cpu, rel=1e-3)
    assert list(card_trainer(pack, "bf16", method=method).run())[-1].evaluation
    assert not refusals.read_text()


def test_drop_block_and_a_loss_on_the_batch(pack, refusals):
    loss = "return (batch.encode(batch.images)[batch.classes > 0] * batch.progress).sum()"
    own_method(
        "return scores", f"\n    def loss_on_batch(self, batch): {loss}\n    def rest(self):"
    )
    trainer = card_trainer(pack, "m", method="own.py", encoder="resnet12", train_way=2)
    assert trainer.network.has_loss_on_batch and trainer.phases[-1].step(range(1, 2)).isfinite()
    assert not refusals.read_text()


@pytest.mark.parametrize("settings", [RECIPE, {"optimiser": "sgd", "augment": "affine"}])
def test_a_trial_resumes_with_its_images_streamed(settings, pack, monkeypatch, refusals):
    monkeypatch.setattr("fewsweep.pipeline.training.batches.RESIDENT_SHARE", 0)
    trainer = partial(card_trainer, pack, "m", method="protonet", eval_every=1, **settings)
    next(update for update in trainer().run() if update.evaluation)
    resumed = trainer()
    assert [update.episodes for update in resumed.run() if update.evaluation] == [1, 2]
    assert resumed.phases[-1].loader.resident is None and not refusals.read_text()


@pytest.mark.parametrize("method", ["protonet", "atlnet"])
def test_the_estimate_of_memory_is_near_a_steps_peak(method, pack):
    gc.collect()
    before = memory.peak = memory.used
    card_trainer(pack, "m", method=method, queries=7).phases[-1].step(range(1))
    estimate = step_bytes(TrialConfig.parse({"method": method, "queries": 7}), pack.manifest.size)
    assert 0.7 < estimate / (memory.peak - before) < 1.5


def test_a_fine_tuned_trial_keeps_one_backbone_on_the_card(pack, encoders, monkeypatch):
    counts, normalised = set(), Backbone.normalised
    seen = weakref.WeakSet()

    def counting(backbone, images):
        seen.add(backbone)
        counts.add(sum(each.mean.is_cuda for each in seen))
        return normalised(backbone, images)

    monkeypatch.setattr(Backbone, "normalised", counting)
    tuned = {"encoder": str(encoders / "cnn"), "tune_blocks": 1, "tune_epochs": 1}
    for folder in ("fine-tuned", "from the cache"):
        list(card_trainer(pack, folder, method="prototypes", **tuned).run())
    assert max(counts) == 1


@pytest.mark.parametrize(
    ("fault", "place"),
    [
        ("scores = scores + 0 * torch.arange(support.way)", " on line 13"),
        ("scores = torch.zeros(scores.shape).copy_(scores)", ":"),
    ],
)
def test_an_own_head_that_needs_the_cpu_is_explained(fault, place, cli, in_process, p):
    own_method(fault)
    train = f"train --pack p --out m {SET} --set method=own.py"
    Path("s.yaml").write_text("methods: {own.py: {}}")
    Path("c.yaml").write_text(json.dumps(COMPARISON | {"methods": ["own.py"], "settings": BRIEF}))
    refused = [train, f"sweep s.yaml --pack p --name s {SET}", "compare c.yaml --name c --out c"]
    results = [cli(*line.split()) for line in refused]
    assert not Path("m").exists() and not list(HERE.glob("sweeps/*/study.db"))
    assert cli(*train.split(), "--device", "cpu").code == 0
    results.append(cli("evaluate", "m", "--pack", "p", "--episodes", 2, "--queries", 1))
    for result in results:
        assert result.code == 2 and "device=queries.device" in result.err
        assert f"own.py fails with RuntimeError{place}" in result.err


def test_a_full_card_is_named(cli, run, images, p, monkeypatch):
    run(f"train --pack p --out m {SET} --set method=protonet")
    for folder in sorted(filter(Path.is_dir, images.iterdir()))[:2]:
        shutil.copytree(folder, Path("examples", folder.name))
    run("gallery build m examples g")
    Path("c.yaml").write_text(json.dumps(COMPARISON | {"settings": BRIEF}))
    gc.collect()
    # First the model does not fit, and then only the queries, which are labelled as they print.
    for room in (0, 1_000_000):
        monkeypatch.setattr(memory, "total", memory.used + room)
        full = cli("predict", "g", images, "--csv")
        assert full.code == 1 and "The GPU is out of memory" in full.err
        assert "--device cpu" in full.err and bool(full.out) == bool(room)
    monkeypatch.setattr(memory, "total", 0)
    assert "--gpus-per-trial 0" in cli("compare", "c.yaml", "--name", "c", "--out", "c").err
    assert not run("predict g examples --device cpu") and not run("export g exported")


def test_a_trial_fails_for_memory_only_on_a_whole_card(cli, in_process, p, monkeypatch):
    gc.collect()
    monkeypatch.setattr(memory, "total", memory.used + 2_000_000)
    done = cli(*f"sweep ndpnet --pack p --name s --trials 1 --gpus-per-trial 0.01 {SET}".split())
    assert "resumes on 0.5." in done.err and "resumes on 1." in done.err
    assert done.code == 1 and "Out of memory on a whole GPU" in done.err
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device=None: (0, 1 << 40))
    stopped = cli(*f"sweep ndpnet --pack p --name t --trials 1 {SET}".split())
    assert stopped.code == 2 and "another program is using the GPU" in stopped.err
    assert cli("status", "t", "--json").json()["trials"][0]["state"] != "failed"


# In a worker, it notes its process. Two trials wait for each other, and a poor one is pruned.
IN_WORKERS = [
    "if os.getpid() != {driver} and self.training:",
    "    solver = torch.backends.cuda.preferred_linalg_library().name",
    "    seen = [os.getpid(), scores.device.type, solver]",
    "    pathlib.Path({notes!r}, self.act).write_text(json.dumps(seen))",
    "    while self.act[:4] == 'twin' and len(list(pathlib.Path({notes!r}).glob('twin*'))) < 2:",
    "        time.sleep(0.05)",
    "if self.act == 'poor':",
    "    scores = -scores",
]
SPACE = """
sampler: grid
settings: {episodes: 4, eval_every: 1, queries: 1, val_episodes: 20}
methods:
  own.py: {act: [well, twin1, twin2, poor]}
  ndpnet: {train_queries: 7}
"""


def test_two_workers_share_the_card_and_a_large_trial_gets_all_of_it(
    cli, quick_mlflow, p, tmp_path, monkeypatch, refusals
):
    (notes := tmp_path / "notes").mkdir()
    own_method(*(line.format(driver=os.getpid(), notes=str(notes)) for line in IN_WORKERS))
    Path("space.yaml").write_text(SPACE)
    workers = {"worker_process_setup_hook": "standin.plug_in"}
    start = partial(ray_cluster._init, num_cpus=2, num_gpus=1, runtime_env=workers)
    monkeypatch.setattr(ray_cluster, "_init", start)
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or other tests would starve the workers
    monkeypatch.setenv("PYTHONPATH", str(Path(standin.__file__).parent))
    monkeypatch.setenv("STANDIN_BYTES", "60000000")  # the NDPNet trial needs three quarters of it

    done = cli("sweep", "space.yaml", "--pack", "p", "--name", "s")
    assert done.code == 0 and not refusals.read_text(), done.err
    assert "ran out of memory on 0.5 of a GPU, and resumes on 1." in done.err
    sweep = assert_accounted_for(HERE, "s", 5)
    states = {trial.params.get("act", "large"): trial.state for trial in sweep.trials}
    assert (states["large"], states["poor"]) == ("complete", "pruned")
    assert not sweep.count("failed")
    one, other = (json.loads((notes / name).read_text()) for name in ("twin1", "twin2"))
    assert one[0] != other[0] and one[1:] == other[1:] == ["cuda", "Cusolver"]
