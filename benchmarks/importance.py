"""Whether the report's importance intervals hold: `python -m benchmarks.importance TABLE...`.

In a CSV of curves, it finds the run that has most neighbours, which are runs that differ from it in
one key. A sweep is replayed from that run, and is never given those neighbours. The recorded gap to
each neighbour is then set against the interval that the report would draw.
"""

import argparse
import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from fewsweep.pipeline.reporting.report.importance import effects_of

from .recorded_curves import Curves
from .simulation import Fewsweep


def neighbours(curves: Curves, run: int) -> dict[int, str]:
    """Map each run that differs from this one in a single key to that key."""
    method, own = curves.points[run]
    changed = {
        other: [key for key in own if point[key] != own[key]]
        for other, (their_method, point) in enumerate(curves.points)
        if their_method == method
    }
    return {other: keys[0] for other, keys in changed.items() if len(keys) == 1}


def errors(curves: Curves, run: int, budget: int, seed: int) -> list[tuple[float, float, float]]:
    """List the recorded loss, the forecast one and its margin, in points, for each neighbour."""
    changed = neighbours(curves, run)
    without = copy.copy(curves)
    without.hidden = list(changed)
    sweep = Fewsweep(without, run, seed, 1, budget).play().sweep
    ended = (t.model_copy(update={"state": "pruned"}) if t.paused else t for t in sweep.trials)
    changes = [(key, curves.points[other].point[key]) for other, key in changed.items()]
    effects = effects_of(replace(sweep, trials=tuple(ended)), sweep.trials[0].params, changes)
    return [
        (curves.finals[run] - curves.finals[other], 100 * effect.loss, 100 * effect.margin)
        for other, effect in zip(changed, effects, strict=True)
    ]


def main(tables: list[Path], seeds: int) -> None:
    for curves in map(Curves, tables):
        most: dict[str, int] = {}  # each method's run with the most neighbours
        for run in sorted(range(len(curves.points)), key=lambda n: len(neighbours(curves, n))):
            most[curves.points[run].method] = run
        for budget in (4, 8):
            searches = ((run, seed) for run in most.values() for seed in range(seeds))
            found = [each for run, seed in searches for each in errors(curves, run, budget, seed)]
            if not found:
                raise SystemExit(f"No two runs of {curves.name} differ in only one key.")
            truths, forecasts, margins = np.transpose(found)
            print(
                f"{curves.name}, after {budget} full trainings: {len(found)} intervals "
                f"cover {np.mean(abs(truths - forecasts) <= margins):.0%}. "
                f"They reach {margins.mean():.1f} "
                f"points to each side. The mean loss is {truths.mean():.1f}, its forecast "
                f"{forecasts.mean():.1f}, and the mean error {abs(truths - forecasts).mean():.1f}."
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+", metavar="TABLE")
    parser.add_argument("--seeds", type=int, default=5)
    main(**vars(parser.parse_args()))
