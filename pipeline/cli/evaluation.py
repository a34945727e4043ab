"""`evaluate`."""

from typing import Annotated

from typer import Option

import fewsweep

from ..workspace import DEFAULT_WORKSPACE
from . import options as opt
from .output import show

_AS_TRAINED = "as the model was validated"


def evaluate(
    model: opt.ModelReference,
    pack: opt.PackPath,
    split: Annotated[str, Option(help="train, val or test.")] = "test",
    way: Annotated[str | None, Option(metavar="N|all", show_default=_AS_TRAINED)] = None,
    shot: Annotated[int | None, Option(min=1, show_default=_AS_TRAINED)] = None,
    queries: Annotated[int | None, Option(min=1, show_default=_AS_TRAINED)] = None,
    episodes: Annotated[int | None, Option(min=2, show_default="600")] = None,
    seed: Annotated[int | None, Option(min=0, show_default=_AS_TRAINED)] = None,
    repeats: Annotated[
        int | None,
        Option(min=1, help="Series of episodes, from successive seeds.", show_default="1"),
    ] = None,
    protocol: Annotated[
        str | None,
        Option(
            help="A paper's queries, episodes and repeats: lrpabn-1, lrpabn-2, ndpnet and more."
        ),
    ] = None,
    transductive: Annotated[
        bool,
        Option("--transductive", help="Use each episode's batch statistics, not the stored ones."),
    ] = False,
    unknown: Annotated[
        bool, Option("--unknown", help="Also measure how well it refuses other classes.")
    ] = False,
    keep_known: opt.KeepKnown = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Measure a model's accuracy on a pack's classes."""
    show(
        as_json,
        lambda: fewsweep.evaluate(
            model,
            pack=pack,
            split=split,
            way=way,  # type: ignore[arg-type]
            shot=shot,
            queries=queries,
            episodes=episodes,
            seed=seed,
            repeats=repeats,
            protocol=protocol,
            transductive=transductive,
            unknown=unknown,
            keep_known=keep_known,
            workspace=workspace,
        ),
    )
