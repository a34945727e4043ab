import shutil
from pathlib import Path

import pytest

from fewsweep.pipeline.comparison import launch
from fewsweep.pipeline.comparison.sources import Sources
from fewsweep.pipeline.data.demo_images import draw_species
from fewsweep.pipeline.search.pool import Pool
from fewsweep.pipeline.search.ray_tune import worker
from fewsweep.pipeline.search.ray_tune.messages import TrialJob, TrialReport
from fewsweep.pipeline.search.ray_tune.resources import TrialResources
from helpers import CPU, make_pack


@pytest.fixture(scope="session")
def two_packs(tmp_path_factory):
    root = tmp_path_factory.mktemp("two packs")
    draw_species(root / "all", classes=30, images=5)
    for number, folder in enumerate(sorted(filter(Path.is_dir, (root / "all").iterdir()))):
        shutil.move(folder, root / "ab"[number % 2] / folder.name)
    for name in "ab":
        make_pack(root / name, root / f"{name}.pack", splits="5/5/5")
    return root


@pytest.fixture
def compare(two_packs, cli, monkeypatch):
    """The command, with each job run in this process to spare Ray's start. It notes the jobs."""
    for name in ("a.pack", "b.pack"):
        shutil.copytree(two_packs / name, Path("paper", name))
    jobs = []

    def reports(job):
        try:
            if isinstance(job, TrialJob):
                yield from worker._train(job, worker._pack(job), job.cache, CPU)
            else:
                reading = worker._score(job, worker._pack(job), job.cache, CPU)
                yield TrialReport(number=job.number, reading=reading)
        except Exception as error:
            yield TrialReport(number=job.number, failure=str(error))

    def launch_here(workspace, plan, schedule, cluster, requirements, on_start, should_stop):
        on_start(1)
        one_core = TrialResources(1, 0)
        with Sources(workspace, plan, schedule, cluster, one_core, requirements) as sources:
            pool = Pool(sources.open_next)
            while found := pool.next_job():
                jobs.append(found[1])
                assert not all(map(pool.sources[found[0]].on_report, reports(found[1])))

    monkeypatch.setattr(launch, "_launch", launch_here)

    def run(text=None, name="paper", file="paper/c.yaml", out="out"):
        if text is not None:
            Path(file).write_bytes(text if isinstance(text, bytes) else text.encode())
        jobs.clear()
        result = cli("compare", file, "--name", name, "--out", out, "--json")
        result.trained = [job for job in jobs if job.kind == "trial"]
        result.scored = [job for job in jobs if job.kind == "scoring"]
        result.jobs = list(jobs)
        return result

    return run
