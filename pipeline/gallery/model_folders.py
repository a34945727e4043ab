"""A gallery's copy of its model: storing it, and deleting it once another has taken its place."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

from ...models.checkpoint import CARD, ENCODER, MODEL_CARD, WEIGHTS, Model, read_card
from ...models.files import file_sha256, partial_name, write_whole
from ...models.gallery import MODEL
from ...models.portable import copy_model, stored_model_card
from ...models.pretrained.source import encoder_files, holds_encoder

_README_CHECKSUM = f"{MODEL_CARD}.sha256"  # shows whether the user has edited it


def store_model(source: Path, model: Model, gallery: Path) -> str:
    """Copy a model that was loaded from `source` into a gallery, and return its folder's name.

    It is written file by file over any copy that is there, which mends a damaged one.
    """
    partial = partial_name(gallery / MODEL / model.card.digest)
    try:
        copy_model(source, model, partial)
        target = gallery / MODEL / file_sha256(partial / CARD)
        for file in [path for path in partial.rglob("*") if path.is_file()]:
            write_whole({target / file.relative_to(partial): file.read_bytes()})
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    text = stored_model_card(source, model.card)
    if text and (_has_own_readme(target) or not (target / MODEL_CARD).exists()):
        checksum = hashlib.sha256(text.encode()).hexdigest().encode()
        write_whole({target / _README_CHECKSUM: checksum, target / MODEL_CARD: text.encode()})
    return target.name


def delete_model(folder: Path) -> None:
    """Delete the files that are as `store_model` wrote them, and the folder if that empties it."""
    if not has_checksum(folder / CARD, folder.name):
        return
    card, own = read_card(folder), [folder / _README_CHECKSUM]
    if has_checksum(folder / WEIGHTS, card.weights_sha256):
        own.append(folder / WEIGHTS)
    if card.pretrained and holds_encoder(folder / ENCODER, card.pretrained):
        own += encoder_files(folder / ENCODER)
    if _has_own_readme(folder):
        own.append(folder / MODEL_CARD)
    for path in [*own, folder / CARD]:
        path.unlink(missing_ok=True)
    for path in (folder / ENCODER, folder):
        with suppress(OSError):
            path.rmdir()


def has_checksum(path: Path, checksum: str) -> bool:
    return path.is_file() and file_sha256(path) == checksum


def _has_own_readme(folder: Path) -> bool:
    noted = folder / _README_CHECKSUM
    return noted.is_file() and has_checksum(folder / MODEL_CARD, noted.read_text("utf-8"))
