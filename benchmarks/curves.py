"""Record learning curves of points of `joint`: `python -m benchmarks.curves PACK CSV`.

The CSV has a row for each run, with its settings and its eight validation accuracies in percent,
`score_1` to `score_8`. The first rows are each method's defaults and listed points. A second
file, ending in `.seconds`, has each run's processor time. The same command adds any missing runs.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch

from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.data.storage import LocalFolder
from fewsweep.pipeline.search.distinct import distinct_points
from fewsweep.pipeline.search.points import (
    default_point,
    fit_preset,
    known_points,
    start_points,
    trial_config,
)
from fewsweep.pipeline.search.study import draw_value
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.process import tune_process
from fewsweep.pipeline.training.scoring import Diverged
from fewsweep.pipeline.training.trainer import build_trainer
from fewsweep.search_spaces.reader import read_space
from fewsweep.search_spaces.space import Point, Space

_SCORES = [f"score_{number}" for number in range(1, 9)]
# The part of `joint` that is measured.
RECORDED: dict[str, Any] = {"method": ["lrpabn", "ndpnet"], "augment": ["flip", "none", "affine"]}
_CHANGED = 0.4  # the share of keys that are drawn again, in a draw near a listed point


def points(space: Space, count: int) -> list[tuple[str, Point]]:
    """List the known points, the listed ones with a key put back to its default, and then draws.

    Half of the draws are uniform. The others change some keys of a listed point, since few uniform
    draws come close to the best scores.
    """
    listed = start_points(space)
    found = known_points(space) + [
        (method, point | {key: value})
        for method, point in listed
        for key, value in default_point(space, method).items()
    ]
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    random = np.random.default_rng(0)
    while len(found := [*distinct_points(space, found)]) < count:
        (method, point), trial = listed[len(found) % len(listed)], study.ask()
        share = 1 if len(found) // len(listed) % 2 else _CHANGED
        drawn = {
            k: draw_value(trial, f"{method}.{k}", d) for k, d in space.searched(method).items()
        }
        found.append((method, point | {k: v for k, v in drawn.items() if random.random() < share}))
    return found[:count]


def curve(config: TrialConfig, pack: Pack, scratch: Path) -> list[float]:
    """Train one point to its end. A run that diverges scores chance from there on."""
    scores = []
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        device = torch.device("cpu")
        trainer = build_trainer(config, pack, LocalFolder(Path(folder)), scratch, device)
        try:
            for _, evaluation in trainer.run():
                if evaluation:
                    scores.append(round(100 * evaluation.score.accuracy, 2))
        except Diverged:
            return scores + [100 / config.task.usual_way] * (len(_SCORES) - len(scores))
    return scores


def main(pack: Pack, table: Path, runs: int, images: int) -> None:
    tune_process()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space = fit_preset(
        read_space("joint", RECORDED | {"images": str(images), "val_episodes": "200"}), pack
    )
    keys = dict.fromkeys(key for method in space.methods for key in space.searched(method))
    if not table.exists():
        table.write_text(",".join(["method", *keys, *_SCORES]) + "\n")
    done = len(table.read_text().splitlines()) - 1
    with tempfile.TemporaryDirectory() as scratch:
        for method, point in points(space, runs)[done:]:
            started = time.process_time()
            scores = curve(trial_config(space, method, point), pack, Path(scratch))
            with table.open("a") as rows, table.with_suffix(".seconds").open("a") as seconds:
                cells = [method, *(point.get(key, "") for key in keys), *scores]
                csv.writer(rows, lineterminator="\n").writerow(cells)
                print(f"{time.process_time() - started:.1f}", file=seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("csv", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--images", type=int, default=12_000, help="that each run trains on")
    given = parser.parse_args()
    main(Pack.open(given.pack), given.csv, given.runs, given.images)
