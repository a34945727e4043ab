"""Options that several commands share."""

import re
import shlex
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...models.errors import InputError
from ..workspace import DEFAULT_WORKSPACE, MOST_SEEDS, USUAL_KEEP, WORKSPACE_VARIABLE, Workspace

Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
WorkspacePath = Annotated[
    Path,
    Option("--workspace", envvar=WORKSPACE_VARIABLE, help="Where sweeps and MLflow's store live."),
]
# So that a script can pass --workspace to every command.
UnusedWorkspace = Annotated[Path, Option("--workspace", hidden=True)]
PACK_HELP = "What `fewsweep pack` wrote: a folder, or an S3 URI."
PackPath = Annotated[str, Option("--pack", metavar="PACK", help=PACK_HELP)]
Storage = Annotated[
    str | None,
    Option(
        metavar="URI",
        help="A shared path or an S3 URI, for checkpoints and copies of the study and the pack.",
        show_default="where the sweep has been, or the workspace",
    ),
]
Keep = Annotated[
    int | None,
    Option(
        min=1,
        help="Best checkpoints to keep, beside each method's best.",
        show_default=str(USUAL_KEEP),
    ),
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Fix a setting. Repeatable.")
]
ModelReference = Annotated[
    str, Argument(metavar="MODEL", help="A model folder, or a URI such as models:/birds@champion.")
]
ModelName = Annotated[
    str | None, Option("--model", help="The registered model.", show_default="the sweep's name")
]

Force = Annotated[bool, Option("--force", help="Promote the winner whatever the comparison says.")]
Seeds = Annotated[
    int | None,
    Option(min=2, max=MOST_SEEDS, help="Train the winner's settings again under this many seeds."),
]

Images = Annotated[
    Path,
    Argument(
        help="A folder of class folders or with a CSV of labels, a data set, or a zip or tar."
    ),
]
SIZE_HELP = "The side of the network's input, in pixels."
Size = Annotated[int, Option(help=SIZE_HELP)]
Splits = Annotated[
    str | None,
    Option(
        metavar="NAME|FILE|A/B/C",
        help="A published split, a CSV of class,split, or counts or percentages of classes.",
        show_default="60/20/20%",
    ),
]
Crop = Annotated[bool, Option("--crop", help="Cut each image to its bounding box.")]
SplitSeed = Annotated[int, Option("--seed", help="Seeds the drawing of splits.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Go on without images that cannot be read.")]

USUAL_TRIALS = 20
_TRIALS_HELP = "Trials in all, counting those already run."
Trials = Annotated[
    int | None, Option(min=1, help=_TRIALS_HELP, show_default=f"{USUAL_TRIALS}, or all of a grid")
]
DemoTrials = Annotated[int, Option(min=1, help=_TRIALS_HELP)]
Address = Annotated[
    str | None,
    Option(envvar="RAY_ADDRESS", help="A Ray cluster.", show_default="a private local one"),
]
GpusPerTrial = Annotated[float | None, Option(min=0, show_default="0.25 to 1 if there are GPUs")]
CpusPerTrial = Annotated[float | None, Option(min=0, show_default="an equal share")]
TimeBudget = Annotated[
    str | None, Option(metavar="DURATION", help="Stop after this long, such as 90m or 2h.")
]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d+(?:\.\d+)?)\s*(s(?:ec|econds?)?|m(?:in|inutes?)?|h(?:ours?)?|d(?:ays?)?)\s*"


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    settings = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set {pair} has no value. Write it as KEY=VALUE, such as k=3.")
        settings[key.strip().lower().replace("-", "_")] = value
    return settings


def parse_duration(text: str) -> float:
    if not re.fullmatch(f"(?:{_SPAN})+", text.lower()):
        raise InputError(f"--time-budget {text} needs a number and a unit: 45s, 90m, 1h30m or 2d.")
    return sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_SPAN, text.lower()))


def deadline(budget: str | None) -> float | None:
    """When a time budget that starts now is spent, by time.monotonic."""
    return None if budget is None else time.monotonic() + parse_duration(budget)


def workspace_option(workspace: Workspace) -> list[str | Path]:
    """What a printed command needs to find this workspace."""
    return [] if workspace.root == DEFAULT_WORKSPACE.resolve() else ["--workspace", workspace.root]


def command_line(workspace: Workspace, storage: str | None, *words: str) -> str:
    """A command for the user to copy, on the same workspace and storage."""
    places = [*workspace_option(workspace), *(["--storage", storage] if storage else [])]
    return shlex.join(["fewsweep", *words, *map(str, places)])
