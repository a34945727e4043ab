"""Whether a sweep's search paid: `python -m benchmarks.search SWEEP [--test]`.

Its best trial and each method's defaults are trained again under new seeds, for as many episodes.
The same command resumes those runs. Add --test only once nothing more is to be decided.
"""

import argparse
import statistics

from fewsweep.pipeline.cli.sweeping import watch_sweep
from fewsweep.pipeline.reporting.report.specimen import trial_model
from fewsweep.pipeline.reporting.report.standings import described, saved_by_pruning
from fewsweep.pipeline.reporting.report.testing import tested
from fewsweep.pipeline.search.cluster import ClusterOptions
from fewsweep.pipeline.search.retrieval import sweep_pack
from fewsweep.pipeline.search.seeds import seeds_aim
from fewsweep.pipeline.search.stored import read_sweep
from fewsweep.pipeline.workspace import DEFAULT_WORKSPACE, Workspace

SEEDS = 3


def spread(scores: list[float]) -> str:
    each = ", ".join(f"{score * 100:.1f}" for score in scores)
    return (
        f"{statistics.fmean(scores) * 100:.2f}, s.d. {statistics.stdev(scores) * 100:.2f} ({each})"
    )


def main(name: str, test: bool) -> None:
    home = Workspace(DEFAULT_WORKSPACE)
    sweep = read_sweep(home, name)
    location, pack = sweep_pack(home, sweep)
    assert sweep.best
    trials = [sweep.best, *(t for t in sweep.ranking if t.is_default and t is not sweep.best)]
    aims = [seeds_aim(sweep, trial, location, SEEDS) for trial in trials]
    reruns = [watch_sweep(home, aim, pack, ClusterOptions(), None) for aim in aims]
    scores = {"validation": [[t.val_accuracy or 0 for t in runs.trials] for runs in reruns]}
    if test:
        scores["test"] = [
            [
                tested(runs, pack, t, trial_model(home, runs, t), home.cache).test.accuracy
                for t in runs.trials
            ]
            for runs in reruns
        ]
    print(f"Pruning saved {saved_by_pruning(sweep):.1%} of the episodes.")
    for place, trial in enumerate(trials):
        print(f"Trial {trial.number}: {trial.method} {described(sweep, trial)}")
        for split, by_trial in scores.items():
            print(f"  {split}: {spread(by_trial[place])}")
            if place:
                gains = [a - b for a, b in zip(by_trial[0], by_trial[place], strict=True)]
                print(f"    the winner's gain, seed by seed: {spread(gains)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep")
    parser.add_argument("--test", action="store_true", help="Also read the test classes.")
    given = parser.parse_args()
    main(given.sweep, given.test)
