"""Replay searchers on recorded curves: `python -m benchmarks.replay TABLE... [--json]`.

It gives the mean regret of fewsweep's scheduler, of stock Optuna and of random search after each
budget of compute. All three start from the same listed point, which is the best of 32 runs of
another table with the same settings. With no such table, it is a run from the better half.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from fewsweep.models.errors import InputError

from .recorded_curves import Curves
from .simulation import Fewsweep, RandomSearch, StockOptuna

BUDGETS = (4, 8, 16, 32)  # in full trainings
_MATCHED = 16  # the budget at which Optuna's regret is to be matched
_TRIED = 32  # runs of another task, of which the best is the listed point
_RESAMPLES = 2000
_NAMES = {"fewsweep": "fewsweep", "optuna": "Optuna's TPE and ASHA", "random": "Random search"}


def listed_run(curves: Curves, tables: Sequence[Curves], seed: int, is_bad: bool) -> int:
    random = np.random.default_rng([seed, len(curves.points), *curves.name.encode()])
    others = [each for each in tables if each is not curves and each.shares_keys_with(curves)]
    if is_bad or not others:
        parts = np.array_split(
            np.argsort(curves.finals), min(len(curves.finals), 4 if is_bad else 2)
        )
        return int(random.choice(parts[0 if is_bad else -1]))
    other = others[random.integers(len(others))]
    tried = random.choice(len(other.points), min(_TRIED, len(other.points)), replace=False)
    return curves.nearest(other.points[tried[other.finals[tried].argmax()]], [])


def replay(
    tables: Sequence[Curves], seeds: int, workers: int, is_bad: bool, budgets: Sequence[int]
) -> dict[str, Any]:
    """Search each table under each seed, and sum up the regrets."""
    found: dict[str, list[list[float]]] = {name: [] for name in _NAMES}
    alone = []
    for curves in tables:
        for seed in range(seeds):
            given = curves, (listed := listed_run(curves, tables, seed, is_bad)), seed, workers
            alone.append(curves.finals.max() - curves.finals[listed])
            # Only ours plans for its budget, so the others need one search for all budgets.
            found["fewsweep"].append([Fewsweep(*given, b).play().regret(b) for b in budgets])
            for name, kind in (("optuna", StockOptuna), ("random", RandomSearch)):
                found[name].append([*map(kind(*given, max(budgets)).play().regret, budgets)])
    regrets = {name: np.array(each) for name, each in found.items()}
    # The tables are drawn again, and then the seeds of each.
    random = np.random.default_rng(0)
    draws = seeds * random.integers(len(tables), size=(_RESAMPLES, len(tables))).repeat(seeds, 1)
    draws += random.integers(seeds, size=draws.shape)
    means = {name: each[draws].mean(1) for name, each in regrets.items()}
    matched = list(budgets).index(_MATCHED)
    needed = [
        _compute_needed(ours, theirs[matched], budgets)
        for ours, theirs in zip(means["fewsweep"], means["optuna"], strict=True)
    ]
    return {
        "workers": workers,
        "searches": len(alone),
        "budgets": list(budgets),
        "listed_regret": float(np.mean(alone)),
        "regret": {name: each.mean(0).tolist() for name, each in regrets.items()},
        "interval": {name: _limits(each) for name, each in means.items()},
        "lead_interval": _limits(means["optuna"] - means["fewsweep"]),
        "compute_needed": _compute_needed(
            regrets["fewsweep"].mean(0), regrets["optuna"].mean(0)[matched], budgets
        ),
        "compute_needed_interval": _limits(np.array(needed)),
    }


def _limits(resampled: np.ndarray) -> list[Any]:
    return np.quantile(resampled, [0.025, 0.975], axis=0).T.tolist()


def _compute_needed(regrets: np.ndarray, wanted: float, budgets: Sequence[int]) -> float:
    """Find the budget at which the regrets fall to `wanted`, between the budgets on a log scale.

    It is never below the first budget. If they never do, it is twice the last.
    """
    if not (reached := np.flatnonzero(regrets <= wanted)).size:
        return 2.0 * budgets[-1]
    if (place := reached[0]) == 0:
        return float(budgets[0])
    share = (regrets[place - 1] - wanted) / (regrets[place - 1] - regrets[place])
    return float(budgets[place - 1] * (budgets[place] / budgets[place - 1]) ** share)


def describe(result: dict[str, Any]) -> str:
    lines = [
        f"Workers: {result['workers']}. Searches: {result['searches']}. The listed point alone has "
        f"a regret of {result['listed_regret']:.2f}. Mean regret, with 95% intervals:",
        f"{'Full trainings':24}" + "".join(f"{budget:<25}" for budget in result["budgets"]),
    ]
    rows = {
        _NAMES[name]: zip(r, result["interval"][name], strict=True)
        for name, r in result["regret"].items()
    }
    leads = np.subtract(result["regret"]["optuna"], result["regret"]["fewsweep"])
    rows["fewsweep's lead"] = zip(leads, result["lead_interval"], strict=True)
    for name, cells in rows.items():
        texts = (f"{mean:.2f} ({low:.2f} to {high:.2f})" for mean, (low, high) in cells)
        lines.append(f"{name:24}" + "".join(f"{text:<25}" for text in texts))

    def worded(compute: float) -> str:
        first, *_, last = result["budgets"]
        return (
            f"over {last}"
            if compute > last
            else f"{compute:.1f}"
            if compute > first
            else f"{first} or less"
        )

    low, high = map(worded, result["compute_needed_interval"])
    lines.append(
        f"To match Optuna's regret after {_MATCHED} full trainings, fewsweep needs "
        f"{worded(result['compute_needed'])} (from {low} to {high}).\n"
    )
    return "\n".join(line.rstrip(" ") for line in lines)


def draw(results: Sequence[dict[str, Any]], path: Path) -> None:
    """Draw regret against compute, with a panel for each number of workers."""
    from matplotlib.lines import Line2D

    from fewsweep.pipeline.reporting.report import drawing

    with drawing.styled():
        figure, axes = drawing.panels(len(results), 3.8, 3)
        for panel, result in zip(axes, results, strict=True):
            for place, (name, means) in enumerate(result["regret"].items()):
                ink, limits = drawing.colour(place), np.transpose(result["interval"][name])
                panel.plot(result["budgets"], means, "o-", color=ink, markersize=4)
                panel.fill_between(result["budgets"], *limits, color=ink, alpha=0.15, linewidth=0)
            title = "One worker" if result["workers"] == 1 else f"{result['workers']} workers"
            panel.set(xscale="log", title=title, xlabel="Compute (full trainings)", ylim=(0, None))
            panel.set_xticks(result["budgets"], map(str, result["budgets"]))
            panel.minorticks_off()
        axes[0].set_ylabel("Points below the best run")
        names = enumerate(_NAMES.values())
        drawing.add_legend(
            figure, [Line2D([], [], color=drawing.colour(n), label=t) for n, t in names]
        )
        path.write_bytes(drawing.render(figure, path.suffix[1:] or "png"))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+", metavar="TABLE", help="a CSV of curves")
    parser.add_argument("--seeds", type=int, default=8, help="searches of each table")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--bad-start", action="store_true", help="list a run of the worst quarter")
    parser.add_argument(
        "--up-to", type=int, choices=BUDGETS[2:], default=BUDGETS[-1], help="the last budget"
    )
    parser.add_argument("--figure", type=Path, help="a PNG or PDF to draw")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args(arguments)
    if min(given.seeds, *given.workers) < 1:
        parser.error("--seeds and --workers must be 1 or more.")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        tables = [Curves(path) for path in given.tables]
    except (InputError, OSError) as error:
        parser.error(str(error))
    results, budgets = [], [budget for budget in BUDGETS if budget <= given.up_to]
    for workers in given.workers:
        results.append(replay(tables, given.seeds, workers, given.bad_start, budgets))
        print(describe(results[-1]), file=sys.stderr if given.json else sys.stdout, flush=True)
    if given.json:
        print(json.dumps(results[0] | {"by_workers": results}))
    if given.figure:
        draw(results, given.figure)


if __name__ == "__main__":
    main()
