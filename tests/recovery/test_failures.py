import shutil
import subprocess
import sys

import pytest

from fewsweep.models.checkpoint import load_model
from fewsweep.pipeline.training.training_record import training_record
from helpers import CPU, TINY, sets
from processes import Command, Program
from sweeps import HERE, assert_accounted_for, assert_as_if_undisturbed, scripted, trial_runs

pytestmark = pytest.mark.slow

FAULTS = """
if act == "raises":
    raise KeyError("a plain bug")
if act == "diverges":
    scores = scores * float("nan")
if act == "hoards":
    torch.empty(2**60, dtype=torch.uint8)
if act == "hoards_gpu":
    raise torch.OutOfMemoryError("CUDA out of memory")
if act == "dies":
    os.kill(os.getpid(), 9)
"""
REASONS = {
    "well": None,
    "dies": "kept dying",
    "raises": "KeyError: 'a plain bug'",
    "diverges": "lower lr",
    "hoards": "Out of memory. Lower",
    "hoards_gpu": "Out of memory on a whole GPU",
}


def test_trials_fail_alone(cli, images, tmp_path):
    space = scripted(tmp_path, FAULTS, f"sampler: grid\nsettings: {{act: {list(REASONS)}}}")
    arguments = ["--space", space, "--name", "s", "--size", 32, *sets(**TINY), "--json"]
    command = Command("run", images, *arguments, cwd=tmp_path).finish()
    assert command.json()["promote"]["trial"] == 0
    assert command.err.count("Trial 1 lost its worker") == 2
    sweep = assert_accounted_for(HERE, "s", len(REASONS))
    assert [trial.state for trial in sweep.trials] == ["complete"] + ["failed"] * 5
    for trial in sweep.trials[1:]:
        assert REASONS[trial.params["act"]] in trial.reason
    assert "fewsweep status s --trial 1" in cli("status", "s").out
    assert 'raise KeyError("a plain bug")' in cli("status", "s", "--trial", 2).out
    assert cli("status", "s", "--trial", 6).code == 2


def test_a_sweep_whose_every_trial_fails_alike_stops_early(cli, in_process, pack, tmp_path):
    space = scripted(tmp_path, "raise ValueError(f'broken in process {os.getpid()}')")
    arguments = ["--pack", pack.folder, "--name", "s", "--trials", 50]
    command = cli("sweep", space, *arguments, *sets(**TINY), "--json")
    assert command.code == 1 and "Every trial failed, so the sweep stopped early" in command.err
    assert "Traceback" in command.err
    assert "ValueError: broken in process" in command.err.splitlines()[-1]
    trials = command.json()["trials"]
    assert len(trials) == 4
    assert [run.info.status for run in trial_runs(HERE, "s")[1]] == ["FAILED"] * len(trials)


LITTERING_THREAD = """
import gc, sys, threading, time
from fewsweep.pipeline.search.ray_cluster import connect
from fewsweep.pipeline.search.resources import ClusterOptions

class Cycle:
    def __init__(self, reference):
        self.reference, self.cycle = reference, self

    def __del__(self):
        self.reference = None
        collecting.set()
        time.sleep(0.0002)

def litter(references, at_once):
    gc.set_threshold(2 * at_once + 100)
    while references:
        for _ in range(at_once):
            Cycle(references.pop())
        [[] for _ in range(2 * at_once + 200)]  # enough new objects to start a collection
        time.sleep(0.0001)

collecting = threading.Event()
with connect(ClusterOptions()):
    import ray

    kept = ray.put(0)
    copies = [ray.ObjectRef(kept.binary()) for _ in range(20_000)]
    gc.collect()
    threading.Thread(target=litter, args=[copies, int(sys.argv[1])], daemon=True).start()
    collecting.wait()
print("Ray has stopped.")
"""


@pytest.mark.parametrize("at_once", [1, 10_000], ids=["new", "under_way"])
def test_a_collection_in_another_thread_does_not_end_the_driver_as_ray_stops(tmp_path, at_once):
    program = Program(sys.executable, "-c", LITTERING_THREAD, at_once, cwd=tmp_path).finish()
    assert program.out == "Ray has stopped.\n"


# A mount that only the command sees: a small disk, which is copied out when it ends.
ON_A_SMALL_DISK = [
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    'mount -t tmpfs -o size=20m small disk && "$@"; s=$?; cp -r disk/. copy; exit $s',
    "sh",
]


def test_a_full_disk_stops_the_sweep_and_spares_the_last_checkpoint(
    cli, in_process, pack, tmp_path
):
    disk, copy = tmp_path / "disk", tmp_path / "copy"
    disk.mkdir()
    if not shutil.which("unshare") or subprocess.call([*ON_A_SMALL_DISK, "true"]):
        pytest.skip("needs a private mount")
    filler = disk / "filler"
    script = f"""
    if step == 4 and not os.path.exists({str(filler)!r}):
        free = psutil.disk_usage({str(disk)!r}).free
        pathlib.Path({str(filler)!r}).write_bytes(bytes(free - 500_000))
    """
    arguments = ["sweep", scripted(tmp_path, script), "--pack", pack.folder, "--name", "s"]
    arguments += ["--trials", 1, "--storage", disk, *sets(**TINY)]
    full = Command(*arguments, under=ON_A_SMALL_DISK, cwd=tmp_path).finish(1)
    assert "resume.safetensors: No space left on device" in full.err
    assert "Traceback" not in full.err

    disk.rmdir()
    copy.rename(disk)
    survivor = load_model(disk / "sweeps" / "s" / "trials" / "0000", CPU)
    assert len(training_record(survivor.card).history) == 3
    assert cli(*arguments).code == 0
    sweep = assert_accounted_for(HERE, "s", 1)
    assert_as_if_undisturbed(HERE, sweep, 0, pack, tmp_path / "plain")
