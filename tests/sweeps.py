"""What holds of a sweep, whatever befell it."""

import tempfile
import textwrap
from pathlib import Path

import optuna

from fewsweep.models.checkpoint import load_model
from fewsweep.pipeline.data.progress import no_progress
from fewsweep.pipeline.search.jobs import Pool
from fewsweep.pipeline.search.launch import open_sweep
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.search.points import fit_preset
from fewsweep.pipeline.search.records import Sweep, SweepRecord, SweepSpec, TrialRecord
from fewsweep.pipeline.search.resources import ClusterOptions
from fewsweep.pipeline.search.retrieval import fetch_checkpoint
from fewsweep.pipeline.search.study import Study
from fewsweep.pipeline.search.worker import InProcessExecutor
from fewsweep.pipeline.tracking.store import open_client
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.training_record import training_record
from fewsweep.pipeline.workspace import Workspace, sqlite_uri
from fewsweep.search_spaces.reader import read_space
from helpers import CPU, TINY, evaluation, make_trainer

HERE = Path("fewsweep-workspace")
ON_CPU = ClusterOptions(gpus_per_trial=0)

_METHOD = """
import json, os, pathlib, sys, time, traceback
import psutil, torch
from fewsweep.models.custom import Head, Method

class Scripted(Head):
    def __init__(self, act):
        super().__init__()
        self.act, self.steps = act, 0
        self.register_buffer("episodes", torch.tensor(0))

    def compare(self, support, queries):
        scores = queries.flatten(1) @ support.means().flatten(1).T / 64
        self.episodes += self.training
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
        if self.training and "run_job" in callers:
            self.steps += 1
            act, step = self.act, self.steps
{}
        return scores

class Own(Method):
    encoder: str = "conv4"
    act: str = "well"

    def build_head(self, shape):
        return Scripted(self.act)
"""


def scripted(folder, script, space="settings: {lr: {low: 1e-4, high: 1e-2}}"):
    """A space whose method runs `script` at each training step of a sweep's trial."""
    (folder / "own.py").write_text(
        _METHOD.format(textwrap.indent(textwrap.dedent(script), " " * 12))
    )
    (folder / "space.yaml").write_text(f"pruning: none\nmethods: {{own.py: {{}}}}\n{space}")
    return folder / "space.yaml"


def sweep_here(workspace, name, pack, trials=1, space="ndpnet", storage=None, **settings):
    """A real study with real checkpoints, without a command's checks or its MLflow runs."""
    searched = fit_preset(read_space(str(space), TINY | settings), pack)
    spec = SweepSpec(
        name,
        searched,
        str(pack.folder),
        pack.manifest.digest,
        trials,
        storage,
        grouping=pack.manifest.grouping,
    )
    with opened(workspace, spec, pack) as (driver, _):
        run_here(driver)
    sweep = driver.study.snapshot()
    assert not sweep.count("failed"), [trial.traceback for trial in sweep.trials]
    return sweep


def opened(workspace, spec, pack):
    return open_sweep(Workspace(workspace), spec, pack, ON_CPU, lambda sweep: None, no_progress)


def run_here(driver):
    InProcessExecutor(ON_CPU).run(Pool(driver), should_stop=lambda: False)
    assert driver.error is None


def study_in_memory(space, trials):
    record = SweepRecord(
        id="id",
        started=0,
        space=space,
        defaults={method: {} for method in space.methods},
        pack="pack",
        pack_digest="digest",
        target=trials,
    )
    return Study.in_memory("s", record)


def trial_runs(workspace, name):
    client = open_client(Workspace(workspace))
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    children = [run for run in runs if "fewsweep.trial" in run.data.tags]
    assert len(runs) == len(children) + 1
    return client, sorted(children, key=lambda run: int(run.data.tags["fewsweep.trial"]))


def checkpoint(workspace, sweep, number):
    with tempfile.TemporaryDirectory() as folder:
        return fetch_checkpoint(Workspace(workspace), sweep, number, Path(folder), CPU)


def assert_accounted_for(workspace, name, trials):
    """N ended trials in Optuna, one closed run for each in MLflow, and a best that loads."""
    sweep = read_sweep(Workspace(workspace), name)
    uri = sqlite_uri(Workspace(workspace).study(name))
    told = optuna.load_study(study_name="fewsweep", storage=uri).trials
    assert [trial.state.is_finished() for trial in told] == [True] * trials
    client, runs = trial_runs(workspace, name)
    assert [run.data.tags["fewsweep.trial"] for run in runs] == list(map(str, range(trials)))
    for run, trial in zip(runs, sweep.trials, strict=True):
        assert run.info.status == ("FAILED" if trial.state == "failed" else "FINISHED")
        assert run.data.params == {key: str(value) for key, value in trial.params.items()}
        curve = client.get_metric_history(run.info.run_id, "val_accuracy")
        assert [point.step for point in curve] == [point.episodes for point in trial.history]
    best = checkpoint(workspace, sweep, sweep.best.number)
    assert tuple(training_record(best.card).history) == sweep.best.history
    assert sweep.driver is None
    return sweep


def assert_as_if_undisturbed(workspace, sweep, number, pack, folder):
    trial = sweep.trials[number]
    trainer = make_trainer(pack, folder, sweep.record.space.code.get(trial.method), **trial.params)
    curve = [progress.evaluation for progress in trainer.run() if progress.evaluation]
    assert [(e.score, e.train_loss) for e in trial.history] == [
        (e.score, e.train_loss) for e in curve
    ]
    weights = checkpoint(workspace, sweep, number).card.weights_sha256
    assert weights == load_model(folder, CPU).card.weights_sha256


def made_up_sweep(endings, space="joint", **fields):
    """Without training. Each ending is a state, the accuracies by class, episodes and settings."""
    searched, trials = read_space(space, {"episodes": 8}), []
    for number, (state, by_class, episodes, settings) in enumerate(endings):
        scored = evaluation(episodes, sum(by_class) / len(by_class))
        history = [scored.model_copy(update={"by_class": by_class, "time": number})]
        trials.append(
            TrialRecord(
                number=number,
                params=TrialConfig.parse({"episodes": 8} | settings).flat(),
                is_default=number == 0,
                started=0,
                state=state,
                history=history if episodes else [],
            )
        )
    record = SweepRecord(
        id="id", started=0, space=searched, pack="pack", pack_digest="digest", target=len(trials)
    )
    return Sweep("made-up", record, tuple(trials), **fields)
