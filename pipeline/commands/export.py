"""`export`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from ...models.errors import InputError
from ..deployment.export import export_gallery, export_model
from ..deployment.gallery import is_gallery
from ..model_lookup import model_folder
from ..workspace import Workspace, local_path
from . import options as opt
from .arguments import public
from .gallery import warn_of_model
from .options import Option
from .result import Result


@dataclass(frozen=True, kw_only=True, repr=False)
class ExportResult(Result):
    """It can be given wherever a model's folder is asked for."""

    model: str  # the folder

    def __fspath__(self) -> str:
        return self.model


@public
def export(
    model: opt.ModelOrGallery,
    folder: opt.Out,
    *,
    pictures: Annotated[
        bool, Option("Include a thumbnail of each of a gallery's examples.")
    ] = False,
    workspace: opt.Workspace = None,
) -> ExportResult:
    """Write a model or a gallery as a folder that MLflow loads and serves without fewsweep.

    It holds no path of this machine, and no file that fewsweep does not need.
    """
    target = local_path(Path(folder))
    if is_gallery(gallery := Path(model).expanduser()):
        warn_of_model(export_gallery(gallery, target, pictures))
    elif pictures:
        raise InputError(f"{model} is not a gallery, so it has no pictures. Leave out --pictures.")
    else:
        with model_folder(Workspace.at(workspace), os.fspath(model)) as source:
            export_model(source, target)
    text = f"Exported to {target}. Its README.md is the model's card."
    return ExportResult(model=str(target), _text=[text])
