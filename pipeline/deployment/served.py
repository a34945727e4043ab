"""MLflow's `pyfunc` interface. An export carries this file, and the files that it imports."""

import base64
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from mlflow.exceptions import MlflowException

from ...models.calibration import KEEP_KNOWN
from ...models.checkpoint import load_model
from ...models.devices import choose_device
from ...models.errors import InputError
from .gallery import GalleryReader, is_gallery
from .labelling import Labeller, encode_support


class Served:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self._model = load_model(folder, device)

    def predict(self, table: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Label the rows that have no `label`, with the other rows as the support set.

        An `image` is a file's bytes and never a path, so that a server reads none of its own files.
        """
        examples: dict[str, list[bytes]] = defaultdict(list)
        queries: list[bytes] = []
        labels = table["label"] if "label" in table else [None] * len(table)
        try:
            for image, label in zip(table["image"], labels, strict=True):
                name = _class_name(label)
                (examples[name] if name else queries).append(_file_bytes(image))
            if not queries:
                raise InputError("There is no query. Leave the label empty in the rows to label.")
            found = list(
                Labeller(self._model, encode_support(self._model, examples)).label(queries)
            )
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return pd.DataFrame(
            {"label": [p.label for p in found], "scores": [p.scores for p in found]}
        )


class ServedGallery:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self._labeller = GalleryReader(folder, device).read().labeller

    def predict(self, table: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Label every row's `image`."""
        keep_known = (params or {}).get("keep_known", KEEP_KNOWN)
        try:
            if not 0 < keep_known <= 1:
                raise InputError(f"keep_known is a share, such as 0.95, and not {keep_known}.")
            found = list(self._labeller.label(map(_file_bytes, table["image"]), None, keep_known))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        columns = ("label", "known", "familiarity", "nearest", "scores")
        return pd.DataFrame({name: [getattr(one, name) for one in found] for name in columns})


def _class_name(label: object) -> str:
    if pd.isna(label):
        return ""
    if not isinstance(label, str):
        raise InputError(f"The label {label} is not a string. Put it in quotes.")
    return label


def _file_bytes(image: str | bytes) -> bytes:
    """Decode an image from base64, unless MLflow has, as it does for some forms of request."""
    try:
        text = image.encode() if isinstance(image, str) else bytes(image)
        return base64.b64decode(text, validate=True)
    except ValueError:
        if isinstance(image, str):
            raise InputError("An image must be a file's bytes, or those in base64.") from None
        return bytes(image)  # no image file is all base64's letters


def _load_pyfunc(path: str) -> Served | ServedGallery:
    return (ServedGallery if is_gallery(Path(path)) else Served)(Path(path), choose_device())
