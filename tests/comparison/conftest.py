import shutil
from pathlib import Path

import pytest

from fewsweep.pipeline.data.demo_images import draw_species
from fewsweep.pipeline.search import worker
from helpers import make_pack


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
def compare(two_packs, cli, in_process, monkeypatch):
    """The command, whose result also lists the jobs that were run."""
    for name in ("a.pack", "b.pack"):
        shutil.copytree(two_packs / name, Path("paper", name))
    jobs, run_job = [], worker.run_job

    def noted(job, *arguments, **options):
        jobs.append(job)
        return run_job(job, *arguments, **options)

    monkeypatch.setattr(worker, "run_job", noted)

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
