"""Reading a gallery's folder.

Every file but the manifest is named for its checksum and never changes. A writer adds files,
replaces the manifest, and only then deletes what that no longer names.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pyarrow as pa
import torch
from pydantic import BaseModel, Field

from ...models.calibration import GalleryFit
from ...models.checkpoint import CARD, ENCODER, Model, load_model
from ...models.errors import Damaged, InputError
from ...models.files import parse_versioned
from .inference import Examples
from .labelling import Labeller

MANIFEST = "gallery.json"
MODEL, CLASSES, PICTURES = "model", "classes", "pictures"

Checksum = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class StoredClass(BaseModel, frozen=True):
    sha256: Checksum
    examples: int


class GalleryManifest(BaseModel, frozen=True):
    format: Literal["fewsweep-gallery"] = "fewsweep-gallery"
    version: int = 2
    written_by: str = ""  # the version of fewsweep, which 0.1.0 did not record
    revision: int  # rises with each change
    model: Checksum  # of its model.json
    model_digest: str  # models that agree in it give the same features
    classes: dict[str, StoredClass] = Field(min_length=2)
    field: dict[str, StoredClass] = {}  # what `calibrate` was given, which are not examples
    fit: GalleryFit | None = None  # None if there are too few photographs
    unfitted: int | None = None  # examples that changed since the fit; None if it was never tried

    @property
    def contents(self) -> str:
        """A checksum of what the gallery holds, however it came to."""
        text = self.model_dump_json(exclude={"version", "written_by", "revision"})
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def counts(self) -> dict[str, int]:
        return {name: stored.examples for name, stored in self.classes.items()}

    @property
    def files(self) -> list[StoredClass]:
        return [*self.classes.values(), *self.field.values()]


@dataclass(frozen=True)
class LoadedGallery:
    """A gallery as it was at one moment."""

    folder: Path
    manifest: GalleryManifest
    labeller: Labeller


def is_gallery(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def read_manifest(folder: Path) -> GalleryManifest:
    if not is_gallery(folder):
        raise InputError(
            f"{folder} is not a gallery: it has no {MANIFEST}. Give a folder that `fewsweep "
            "gallery build` wrote."
        )
    return parse_versioned(GalleryManifest, (folder / MANIFEST).read_bytes(), folder / MANIFEST)


def class_file(folder: Path, checksum: str) -> Path:
    return folder / CLASSES / f"{checksum}.arrow"


def read_checked(path: Path, checksum: str, remedy: str) -> bytes:
    data = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(data).hexdigest() != checksum:
        raise Damaged(f"{path} is missing or damaged. Restore the gallery's folder, or {remedy}.")
    return data


def read_class(folder: Path, name: str, stored: StoredClass) -> pa.RecordBatch:
    remedy = f"remove the class {name!r} and add it again, or build a new gallery"
    data = read_checked(class_file(folder, stored.sha256), stored.sha256, remedy)
    return pa.ipc.open_file(data).get_batch(0)


def stored_features(rows: pa.RecordBatch) -> torch.Tensor:
    return torch.tensor(rows["features"].to_numpy_ndarray()).permute(0, 3, 1, 2)


def read_examples(folder: Path, name: str, stored: StoredClass) -> Examples:
    rows = read_class(folder, name, stored)
    columns = rows.drop_columns("features").to_pydict()  # version 1 has no origins or groups
    origins = [tuple(each.values()) for each in columns.get("origin", [])]
    origins = origins or [(None, None, None)] * len(rows)
    given = (columns["name"], columns["thumbnail"], columns["sha256"])
    return Examples(stored_features(rows), *given, origins, columns.get("group", ()))


class GalleryReader:
    """A reader that keeps what it has read, so that reading again costs only what has changed."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self._device = folder, device
        self._models: dict[str, Model] = {}
        self._classes: dict[tuple[str, str], Examples] = {}
        self._labeller: Labeller | None = None

    def model(self, manifest: GalleryManifest) -> Model:
        if manifest.model not in self._models:
            folder = self.folder / MODEL / manifest.model
            read_checked(folder / CARD, manifest.model, "build it again")
            self._models = {manifest.model: load_model(folder, self._device, folder / ENCODER)}
        return self._models[manifest.model]

    def read(self) -> LoadedGallery:
        """Load the gallery without a lock. If a writer deletes a file meanwhile, start again."""
        while True:
            manifest = read_manifest(self.folder)
            try:
                return self._read(manifest)
            except (InputError, OSError):
                if read_manifest(self.folder) == manifest:
                    raise

    def _read(self, manifest: GalleryManifest) -> LoadedGallery:
        model, keys = self.model(manifest), []
        for name, stored in manifest.classes.items():
            keys.append(key := (name, stored.sha256))
            if key not in self._classes:
                self._classes[key] = read_examples(self.folder, name, stored)
        self._classes = {key: self._classes[key] for key in keys}
        by_name = {name: examples for (name, _), examples in self._classes.items()}
        self._labeller = Labeller(model, by_name, self._labeller, manifest.fit)
        return LoadedGallery(self.folder, manifest, self._labeller)
