import io
import re

from rich.console import Console

from fewsweep.pipeline.reporting.live import SweepDisplay, duration
from fewsweep.pipeline.reporting.status import describe_sweep
from fewsweep.pipeline.search.records import Sweep, SweepRecord, TrialRecord
from fewsweep.pipeline.workspace import Workspace
from fewsweep.search_spaces.space import Space
from helpers import evaluation

SHAPE = {"train_way": 5, "train_shot": 1, "train_queries": 15}


def sweep(ended, target):
    """One complete trial, then pruned ones, and one that is a quarter done."""
    space = Space(settings={}, methods={"ndpnet": {"k": [1, 3]}})
    record = SweepRecord(id="x", started=0, space=space, pack="p", pack_digest="d", target=target)
    states = ["complete", *["pruned"] * (ended - 1), "unfinished"]
    trials = tuple(
        TrialRecord(
            number=number,
            params={"method": "ndpnet", "episodes": 800, "k": 3} | SHAPE,
            is_default=not number,
            started=0,
            state=state,
            history=(evaluation(100, 0.3) if number else evaluation(800, 0.625),),
        )
        for number, state in enumerate(states)
    )
    return Sweep("birds", record, trials, {ended: 200}, "a driver")


def test_the_live_table_fits_the_terminal_and_keeps_the_best_and_the_running():
    console = Console(file=io.StringIO(), width=80, height=24, force_terminal=True, record=True)
    display = SweepDisplay(console)
    display(sweep(ended=100, target=120))
    console.print(display.render())
    lines = console.export_text().splitlines()
    assert len(lines) < 24
    assert lines[0] == "birds: 100 of 120 trials ended (1 complete, 99 pruned)"
    assert lines[3].split()[:3] == ["0", "ndpnet", "complete"]
    assert lines[-2].split()[:4] == ["100", "ndpnet", "running", "200"]
    assert lines[-1].startswith("Best: trial 0 (ndpnet), validation 62.5% ± 1.0 (5-way 1-shot")


def test_a_duration_has_a_unit_that_suits_it():
    assert [duration(seconds) for seconds in (40, 600, 9000)] == ["40 s", "10 min", "2.5 h"]


def test_a_long_sweep_lists_its_best_latest_and_running_trials():
    def listed(trials):
        console = Console(file=io.StringIO(), width=200)
        console.print(*describe_sweep(Workspace.at(None), sweep(trials, trials + 1)), sep="\n")
        text = console.file.getvalue()
        return [int(n) for n in re.findall(r"^ *(\d+) +ndpnet", text, re.MULTILINE)], text

    assert listed(200)[0] == list(range(201))
    numbers, text = listed(1000)
    assert numbers == [0, *range(981, 1001)]
    assert "fewsweep status birds --json" in text
