"""`run` and `demo`."""

import sys
from typing import Annotated

from typer import Option

import fewsweep

from ...models.pretrained.names import PRETRAINED_SIZE
from ..workspace import DEFAULT_WORKSPACE, Workspace
from . import options as opt
from .output import show

_DEFAULT_SIZES = f"84, or {PRETRAINED_SIZE} for a pretrained encoder"


def run(
    images: opt.Images,
    space: Annotated[str, Option(help="A YAML file, or a preset.")] = "joint",
    trials: opt.Trials = None,
    name: Annotated[str | None, Option(help="The sweep.", show_default="the folder's name")] = None,
    model: opt.ModelName = None,
    settings: opt.Set = None,
    start_from: opt.StartFrom = None,
    size: Annotated[int | None, Option(help=opt.SIZE_HELP, show_default=_DEFAULT_SIZES)] = None,
    splits: opt.Splits = None,
    crop: opt.Crop = False,
    seed: opt.SplitSeed = 0,
    skip_bad: opt.SkipBad = False,
    labels: opt.Labels = None,
    label_column: opt.LabelColumn = None,
    depth: opt.Depth = None,
    exclude: opt.Exclude = None,
    fixes: opt.Fixes = None,
    address: opt.Address = None,
    storage: opt.Storage = None,
    gpus_per_trial: opt.GpusPerTrial = None,
    cpus_per_trial: opt.CpusPerTrial = None,
    time_budget: opt.TimeBudget = None,
    keep: opt.Keep = None,
    force: opt.Force = False,
    seeds: opt.Seeds = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Pack a folder of images, sweep it and promote the best trial."""
    show(
        as_json,
        lambda: fewsweep.run(
            images,
            space=space,
            trials=trials,
            name=name,
            model=model,
            settings=opt.parse_settings(settings),
            start_from=start_from,
            size=size,
            splits=splits,
            crop=crop,
            seed=seed,
            skip_bad=skip_bad,
            labels=labels,
            label_column=label_column,
            depth=depth,
            exclude=exclude,
            fixes=fixes,
            address=address,
            storage=storage,
            gpus_per_trial=gpus_per_trial,
            cpus_per_trial=cpus_per_trial,
            time_budget=time_budget,
            keep=keep,
            force=force,
            seeds=seeds,
            workspace=workspace,
        ),
    )


def demo(
    trials: opt.DemoTrials = 8,
    settings: opt.Set = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """`run` on birds that fewsweep draws itself. It needs no download."""
    from ..reporting.command_lines import after_the_demo

    result = show(
        as_json,
        lambda: fewsweep.demo(
            trials=trials, settings=opt.parse_settings(settings), workspace=workspace
        ),
    )
    print(*after_the_demo(Workspace(workspace), result.pack.pack), sep="\n", file=sys.stderr)
