"""`refit`."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ...models.checkpoint import bundled_encoder, load_model, read_card
from ...models.devices import CPU, choose_device
from ...models.errors import InputError
from ...models.files import is_taken, require_writable
from ..data.pack import Pack
from ..data.transfer import open_pack
from ..deployment.export import write_refit
from ..model_lookup import model_folder
from ..reporting.progress import progress_bars
from ..training import refitting
from ..training.process import training_on, tune_process_if_dedicated
from ..training.training_record import pretrained_of, training_record
from ..workspace import Workspace, local_path
from . import options as opt
from .arguments import public
from .result import Result


@dataclass(frozen=True, kw_only=True, repr=False)
class RefitResult(Result):
    """It can be given wherever a model's folder is asked for."""

    model: str  # the folder
    classes: int  # how many it trained on
    images: int  # how many it trained on
    digest: str
    pretrained: str | None

    def __fspath__(self) -> str:
        return self.model


@public
def refit(
    model: opt.Model,
    *,
    pack: opt.Pack,
    out: opt.Out,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
) -> RefitResult:
    """Train a model's settings again on all of a pack's classes. The same command resumes it.

    No class is left to score the result on, so its card gives the original's scores. It is not
    registered, and no alias moves.
    """
    work_dir, target = Workspace.at(workspace), local_path(Path(out))
    data = open_pack(os.fspath(pack), work_dir.cache)
    chosen = choose_device(device)
    tune_process_if_dedicated()
    with model_folder(work_dir, os.fspath(model)) as source, training_on(chosen):
        card = load_model(source, CPU).card
        if not _holds_refit(target, training_record(card).refit_of or card.digest, data):
            require_writable(target)
            if target.is_relative_to(source.resolve()):
                raise InputError(f"{target} is inside the model's own folder. Give another --out.")
            key = f"{card.digest[:16]}-{data.manifest.digest[:16]}-v2"
            folder = work_dir.cache / "refits" / key
            with FileLock(f"{folder}.lock"), progress_bars() as progress:
                encoder = bundled_encoder(source)
                trained = refitting.refit(
                    card, encoder, data, folder, work_dir.cache, chosen, progress
                )
                write_refit(folder, trained, target, original=source)
                shutil.rmtree(folder)
    manifest = data.manifest
    return RefitResult(
        model=str(target),
        classes=manifest.classes,
        images=manifest.images,
        digest=manifest.digest,
        pretrained=pretrained_of(card),
        _text=[
            f"Trained on all {manifest.classes:,} classes of pack {manifest.digest[:12]}. The "
            f"model is in {target}",
            "No class is left to score it on, so its card gives the original's scores.",
        ],
    )


def _holds_refit(target: Path, original: str, pack: Pack) -> bool:
    """Anything else in the folder is refused."""
    if not is_taken(target):
        return False
    with suppress(InputError):
        record = training_record(read_card(target))
        if (record.refit_of, record.pack_digest) == (original, pack.manifest.digest):
            load_model(target, CPU)
            return True
    raise InputError(f"{target} exists, and does not hold this refit. Give a new folder.")
