"""Time the searcher's choice, with 1,000 trials: `python -m benchmarks.choosing`."""

import time

import numpy as np

from fewsweep.pipeline.search.points import known_points
from fewsweep.pipeline.search.records import Sweep, SweepRecord, TrialRecord
from fewsweep.pipeline.search.scheduler import Scheduler
from fewsweep.pipeline.search.score_model import Coordinates
from fewsweep.pipeline.training.scores import Evaluation, Score
from fewsweep.search_spaces.reader import read_space

_TRIALS = 1000


def made_up_trial(number: int, coordinates: Coordinates, known: int) -> TrialRecord:
    random = np.random.default_rng(number)
    row = random.random(len(coordinates.columns))
    method, point = coordinates.point(row)
    scores = 8 if number < known else random.choice([1, 2, 4, 8], p=[0.6, 0.2, 0.1, 0.1])
    history = []
    for done in range(1, scores + 1):
        accuracy = 0.3 + 0.2 * row[:6].mean() + done / 40 + random.normal(0, 0.005)
        score = Score(accuracy=accuracy, ci95=0.01, way=5, shot=1, queries=15, episodes=600)
        history.append(
            Evaluation(
                episodes=done, score=score, train_loss=1, train_seconds=done, time=0, curves={}
            )
        )
    return TrialRecord(
        number=number,
        params=point | {"method": method, "episodes": 8},
        is_default=False,
        started=0,
        state="complete" if scores == 8 else "unfinished",
        paused=bool(scores < 8),
        history=tuple(history),
    )


def main() -> None:
    space = read_space("joint")
    known, coordinates = known_points(space), Coordinates(space)
    trials = [made_up_trial(number, coordinates, len(known)) for number in range(_TRIALS)]
    for number, (_, point) in enumerate(known):
        params = {"method": known[number][0], "episodes": 8} | point
        trials[number] = trials[number].model_copy(update={"params": params})
    record = SweepRecord(id="", started=0, space=space, pack="", pack_digest="", target=2 * _TRIALS)
    scheduler, sweep = Scheduler(space, known), Sweep("", record, tuple(trials))
    for choice in ("The first choice of a launch, which fits the model,", "The next"):
        began = time.perf_counter()
        scheduler.suggest(sweep)
        print(f"{choice} takes {time.perf_counter() - began:.2f} s.")


if __name__ == "__main__":
    main()
