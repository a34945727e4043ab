"""How often a comparison tells simulated methods apart: `python -m benchmarks.bold`."""

import numpy as np

from fewsweep.pipeline.comparison.ranking import among_best

SEEDS, CLASSES, TABLES = 3, 20, 10_000
# Standard deviations, in points: of the first method's seeds, of the others', of a method on a
# class, and of one seed on one class.
NOISE = {
    "seeds and classes": (0.7, 0.7, 3.0, 2.0),
    "seeds alone": (1.0, 1.0, 0.0, 0.1),
    "classes alone": (0.0, 0.0, 3.0, 0.1),
    "one unsteady method": (3.0, 0.3, 1.5, 1.0),
}


def told_apart(methods: int, noise: str, gain: float = 0.0, tables: int = TABLES) -> float:
    """The share of one-column tables with a method that is not bold. The first is `gain` better."""
    random, count = np.random.default_rng(0), 0
    first, others, by_class, rest = NOISE[noise]
    by_seed = np.array([first, *[others] * (methods - 1)])[:, None, None]
    for _ in range(tables):
        scores = random.normal(60, 12, CLASSES) + random.normal(0, rest, (methods, SEEDS, CLASSES))
        scores += random.normal(0, by_seed, (methods, SEEDS, 1))
        scores += random.normal(0, by_class, (methods, 1, CLASSES))
        scores[0] += gain
        count += not all(among_best(list(scores), int(scores.mean((1, 2)).argmax())))
    return count / tables


def main() -> None:
    for methods in (2, 6):
        equal = (f"{noise} {told_apart(methods, noise):.1%}" for noise in NOISE)
        print(f"{methods} equal methods (target: at most 5%): {', '.join(equal)}")
        better = (f"{g} points {told_apart(methods, 'seeds and classes', g):.1%}" for g in (3, 5))
        print(f"{methods} methods, one of them better by: {', '.join(better)}")


if __name__ == "__main__":
    main()
