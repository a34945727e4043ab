"""MLflow's `pyfunc` interface. An export carries this file, and the files that it imports."""

import base64
import logging
import re
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from mlflow.exceptions import MlflowException

from ...models.calibration import KEEP_KNOWN
from ...models.checkpoint import load_model
from ...models.devices import choose_device
from ...models.errors import InputError
from .gallery import GalleryReader, is_gallery, read_manifest
from .labelling import Labeller, UnreadableQueries, encode_support

log = logging.getLogger(__name__)

_DATA_URL = re.compile(rb"^data:[^,]*;base64,", re.IGNORECASE)
_UNLABELLED: dict[str, Any] = {
    "label": None,
    "known": False,
    "familiarity": 0.0,
    "nearest": None,
    "scores": {},
}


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
            labeller = Labeller(self._model, encode_support(self._model, examples))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return _answers(labeller, queries, KEEP_KNOWN)[["label", "scores", "error"]]


class ServedGallery:
    """A gallery that is read again whenever its folder holds another export."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._reader, self._reading = GalleryReader(folder, device), threading.Lock()
        self._gallery = self._reader.read()

    def predict(self, table: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Label every row's `image`."""
        keep_known = (params or {}).get("keep_known", KEEP_KNOWN)
        if not 0 < keep_known <= 1:
            raise MlflowException.invalid_parameter_value(
                f"keep_known is a share, such as 0.95, and not {keep_known}."
            )
        return _answers(self._latest(), [_file_bytes(each) for each in table["image"]], keep_known)

    def _latest(self) -> Labeller:
        with self._reading:
            try:
                if read_manifest(self._reader.folder) != self._gallery.manifest:
                    self._gallery = self._reader.read()
            except (InputError, OSError, ImportError) as error:  # a copy may be half done
                log.warning("The gallery is served as it was last read. %s", error)
            return self._gallery.labeller


def _answers(labeller: Labeller, queries: list[bytes], keep_known: float) -> pd.DataFrame:
    """Label each query. One that cannot be read gets an `error`, and no label."""
    unreadable: dict[int, str] = {}
    rows = []
    with suppress(UnreadableQueries):
        for found in labeller.label(queries, unreadable, keep_known):
            rows.append(vars(found) | {"error": None})
    for place, reason in unreadable.items():
        rows.insert(place, _UNLABELLED | {"error": f"Cannot read {reason}."})
    # Without `object`, pandas would turn None into NaN, which JSON lacks.
    table = pd.DataFrame(rows, columns=[*_UNLABELLED, "error"], dtype=object)
    return table.astype({"known": bool, "familiarity": float})


def _class_name(label: object) -> str:
    if pd.isna(label):
        return ""
    if not isinstance(label, str):
        raise InputError(f"The label {label} is not a string. Put it in quotes.")
    return label


def _file_bytes(image: object) -> bytes:
    """Decode an image that is in base64, perhaps as a `data:` URL. Other text is no image."""
    data = (
        bytes(image)
        if isinstance(image, bytes | bytearray | memoryview)
        else str(image).encode(errors="replace")
    )
    try:
        return base64.b64decode(b"".join(_DATA_URL.sub(b"", data).split()), validate=True)
    except ValueError:
        return data  # no image file is all base64's letters


def _load_pyfunc(path: str) -> Served | ServedGallery:
    return (ServedGallery if is_gallery(Path(path)) else Served)(Path(path), choose_device())
