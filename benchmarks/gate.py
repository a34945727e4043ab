"""How often the gate promotes a simulated model: `python -m benchmarks.gate`."""

import numpy as np
from numpy.typing import NDArray

from fewsweep.pipeline.data.sampling import EpisodeShape, Indices
from fewsweep.pipeline.tracking.gate import FINALISTS, Contender, Gate

CLASSES, IMAGES, ROUNDS = 20, 60, 2000
SHAPE = EpisodeShape(5, 1, 15)
SPREAD = 0.03  # of the difference between two models on a class

# A model's luck with a class in one episode, beside that of its queries.
_EPISODE_SPREAD = 0.08


def simulated(name: str, accuracies: NDArray[np.float64], random: np.random.Generator) -> Contender:
    def hits(episodes: Indices) -> NDArray[np.float64]:
        chances = accuracies[episodes[:, : SHAPE.way] // IMAGES]
        chances = chances + random.normal(0, _EPISODE_SPREAD, chances.shape)
        return random.binomial(SHAPE.queries, chances.clip(0, 1)).astype(np.float64)

    return Contender(name, hits)


def promotion_rate(gains: list[float], champion_share: float = 0.5, rounds: int = ROUNDS) -> float:
    """`gains` are the finalists' true ones, over all the classes that there could be.

    `champion_share` of a difference's variance is the champion's. The rest is the finalist's own,
    which picking the best of them can exploit.
    """
    random, promoted = np.random.default_rng(0), 0
    ours, theirs = SPREAD * np.sqrt([1 - champion_share, champion_share])
    for number in range(rounds):
        classes = random.uniform(0.4, 0.7, CLASSES)
        finalists = [
            simulated(str(place), random.normal(classes + gain, ours), random)
            for place, gain in enumerate(gains)
        ]
        champion = simulated("champion", random.normal(classes, theirs), random)
        gate = Gate(f"pack {number}", [IMAGES] * CLASSES, SHAPE)
        winner = finalists[gate.pick(finalists)[0]]
        promoted += gate.compare(winner, champion, len(finalists)).is_better
    return promoted / rounds


def main() -> None:
    equal = [0.0] * FINALISTS
    cases = {
        "All equally good": (equal, 0.5),
        "The same, with all of the spread the finalists' own": (equal, 0.0),
        "One is 3 points better": ([0.03, *equal[1:]], 0.5),
        "All are 3 points better": ([0.03] * FINALISTS, 0.5),
    }
    for name, (gains, share) in cases.items():
        print(f"{name}: promoted in {promotion_rate(gains, share):.1%} of {ROUNDS:,} rounds")


if __name__ == "__main__":
    main()
