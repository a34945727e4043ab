"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...models.errors import InputError
from ..workspace import (
    DEFAULT_KEEP,
    DEFAULT_TRIALS,
    MAX_SEEDS,
    WORKSPACE_VARIABLE,
)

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
        show_default=str(DEFAULT_KEEP),
    ),
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Fix a setting. Repeatable.")
]
ModelReference = Annotated[
    str, Argument(metavar="MODEL", help="A model folder, or a URI such as models:/birds@champion.")
]
ModelOrGallery = Annotated[
    str,
    Argument(
        metavar="MODEL|GALLERY",
        help="A gallery, a model folder, or a URI such as models:/birds@champion.",
    ),
]
KeepKnown = Annotated[
    float | None,
    Option(
        min=0,
        max=1,
        help="The share of photographs of the classes that must count as known.",
        show_default="0.95",
    ),
]
ModelName = Annotated[
    str | None, Option("--model", help="The registered model.", show_default="the sweep's name")
]

Force = Annotated[bool, Option("--force", help="Promote the winner whatever the comparison says.")]
Seeds = Annotated[
    int | None,
    Option(min=2, max=MAX_SEEDS, help="Train the winner's settings again under this many seeds."),
]

Images = Annotated[
    Path,
    Argument(help="A folder of class folders or with label files, a data set, or a zip or tar."),
]
SIZE_HELP = "The side of the network's input, in pixels."
Size = Annotated[int, Option(help=SIZE_HELP)]
Splits = Annotated[
    str | None,
    Option(
        metavar="NAME|FILE|PACK|A/B/C",
        help="A published split, a CSV of class,split, an earlier pack, or counts or percentages.",
        show_default="60/20/20%",
    ),
]
Crop = Annotated[bool, Option("--crop", help="Cut each image to its bounding box.")]
SplitSeed = Annotated[int, Option("--seed", help="Seeds the drawing of splits.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Go on without images that cannot be read.")]
Labels = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="The label file, if several could be. Repeatable, for splits."),
]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="The column with the classes.")]
Depth = Annotated[
    int | None,
    Option(metavar="N", help="The level of the class folders. -1 is each image's own folder."),
]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="A folder or a label file to leave out. Repeatable."),
]
Fixes = Annotated[
    Path | None, Option(metavar="CSV", help="Images to relabel or drop, as `inspect` lists them.")
]

_TRIALS_HELP = "Trials in all, counting those already run."
Trials = Annotated[
    int | None, Option(min=1, help=_TRIALS_HELP, show_default=f"{DEFAULT_TRIALS}, or all of a grid")
]
DemoTrials = Annotated[int, Option(min=1, help=_TRIALS_HELP)]
StartFrom = Annotated[
    str | None,
    Option(metavar="NAME", help="Another sweep, whose best trials are tried after the defaults."),
]
Address = Annotated[
    str | None,
    Option(envvar="RAY_ADDRESS", help="A Ray cluster.", show_default="a private local one"),
]
GpusPerTrial = Annotated[float | None, Option(min=0, show_default="0.25 to 1 if there are GPUs")]
CpusPerTrial = Annotated[float | None, Option(min=0, show_default="an equal share")]
TimeBudget = Annotated[
    str | None, Option(metavar="DURATION", help="Stop after this long, such as 90m or 2h.")
]


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    settings = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set {pair} has no value. Write it as KEY=VALUE, such as k=3.")
        settings[key] = value
    return settings
