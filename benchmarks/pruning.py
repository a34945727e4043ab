"""Whether pruning kept a sweep's eventual winners: `python -m benchmarks.pruning SWEEP`.

Its pruned trials are trained again, to their end. The same command resumes those runs.
"""

import argparse

from fewsweep.pipeline.commands.sweep import run_and_show_sweep
from fewsweep.pipeline.reporting.report.leaderboards import described
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.search.records import SweepRequest
from fewsweep.pipeline.search.resources import ClusterOptions
from fewsweep.pipeline.workspace import DEFAULT_WORKSPACE, Workspace


def main(name: str) -> None:
    work_dir = Workspace(DEFAULT_WORKSPACE)
    sweep = read_sweep(work_dir, name)
    space, pruned = sweep.record.space, [t for t in sweep.trials if t.state == "pruned"]
    listed = {"pruning": "none", "start": [trial.params for trial in pruned], "started_from": None}
    request = SweepRequest(
        # A sweep keeps the points that it began with, so one that has grown needs other reruns.
        name=f"{name[:48]}-finished-{len(pruned)}",
        space=space.model_copy(update=listed),
        pack=sweep.record.pack,
        trials=len(space.methods) + len(pruned),
        storage=None,
        keep=1,
        cluster=ClusterOptions(),
    )
    reruns = run_and_show_sweep(work_dir, request).ranking
    ends = [(trial, trial) for trial in sweep.ranking]
    for trial in pruned:
        if not (end := next((each for each in reruns if each.params == trial.params), None)):
            raise SystemExit(f"Trial {trial.number} has no complete rerun in {request.name}.")
        ends.append((trial, end))
    ends.sort(key=lambda pair: -(pair[1].val_accuracy or 0))
    for method in space.methods:
        print(method)
        for trial, end in (pair for pair in ends if pair[0].method == method):
            fate = f"pruned at {trial.share:.0%}" if trial.state == "pruned" else "complete"
            print(f"  {end.val_accuracy or 0:.1%}, {fate}: {described(sweep, trial)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep")
    main(parser.parse_args().sweep)
