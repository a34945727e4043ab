"""Whether the report's importance intervals hold: `python -m benchmarks.importance TABLE...`.

A table is one that `benchmarks.curves` recorded. Sweeps of `joint` are replayed on it, and are not
given the runs that differ from a listed point in one key. The recorded gap to each of those runs is
then set against the interval that the report would draw.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from fewsweep.pipeline.reporting.report.importance import effects_of

from .recorded_curves import Curves
from .simulation import Fewsweep

_DEFAULTS, _LISTED = (0, 1), (2, 3)  # the table's first rows


def neighbours(curves: Curves, run: int) -> dict[int, str]:
    """Map each run that differs from this one in a single key to that key."""
    method, own = curves.points[run]
    changed = {
        other: [key for key in own if point[key] != own[key]]
        for other, (their_method, point) in enumerate(curves.points)
        if their_method == method
    }
    return {other: keys[0] for other, keys in changed.items() if len(keys) == 1}


def errors(curves: Curves, trials: int, seed: int) -> list[tuple[float, float, float]]:
    """List the recorded loss, the forecast one and its margin, in points, for each neighbour."""
    first, *others = *_DEFAULTS, *_LISTED
    sweep = (
        Fewsweep(curves, first, seed, 1, math.inf, also_listed=others, trials=trials).play().sweep
    )
    ended = (t.model_copy(update={"state": "pruned"}) if t.paused else t for t in sweep.trials)
    sweep, found = replace(sweep, trials=tuple(ended)), []
    for run in _LISTED:
        changed = neighbours(curves, run)
        changes = [(key, curves.points[other].point[key]) for other, key in changed.items()]
        effects = effects_of(sweep, sweep.trials[run].params, changes)
        found += [
            (curves.finals[run] - curves.finals[other], 100 * effect.loss, 100 * effect.margin)
            for other, effect in zip(changed, effects, strict=True)
        ]
    return found


def main(tables: list[Path], seeds: int) -> None:
    for curves in map(Curves, tables):
        curves.hidden = [other for run in _LISTED for other in neighbours(curves, run)]
        for trials in (20, 50):
            found = [each for seed in range(seeds) for each in errors(curves, trials, seed)]
            truths, forecasts, margins = np.transpose(found)
            misses = abs(truths - forecasts)
            print(
                f"{curves.name}, {trials} trials: {len(found)} intervals cover "
                f"{np.mean(misses <= margins):.0%}, at ± {margins.mean():.1f} points. The mean "
                f"loss is {truths.mean():.1f}, its forecast {forecasts.mean():.1f}, and the mean "
                f"error {misses.mean():.1f}."
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+", metavar="TABLE")
    parser.add_argument("--seeds", type=int, default=5)
    main(**vars(parser.parse_args()))
