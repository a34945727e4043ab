"""How busy a whole comparison keeps the workers.

    python -m benchmarks.comparison FILE NAME

It runs `fewsweep compare FILE --name NAME --out NAME` in the usual workspace, so NAME must be new.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from fewsweep.pipeline.comparison.records import ComparisonState
from fewsweep.pipeline.comparison.stored import find_comparison
from fewsweep.pipeline.workspace import Workspace


def worked_seconds(state: ComparisonState) -> float:
    """In training, in validation and in scoring the test classes."""
    trials = (trial for sweep in state.sweeps.values() for trial in sweep.trials if trial.history)
    readings = state.record.readings.values()
    return sum(trial.history[-1].seconds for trial in trials) + sum(r.seconds for r in readings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("name")
    given, workspace = parser.parse_args(), Workspace.at(None)
    if find_comparison(workspace, given.name, None):
        parser.error(f"{given.name} has begun, so its time would not be all of it")
    program, began = Path(sys.executable).with_name("fewsweep"), time.perf_counter()
    command = [str(program), "compare", given.file, "--name", given.name, "--out", given.name]
    subprocess.run([*command, "--cpus-per-trial", "1", "--gpus-per-trial", "0"], check=True)
    seconds, cores = time.perf_counter() - began, len(os.sched_getaffinity(0))
    state = find_comparison(workspace, given.name, None)
    assert state
    share = worked_seconds(state) / (seconds * cores)
    print(f"Training and scoring took {share:.1%} of {cores} cores' {seconds:,.0f} s. Target: 90%")


if __name__ == "__main__":
    main()
