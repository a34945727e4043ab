"""How often a comparison tells simulated methods apart: `python -m benchmarks.bold`."""

from functools import partial

import numpy as np

from fewsweep.pipeline.comparison.ranking import among_best

SEEDS, CLASSES, TABLES = 3, 20, 5_000
# Standard deviations, in points: of the first method's seeds, of the others', of a method on a
# class, and of one seed on one class.
NOISE = {
    "seeds and classes": (0.7, 0.7, 3.0, 2.0),
    "seeds alone": (1.0, 1.0, 0.0, 0.1),
    "classes alone": (0.0, 0.0, 3.0, 0.1),
    "one less steady method": (3.0, 1.0, 1.5, 1.0),
    "one unsteady method": (3.0, 0.3, 1.5, 1.0),
}


def told_apart(
    methods: int, noise: str, gain: float = 0.0, tables: int = TABLES, columns: int = 1
) -> float:
    """The share of tables in which any method is told from the best. The first is `gain` better."""
    random, count = np.random.default_rng(0), 0
    first, others, by_class, rest = NOISE[noise]
    by_seed = np.array([first, *[others] * (methods - 1)])[:, None, None]
    for _ in range(tables):
        scores = random.normal(60, 12, CLASSES) + random.normal(0, rest, (methods, SEEDS, CLASSES))
        scores += random.normal(0, by_seed, (methods, SEEDS, 1))
        scores += random.normal(0, by_class, (methods, 1, CLASSES))
        scores[0] += gain
        count += not all(among_best(list(scores), int(scores.mean((1, 2)).argmax()), columns))
    return 1 - (1 - count / tables) ** columns


def main() -> None:
    for methods, columns in ((2, 1), (6, 1), (6, 4)):
        share = partial(told_apart, methods, columns=columns)
        equal = ", ".join(f"{noise} {share(noise):.1%}" for noise in NOISE)
        print(f"{methods} equal methods in {columns} columns (target: at most 5%): {equal}")
        better = (f"{g} points {share('seeds and classes', g):.1%}" for g in (3, 5))
        print(f"  The first is better by: {', '.join(better)}")
        print(f"  A less steady one is 8 points worse: {share('one less steady method', -8):.1%}")


if __name__ == "__main__":
    main()
