"""`methods`, `train`, `evaluate` and `predict`: the commands that need no Ray."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...models.errors import InputError, listing
from ..workspace import DEFAULT_WORKSPACE, Workspace, local_path
from . import options as opt
from .output import errors, say, show

log = logging.getLogger(__name__)

_AS_TRAINED = "as the model was validated"


def methods(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[METHOD]...", help="Methods, rows or files to show with their choices."),
    ] = None,
    size: opt.Size = 84,
    workspace: opt.UnusedWorkspace = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """List the methods and the papers' rows, with their settings and sizes."""
    from ...models.images import require_size
    from ..reporting.methods import catalogue, describe_catalogue, describe_entries

    require_size(size)
    found = catalogue(names or [], size)
    parts = describe_entries(found) if names else describe_catalogue(found)
    show(as_json, found.model_dump(), *parts)


def train(
    pack: opt.PackPath,
    out: Annotated[Path, Option(help="The model folder to write, or to resume.")],
    settings: opt.Set = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Train one model, without Ray or MLflow."""
    from ...models.network import checked_network
    from ..data.storage import LocalFolder
    from ..data.transfer import open_pack
    from ..reporting.progress import progress_bars
    from ..reporting.tables import marked, pretrained_note
    from ..training.config import TrialConfig
    from ..training.results import episodes_per_second, kept
    from ..training.runtime import best_device, tune_process
    from ..training.trainer import Trainer, check_episodes, warn_of_small_images

    config, cache = TrialConfig.parse(opt.parse_settings(settings)), Workspace(workspace).cache
    data, folder = open_pack(pack, cache), LocalFolder(local_path(out))
    check_episodes(data, config.recipe)
    if checked_network(config.method, data.manifest.size, config.recipe.way).pretrained:
        warn_of_small_images(data)
    tune_process()
    console = errors()
    with progress_bars(console) as progress:
        trainer = Trainer(config, data, folder, cache, best_device(), progress)
        stage = f"Training {config.method.name} on {trainer.device.type}"
        for episodes, evaluation in trainer.run():
            progress(stage, episodes, trainer.record.budget)
            if evaluation:
                loss, score = evaluation.train_loss, evaluation.score
                say(console, f"{episodes:>9,} episodes: loss {loss:.3f}, validation {score.brief}")
    record = trainer.record
    best, speed = kept(record.history), episodes_per_second(record.history)
    pretrained = trainer.network.pretrained.name if trainer.network.pretrained else None
    document = {
        "model": str(trainer.folder),
        "val_accuracy": best.score.accuracy,
        **best.score.model_dump(exclude={"accuracy"}),
        "parameters": record.parameters,
        "episodes_per_second": speed,
        "digest": record.pack_digest,
        "pretrained": pretrained,
    }
    show(
        as_json,
        document,
        f"Validation accuracy {marked(str(best.score), pretrained)}, "
        f"on pack {record.pack_digest[:12]}",
        f"Kept the weights of episode {best.episodes:,} in {trainer.folder}"
        if record.parameters
        else f"There are no weights to train. The model is in {trainer.folder}",
        f"{record.parameters:,} parameters, {speed:.1f} episodes a second",
        *pretrained_note([pretrained]),
    )


def evaluate(
    model: opt.ModelReference,
    pack: opt.PackPath,
    split: Annotated[str, Option(help="train, val or test.")] = "test",
    way: Annotated[int | None, Option(min=2, show_default=_AS_TRAINED)] = None,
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
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Measure a model's accuracy on a pack's classes."""
    from ..data.names import SPELLINGS
    from ..data.sampling import EpisodeShape
    from ..data.transfer import open_pack
    from ..reporting.progress import progress_bars
    from ..reporting.tables import marked, pretrained_note
    from ..tracking.registry import open_model
    from ..training import evaluation
    from ..training.config import Recipe
    from ..training.overlap import overlap
    from ..training.protocols import PROTOCOLS, Testing
    from ..training.runtime import tune_process
    from ..training.state import training_record

    if (part := SPELLINGS.get(split.lower())) is None:
        raise InputError(f"--split {split} must be train, val or test.")
    tune_process()
    home = Workspace(workspace)
    data, loaded = open_pack(pack, home.cache), open_model(home, model)
    recipe = training_record(loaded.card).recipe
    shot = shot or recipe.shot
    named = str(Recipe.coerce("protocol", protocol or "none"))
    usual = Testing(recipe.queries) if named == "none" else PROTOCOLS[named](shot).testing
    with progress_bars(errors()) as progress:
        score = evaluation.evaluate(
            loaded,
            data,
            part,
            EpisodeShape(way or recipe.way, shot, queries or usual.queries),
            episodes=episodes or usual.episodes,
            seed=recipe.eval_seed if seed is None else seed,
            repeats=repeats or usual.repeats,
            transductive=transductive,
            cache=home.cache,
            progress=progress,
        )
    digest, origin = data.manifest.digest, data.manifest.split_origin
    seen = overlap(loaded.card, data, part)
    pretrained = loaded.card.pretrained.name if loaded.card.pretrained else None
    show(
        as_json,
        {
            **score.model_dump(),
            "split": part,
            "split_origin": dict(origin),
            "seen_classes": seen.classes,
            "seen_images": seen.images,
            "digest": digest,
            "pretrained": pretrained,
        },
        f"Accuracy {marked(str(score), pretrained)}, on the {part} classes of pack {digest[:12]}"
        + (f", {len(seen.classes)} of them not new to the model" if seen.classes else ""),
        f"Split: {origin.description}.",
        *pretrained_note([pretrained]),
    )


def predict(
    model: opt.ModelReference,
    queries: Annotated[
        list[Path], Argument(metavar="QUERY...", help="Images, or folders of them.")
    ],
    support: Annotated[Path, Option(help="A folder with a subfolder of examples for each class.")],
    as_csv: Annotated[
        bool, Option("--csv", help="Print CSV, with every class's probability.")
    ] = False,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Label images, from one or more examples of each class."""
    from ...models.labelling import Labeller
    from ..reporting.predictions import write_csv, write_json, write_table
    from ..tracking.registry import open_model
    from ..training.prediction import query_files, support_files

    if as_csv and as_json:
        raise InputError("Give --csv or --json, and not both.")
    files, examples = query_files(queries), support_files(support)
    loaded = open_model(Workspace(workspace), model)
    if loaded.card.preprocessing.crop:
        log.warning("The model was made on images cut to their bounding boxes. Cut yours likewise.")
    labeller = Labeller(loaded, examples)
    unreadable: list[str] = []
    found = labeller.label(files, unreadable)
    if as_json:
        write_json(found, unreadable, sys.stdout)
    else:
        (write_csv if as_csv else write_table)(found, labeller.classes, sys.stdout)
    if unreadable:
        raise InputError(
            f"{len(unreadable):,} of the {len(files):,} queries cannot be read, and have no label: "
            f"{listing(unreadable)}. Mend them, or leave them out."
        )
