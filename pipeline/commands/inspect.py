"""`inspect`."""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Unpack

from filelock import FileLock

from ...models.devices import choose_device
from ...models.errors import InputError
from ...models.pretrained.names import PRETRAINED_SIZE
from ..data.destinations import Destination
from ..data.pack import Pack
from ..data.packing import write_pack
from ..data.plan import Plan
from ..data.progress import ProgressCallback
from ..inspection.findings import Embedder, Suspect, inspect_pack
from ..model_lookup import open_model
from ..reporting.inspection import FIXES, PAGE, describe_findings, write_findings
from ..reporting.progress import progress_bars
from ..training.process import tune_process_if_dedicated
from ..workspace import Workspace, local_path
from . import options as opt
from .arguments import option_words, public
from .options import Option
from .pack import planned, source_name
from .result import Result

_ENCODER = "hf:facebook/dinov2-small"


@dataclass(frozen=True, kw_only=True, repr=False)
class InspectResult(Result):
    images: int
    classes: int
    suspects: list[Suspect]  # images whose label may be wrong, the worst first
    near_copies: list[list[str]]  # sets of paths that show one photograph
    leaks: int  # how many of those sets are in more than one split; they come first
    page: str  # the page's path
    fixes: str  # the CSV's path
    pretrained: str | None

    def _rows(self) -> list[dict[str, Any]]:
        return self.to_dict()["suspects"]


@public
def inspect(
    images: opt.Images,
    *,
    out: opt.Out,
    encoder: Annotated[
        opt.Location | None, Option("A pretrained encoder. By default DINOv2-small.", "NAME")
    ] = None,
    model: Annotated[
        opt.Location | None, Option("A model of yours, in place of the encoder.", "MODEL")
    ] = None,
    size: Annotated[
        int | None, Option("The side of the input. By default 224, or the model's.", "N")
    ] = None,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
    **source: Unpack[opt.Source],
) -> InspectResult:
    """Find wrong labels and near-copies.

    It writes a page of them and a CSV of fixes, and changes none of your images.
    """
    work_dir, folder = Workspace.at(workspace), local_path(Path(out))
    if encoder and model:
        raise InputError("Give --encoder or --model, and not both.")
    destination = Destination(folder, "inspect", [PAGE, FIXES])
    tune_process_if_dedicated()
    chosen = choose_device(device)
    own = open_model(work_dir, os.fspath(model), chosen) if model else None
    if own and size not in (None, own.card.preprocessing.size):
        raise InputError(f"The model takes {own.card.preprocessing.size} px. Leave --size out.")
    size = own.card.preprocessing.size if own else size or PRETRAINED_SIZE
    name = source_name(images)
    with progress_bars() as progress, planned(images, size, source, progress) as plan:
        if own:
            embedder = Embedder.of_model(own)
        else:
            embedder = Embedder.pretrained(
                os.fspath(encoder or _ENCODER), size, source["crop"], chosen
            )
        with _packed(plan, name, work_dir, progress) as pack:
            found = inspect_pack(plan, pack, embedder, work_dir.cache, progress)
        fixing = option_words(
            {"size": size, **source, "seed": source["seed"] or None, "fixes": Path(out, FIXES)}
        )
        repack = shlex.join(["fewsweep", "pack", os.fspath(images), f"{name}.pack", *fixing])
        write_findings(found, destination, Path(out, FIXES), repack)
    return InspectResult(
        images=pack.manifest.images,
        classes=pack.manifest.classes,
        suspects=found.suspects,
        near_copies=[[photo.name for photo in copies] for copies in found.near_copies],
        leaks=found.leaks,
        page=str(folder / PAGE),
        fixes=str(folder / FIXES),
        pretrained=embedder.pretrained_name,
        _text=describe_findings(found, folder, repack),
    )


@contextmanager
def _packed(
    plan: Plan, name: str, workspace: Workspace, progress: ProgressCallback
) -> Iterator[Pack]:
    """Yield the pack that `run` made of these images, or else one of `inspect`'s own.

    Its own are in the cache, where no sweep looks, so only the latest of each name is kept.
    """
    if (swept := workspace.pack(name, plan.digest)).exists():
        yield write_pack(plan, swept, progress)
        return
    folder = workspace.cache / "inspected" / name / plan.digest[:16]
    with FileLock(f"{folder.parent}.lock"):
        for earlier in set(folder.parent.glob("*")) - {folder}:
            shutil.rmtree(earlier)
        yield write_pack(plan, folder, progress)
