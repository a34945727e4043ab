"""MLflow's `pyfunc` interface. This file and `models` are copied into each model handed over."""

import base64
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from mlflow.exceptions import MlflowException

from ...models.checkpoint import load_model
from ...models.errors import InputError
from ...models.labelling import Labeller


class Served:
    def __init__(self, folder: Path) -> None:
        self._model = load_model(
            folder, torch.device("cuda" if torch.cuda.is_available() else "cpu")
        )

    def predict(self, table: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Rows with a `label` are the support set, and the others are queries.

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
            found = list(Labeller(self._model, examples).label(queries))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return pd.DataFrame(
            {"label": [p.label for p in found], "scores": [p.scores for p in found]}
        )


def _class_name(label: object) -> str:
    if pd.isna(label):
        return ""
    if not isinstance(label, str):
        raise InputError(f"The label {label} is not a string. Put it in quotes.")
    return label


def _file_bytes(image: str | bytes) -> bytes:
    """MLflow decodes base64 for some forms of request, and not for others."""
    try:
        text = image.encode() if isinstance(image, str) else bytes(image)
        return base64.b64decode(text, validate=True)
    except ValueError:
        if isinstance(image, str):
            raise InputError("An image must be a file's bytes, or those in base64.") from None
        return bytes(image)  # no image file is all base64's letters


def _load_pyfunc(path: str) -> Served:
    return Served(Path(path))
