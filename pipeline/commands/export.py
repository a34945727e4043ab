"""`export`."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from ...models.errors import InputError, suggest
from ..deployment.export import export_gallery, export_model
from ..deployment.gallery import is_gallery
from ..deployment.onnx_export import export_onnx
from ..model_lookup import model_folder
from ..workspace import Workspace, local_path
from . import options as opt
from .arguments import public
from .gallery import warn_of_model
from .result import Result

_FORMATS = ("mlflow", "onnx")


@dataclass(frozen=True, kw_only=True, repr=False)
class ExportResult(Result):
    """An export for MLflow can be given wherever a model's folder is asked for."""

    model: str  # the folder

    def __fspath__(self) -> str:
        return self.model


@public
def export(
    model: opt.ModelOrGallery,
    folder: opt.Out,
    *,
    format: opt.ExportFormat = "mlflow",
    int8: opt.Int8 = False,
    pictures: opt.Pictures = False,
    workspace: opt.Workspace = None,
) -> ExportResult:
    """Write a model or a gallery as a folder that runs without fewsweep.

    MLflow loads and serves it or, with `--format onnx`, its own `predict.py` runs it. It holds no
    path of this machine, and no file that it does not need.
    """
    target, gallery = local_path(Path(folder)), Path(model).expanduser()
    if format not in _FORMATS:
        raise InputError(f"There is no --format {format}. {suggest(format, _FORMATS)}")
    if format == "onnx":
        if pictures:
            raise InputError("An ONNX export holds no pictures. Leave out --pictures.")
        warn_of_model(export_onnx(gallery, target, int8))
        run = shlex.join(["python", str(target / "predict.py"), "IMAGE..."])
        text = f"Exported to {target}, and checked against the gallery. To label images: {run}"
        return ExportResult(model=str(target), _text=[text])
    if int8:
        raise InputError("Only an ONNX export can be quantised. Add --format onnx.")
    if is_gallery(gallery):
        warn_of_model(export_gallery(gallery, target, pictures))
    elif pictures:
        raise InputError(f"{model} is not a gallery, so it has no pictures. Leave out --pictures.")
    else:
        with model_folder(Workspace.at(workspace), os.fspath(model)) as source:
            export_model(source, target)
    text = f"Exported to {target}. Its README.md is the model's card."
    return ExportResult(model=str(target), _text=[text])
