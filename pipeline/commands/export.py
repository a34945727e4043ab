"""`export`."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...models.errors import InputError
from ...models.gallery import is_gallery
from ..model_lookup import model_folder
from ..tracking import bundle
from ..workspace import Workspace, local_path
from .arguments import Location, public
from .gallery import warn_of_model
from .result import Result


@dataclass(frozen=True, kw_only=True, repr=False)
class ExportResult(Result):
    """It can be given wherever a model's folder is asked for."""

    model: str  # the folder

    def __fspath__(self) -> str:
        return self.model


@public
def export(
    model: Location, folder: Location, *, pictures: bool = False, workspace: Location | None = None
) -> ExportResult:
    """Write a model or a gallery as a folder that MLflow loads and serves without fewsweep.

    It holds no path of this machine, and no file that fewsweep does not need.

    Args:
        model: A model folder, a URI such as "models:/birds@champion", or a gallery.
        folder: The folder to write. Nothing is ever written over.
        pictures: Include a thumbnail of each of a gallery's examples, for `predict`'s page.
        workspace: The default is $FEWSWEEP_WORKSPACE or ./fewsweep-workspace.
    """
    target = local_path(Path(folder))
    if is_gallery(gallery := Path(model).expanduser()):
        warn_of_model(bundle.export_gallery(gallery, target, pictures))
    elif pictures:
        raise InputError(f"{model} is not a gallery, so it has no pictures. Leave out --pictures.")
    else:
        with model_folder(Workspace.at(workspace), os.fspath(model)) as source:
            bundle.export(source, target)
    text = f"Exported to {target}. Its README.md is the model's card."
    return ExportResult(model=str(target), _text=[text])
