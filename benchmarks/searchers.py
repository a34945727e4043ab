"""Real sweeps of `joint` at equal compute: `python -m benchmarks.searchers PACK --seconds N`.

Under each seed, the searcher and TPE with strict pruning get the same time budget on one worker.
Each one's winner, and the better listed point, is then trained under a new seed and scored on new
episodes of the validation classes, since a sweep's own best score runs high.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.search.launch import run_sweep
from fewsweep.pipeline.search.points import fit_preset, known_points
from fewsweep.pipeline.search.records import SweepSpec, TrialRecord
from fewsweep.pipeline.search.resources import EXECUTOR_VARIABLE, ClusterOptions
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.process import tune_process
from fewsweep.pipeline.workspace import Workspace
from fewsweep.search_spaces.reader import read_space

from .curves import RECORDED, curve

_SEARCHERS = {"gp": "pause", "tpe": "strict"}  # each sampler, with its pruning
_MOST_TRIALS, _NEW_SEED, _NEW_EPISODES = 1000, 1000, 1000


def retrained(trial: TrialRecord, pack: Pack, scratch: Path) -> float:
    seed = int(trial.params["seed"]) + _NEW_SEED
    again = {"seed": seed, "eval_seed": seed, "val_episodes": _NEW_EPISODES}
    config = TrialConfig.parse(trial.params | again | {"eval_every": trial.budget})
    return curve(config, pack, scratch)[-1]


def main(pack: Pack, seconds: float, images: int, seeds: int) -> None:
    os.environ[EXECUTOR_VARIABLE] = "in-process"
    tune_process()
    found: dict[str, list[tuple[float, float]]] = {name: [] for name in ("listed", *_SEARCHERS)}
    for seed in range(seeds):
        settings = {"images": images, "val_episodes": 200, "seed": seed}
        joint = fit_preset(read_space("joint", RECORDED | dict(settings)), pack)
        with tempfile.TemporaryDirectory() as folder:
            for sampler, pruning in _SEARCHERS.items():
                space = joint.model_copy(update={"sampler": sampler, "pruning": pruning})
                place, manifest = str(pack.folder), pack.manifest
                spec = SweepSpec(
                    sampler, space, place, manifest.digest, _MOST_TRIALS, grouping=manifest.grouping
                )
                cluster, deadline = ClusterOptions(gpus_per_trial=0), time.monotonic() + seconds
                sweep = run_sweep(
                    Workspace(Path(folder)), spec, pack, cluster, lambda _: None, deadline
                )
                winners = {sampler: sweep.ranking[0]}
                if sampler == "tpe":  # which always trains the known points to their end
                    known = len(known_points(space))
                    winners["listed"] = next(t for t in sweep.ranking if t.number < known)
                distinct = {t.number: t for t in winners.values()}
                scores = {n: retrained(t, pack, Path(folder)) for n, t in distinct.items()}
                for name, trial in winners.items():
                    found[name].append((100 * (trial.val_accuracy or 0), scores[trial.number]))
                    print(
                        f"Seed {seed}, {name}: trial {trial.number} of {len(sweep.trials)} scores "
                        f"{found[name][-1][0]:.1f}, and {scores[trial.number]:.1f} when trained "
                        f"again. {trial.method} {sweep.searched(trial)}",
                        flush=True,
                    )
    for name, pairs in found.items():
        own, again = (
            f"{statistics.fmean(s):.1f} ± {statistics.stdev(s):.1f}"
            for s in zip(*pairs, strict=True)
        )
        print(f"{name}: {own} in the sweep, and {again} when trained again")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--seconds", type=float, required=True, help="that each sweep may take")
    parser.add_argument("--images", type=int, default=12_000, help="that each trial trains on")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    main(Pack.open(given.pack), given.seconds, given.images, given.seeds)
