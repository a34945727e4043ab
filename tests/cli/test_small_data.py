"""Data that is too small is refused once, with a way forward that works."""

import shlex
from pathlib import Path

import pytest

from helpers import noise_folders

GALLERY = "fewsweep gallery build hf:facebook/dinov2-small EXAMPLES GALLERY"
QUICK = "--set episodes=2 --set val_episodes=4"
OWN_SPACE = "settings: {method: protonet, way: all, queries: 2, train_way: [2, 9], train_shot: 3}"
RUN = "run photos --size 32"
SWEEP, TRAIN = "sweep joint --pack p --name s", "train --pack p --out m"


@pytest.fixture
def refusal(cli):
    """Makes and packs classes of the given sizes, and gives the error of a command on them."""

    def refused(sizes, command):
        noise_folders(Path("photos"), {f"class{n}": size for n, size in enumerate(sizes)})
        Path("own.yaml").write_text(OWN_SPACE)
        cli("pack", "photos", "p", "--size", 32)
        done = cli(*command.split())
        assert done.code == 2 and GALLERY in done.err
        return done.err

    return refused


@pytest.mark.parametrize(
    ("sizes", "command", "added"),
    [
        ([4] * 8, f"{RUN} --trials 1 --set method=protonet {QUICK}", "way=2 --set queries=3"),
        ([2] * 20, f"{TRAIN} --set method=protonet {QUICK}", "queries=1"),
        (
            [4] * 8,
            f"sweep own.yaml --pack p --name s --trials 1 {QUICK}",
            "train_queries=1 --set train_way=4",
        ),
    ],
)
def test_the_offered_command_works(cli, in_process, refusal, sizes, command, added):
    offered = refusal(sizes, command).splitlines()[-1]
    assert offered.endswith(f"{QUICK} --set {added}")
    assert cli(*shlex.split(offered)[1:]).code == 0


@pytest.mark.parametrize("command", [RUN, SWEEP, TRAIN])
@pytest.mark.parametrize("sizes", [[1, 1], [17] * 3])
def test_no_command_is_offered_if_no_episode_fits(in_process, refusal, sizes, command):
    said = refusal(sizes, command)
    assert "two classes of two images in each split" in said and "--set" not in said
