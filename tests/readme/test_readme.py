"""The commands of the README and the tutorial, with options added that make them small."""

import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import yaml

from helpers import TINY, sets
from processes import Command, free_port

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_its_commands_run_in_order(page, cli, in_process, images, encoders, tmp_path):
    shutil.copytree(images, "photos")
    for folder in sorted(path for path in images.iterdir() if path.is_dir())[:2]:
        shutil.copytree(folder, Path("examples", folder.name))
    shutil.copy(next(folder.iterdir()), "unknown.jpg")
    shutil.copytree(max(images.iterdir()), "more-examples/another")
    (shown,) = blocks("README.md", "yaml")
    small = {"trials": 1, "seeds": 1, "settings": TINY}
    Path("paper.yaml").write_text(yaml.safe_dump(yaml.safe_load(shown) | small))
    search = ["--trials", 2, *sets(**TINY)]
    smaller = {"run": ["--size", 32, *search], "pack": ["--size", 32], "sweep": search}
    smaller["inspect"] = ["--size", 32, "--encoder", encoders / "dino"]
    script = "".join(blocks(page, "sh")).replace("--set images=90000", "")
    script = script.replace("hf:facebook/dinov2-small", f"'hf:{encoders / 'dino'}' --size 32")
    for line in re.findall("^fewsweep (.*)", script, re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        words += smaller.get(name, [])
        if "pretrained" in words:
            words += sets(encoder=encoders / "dino")
        if name == "ui":
            ui = Command(name, *words, "--port", free_port(), cwd=tmp_path)
            ui.wait_for("birds: http")
            ui.process.terminate()
            ui.finish(128 + signal.SIGTERM)
        else:
            result = cli(name, *words)
            assert result.code == 0 and result.out, result.err
    assert Path("report/report.html").is_file() and Path("birds.gallery").is_dir()
