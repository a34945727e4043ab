"""How often the gate promotes a simulated model: `python -m benchmarks.gate`."""

import numpy as np
from numpy.typing import NDArray

from fewsweep.pipeline.data.sampling import EpisodeShape, Indices
from fewsweep.pipeline.tracking.gate import FINALISTS, Contender, Gate

CLASSES, IMAGES, ROUNDS = 20, 60, 2000
SHAPES = (EpisodeShape(5, 1, 15), EpisodeShape(5, 5, 5))
SPREAD = 0.03  # of the difference between two models on a class

# A model's luck with a class in one episode, beside that of its queries.
_EPISODE_SPREAD = 0.08
_SCORE_ERROR = 0.003  # of a mean over 600 such episodes


def simulated(name: str, accuracies: NDArray[np.float64], random: np.random.Generator) -> Contender:
    def hits(episodes: Indices, shape: EpisodeShape) -> NDArray[np.float64]:
        chances = accuracies[episodes[:, : shape.way * shape.shot : shape.shot] // IMAGES]
        chances = chances + random.normal(0, _EPISODE_SPREAD, chances.shape)
        return random.binomial(shape.queries, chances.clip(0, 1)).astype(np.float64)

    return Contender(name, hits)


def promotion_rate(
    gains: list[float],
    champions_trials: int = 1,
    champion_share: float = 0.5,
    rounds: int = ROUNDS,
    shots: int = 1,
) -> float:
    """`gains` are a sweep's trials' true ones, over all the classes that there could be.

    `champion_share` of a difference's variance is the champion's. The rest is the trial's own,
    which picking the best of them can exploit.
    """
    random, promoted = np.random.default_rng(0), 0
    ours, theirs = SPREAD * np.sqrt([1 - champion_share, champion_share])

    def best(count: int, means: NDArray[np.float64], spread: float) -> list[Contender]:
        """As a sweep ranks its trials, by a score on the same classes."""
        trials = random.normal(means, spread)
        order = np.argsort(-random.normal(trials.mean(1), _SCORE_ERROR))[:count]
        return [simulated(str(place), trials[place], random) for place in order]

    for number in range(rounds):
        classes = random.uniform(0.4, 0.7, CLASSES)
        finalists = best(FINALISTS, classes + np.array(gains)[:, None], ours)
        (champion,) = best(1, np.tile(classes, (champions_trials, 1)), theirs)
        gate = Gate(f"pack {number}", [IMAGES] * CLASSES, SHAPES[:shots])
        winner = finalists[gate.pick(finalists)[0]]
        promoted += gate.compare(winner, champion, len(gains)).is_better
    return promoted / rounds


def main() -> None:
    rows = ((5, 1, 1), (20, 1, 1), (20, 20, 1), (200, 1, 1), (200, 20, 1), (5, 1, 2))
    for trials, champions_trials, shots in rows:
        equal = [0.0] * trials
        cases = {
            "equal": (equal, 0.5),
            "equal with a steady champion": (equal, 0.0),
            "one 3 points better": ([0.03, *equal[1:]], 0.5),
            "one 5 points better": ([0.05, *equal[1:]], 0.5),
        }
        rates = (
            f"{case} {promotion_rate(gains, champions_trials, share, shots=shots):.1%}"
            for case, (gains, share) in cases.items()
        )
        task = f"{trials} trials against the best of {champions_trials}, at {shots} shots"
        print(f"{task}: {', '.join(rates)}")


if __name__ == "__main__":
    main()
