"""Whether a sweep's search paid: `python -m benchmarks.search SWEEP [--test]`.

Each method's best trial and its defaults are trained again under new seeds, on the same budget.
The same command resumes those runs. Add --test only once nothing more is to be decided.
"""

import argparse
import statistics

from fewsweep.models.devices import choose_device
from fewsweep.pipeline.commands.sweep import run_and_show_sweep
from fewsweep.pipeline.reporting.report.leaderboards import described, saved_by_pruning
from fewsweep.pipeline.reporting.report.model_figures import trial_model
from fewsweep.pipeline.reporting.report.paper_table import score_on_test
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.search.resources import ClusterOptions
from fewsweep.pipeline.search.retrieval import sweep_pack
from fewsweep.pipeline.search.seeds import seeds_request
from fewsweep.pipeline.workspace import DEFAULT_WORKSPACE, Workspace

SEEDS = 3


def spread(scores: list[float]) -> str:
    each = ", ".join(f"{score * 100:.1f}" for score in scores)
    return (
        f"{statistics.fmean(scores) * 100:.2f}, s.d. {statistics.stdev(scores) * 100:.2f} ({each})"
    )


def main(name: str, test: bool) -> None:
    work_dir = Workspace(DEFAULT_WORKSPACE)
    sweep = read_sweep(work_dir, name)
    location, pack = sweep_pack(work_dir, sweep)
    assert sweep.best
    leaders = sweep.best_by_method
    trials = [*leaders, *(t for t in sweep.ranking if t.is_default and t not in leaders)]
    requests = [
        seeds_request(sweep, trial, None, location, SEEDS, ClusterOptions()) for trial in trials
    ]
    reruns = [run_and_show_sweep(work_dir, request) for request in requests]
    scores = {"validation": [[t.val_accuracy or 0 for t in runs.trials] for runs in reruns]}
    if test:
        scores["test"] = [
            [
                score_on_test(
                    runs, pack, t, trial_model(work_dir, runs, t, choose_device()), work_dir.cache
                ).test.accuracy
                for t in runs.trials
            ]
            for runs in reruns
        ]
    print(f"Pruning saved {saved_by_pruning(sweep):.1%} of the training.")
    for place, trial in enumerate(trials):
        print(f"Trial {trial.number}: {trial.method} {described(sweep, trial)}")
        for split, by_trial in scores.items():
            print(f"  {split}: {spread(by_trial[place])}")
            for ahead, leader in enumerate(leaders[:place]):
                if not ahead or leader.method == trial.method:
                    gains = [a - b for a, b in zip(by_trial[ahead], by_trial[place], strict=True)]
                    print(f"    trial {leader.number}'s gain, seed by seed: {spread(gains)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep")
    parser.add_argument("--test", action="store_true", help="Also read the test classes.")
    given = parser.parse_args()
    main(given.sweep, given.test)
