"""The rows for sweeps and the command line. These need fewsweep installed."""

import json
import statistics
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.search.records import Sweep
from fewsweep.pipeline.workspace import Workspace

from . import ours
from .bench import CORES, Bench
from .isolation import Failed
from .rows import BenchmarkRow, duration

_NAME = "bench"
_TRIAL_SECONDS, _TRIALS_EACH, _BUSY = 60, 10, 0.9
_EVALUATIONS = 8
_HELP_SECONDS, _STATUS_SECONDS = 0.5, 2


def _command(*words: object) -> float:
    """Its seconds."""
    command = [str(Path(sysconfig.get_path("scripts"), "fewsweep")), *map(str, words)]
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failed(done.stderr)
    return time.perf_counter() - began


def _command_row(name: str, limit: float, *words: object) -> BenchmarkRow:
    seconds = statistics.median(_command(*words) for _ in range(5))
    return BenchmarkRow(name, duration(seconds), target=duration(limit), met=seconds < limit)


def _sweep_words(bench: Bench, space: object, workspace: str, trials: int) -> list[str]:
    options = {"--pack": bench.data.pack, "--name": _NAME, "--trials": trials}
    options |= {"--workspace": workspace, "--address": "local", "--gpus-per-trial": 0}
    return ["sweep", str(space), *(str(word) for pair in options.items() for word in pair)]


def _read(workspace: str, trials: int) -> Sweep:
    sweep = read_sweep(Workspace(Path(workspace)), _NAME)
    if sweep.count("complete") + sweep.count("pruned") != trials:
        raise Failed("Some of the sweep's trials did not run to their end.")
    return sweep


def help_rows(bench: Bench, name: str) -> list[BenchmarkRow]:
    return [_command_row(name, _HELP_SECONDS, "--help")]


def sweep_rows(bench: Bench, name: str) -> list[BenchmarkRow]:
    """The share is of every core, from the command's start to its end."""
    job, trials = bench.job("ndpnet", 1, 1), _TRIALS_EACH * CORES
    step, scoring = bench.run(ours.time_round, job, val_episodes := 20)
    episodes = _EVALUATIONS * max(1, round((_TRIAL_SECONDS / _EVALUATIONS - scoring) / step))
    settings = {
        "episodes": episodes,
        "val_episodes": val_episodes,
        "lr": {"low": 1e-4, "high": 1e-3},
    }
    with tempfile.TemporaryDirectory(dir=bench.folder) as workspace:
        space = Path(workspace, "space.yaml")
        space.write_text(
            json.dumps({"pruning": "none", "methods": {"ndpnet": {}}, "settings": settings})
        )
        seconds = _command(*_sweep_words(bench, space, workspace, trials))
        sweep = _read(workspace, trials)
        words = ("status", _NAME, "--workspace", workspace)
        status = _command_row("`status` of that sweep", _STATUS_SECONDS, *words)
    ends = [trial.history[-1] for trial in sweep.trials]
    working = sum(end.train_seconds + end.score_seconds for end in ends)
    share = working / (CORES * seconds)
    label = f"{name} ({trials}, of {duration(working / trials)})"
    result = f"{share:.0%} of {duration(seconds)}"
    return [BenchmarkRow(label, result, target=f"{_BUSY:.0%}", met=share >= _BUSY), status]
