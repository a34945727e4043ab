"""The README's commands, as they stand there, with options added that make them small."""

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
BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
LINES = [shlex.split(line, comments=True) for block in BLOCKS for line in block.splitlines()]


@pytest.mark.slow
def test_its_commands_run_in_order(cli, in_process, images, encoders, tmp_path):
    shutil.copytree(images, "photos")
    for folder in sorted(path for path in images.iterdir() if path.is_dir())[:2]:
        shutil.copytree(folder, Path("examples", folder.name))
    shutil.copy(next(folder.iterdir()), "unknown.jpg")
    shutil.copytree(max(images.iterdir()), "more-examples/another")
    (shown,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    small = {"trials": 1, "seeds": 1, "settings": TINY}
    Path("paper.yaml").write_text(yaml.safe_dump(yaml.safe_load(shown) | small))
    search = ["--trials", 2, *sets(**TINY)]
    smaller = {"run": ["--size", 32, *search], "pack": ["--size", 32], "sweep": search}
    smaller["inspect"] = ["--size", 32, "--encoder", encoders / "dino"]
    for _, name, *words in (words for words in LINES if words[0] == "fewsweep"):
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
    assert Path("report/report.html").is_file() and Path("birds-model/MLmodel").is_file()


def test_the_manuals_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.is_file(), f"{page.name} links to {file}"
            if anchor:
                titles = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"
