"""Copying a model into a gallery or an export: only its own files, and no path of this machine."""

import hashlib
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import safetensors.torch

from ...models.checkpoint import (
    CARD,
    ENCODER,
    MODEL_CARD,
    WEIGHTS,
    Card,
    Model,
    card_json,
    read_card,
    require_weights,
)
from ...models.encoders import ENCODERS
from ...models.files import file_sha256, partial_name, write_whole
from ...models.pretrained.source import digest_of_copy, encoder_files, holds_encoder, used_files
from .gallery import MODEL

MODEL_CARD_OPENING = "A few-shot image classifier, made by fewsweep"

# An encoder's folder, or any other absolute path of two parts or more.
_PATH = re.compile(r"(?P<library>hf:|timm:)[/~].*|(/[^/]+/|~\w*/|[A-Za-z]:[\\/]).+", re.DOTALL)
# A forced promotion's reason quotes the error, which may name the workspace.
_LOAD_ERROR = re.compile(r"(?<=the champion does not load) \(.*?\)(?=\.$)", re.DOTALL | re.M)
_README_CHECKSUM = f"{MODEL_CARD}.sha256"  # shows whether the user has edited it


def without_paths(value: Any) -> Any:
    """Shorten each absolute path in a JSON value to its last part, as in `hf:./my-encoder`."""
    if isinstance(value, dict):
        return {key: without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_paths(each) for each in value]
    if isinstance(value, str) and (path := _PATH.fullmatch(value)):
        # This class splits at both kinds of slash.
        return f"{path['library'] or ''}./{PureWindowsPath(value).name}"
    return value


def without_load_error(text: str) -> str:
    """Remove from a promotion's reason any error that it quotes."""
    return _LOAD_ERROR.sub("", text)


def copy_model(source: Path, model: Model, target: Path) -> Card:
    """Copy a model that was loaded from `source`, with any pretrained encoder.

    Returns the copy's card, which is the model's present one without its paths.
    """
    card = model.card
    target.mkdir(parents=True, exist_ok=True)
    weights = require_weights(card, (source / WEIGHTS).read_bytes(), source / WEIGHTS)
    (target / WEIGHTS).write_bytes(weights)
    settings, identity = without_paths(card.settings), card.pretrained
    if identity and (encoder := model.network.pretrained):
        (target / ENCODER).mkdir()
        for path in used_files(encoder.folder):
            _copy_encoder_file(path, target / ENCODER / path.name)
        digest = digest_of_copy(target / ENCODER, encoder.folder, identity)
        name = without_paths(identity.name)
        # A user's method may keep the folder as it was typed, which loads only while it is there.
        if name != identity.name and settings["encoder"] not in ENCODERS:
            settings["encoder"] = name
        identity = identity.model_copy(update={"name": name, "digest": digest})
    if (settings, identity) != (card.settings, card.pretrained):
        changes = {"settings": settings, "pretrained": identity, "source_digest": card.digest}
        card = card.model_copy(update=changes | {"version": 3})
    if recipe := card.training.get("recipe"):
        training = card.training | {"recipe": without_paths(recipe)}
        card = card.model_copy(update={"training": training})
    (target / CARD).write_bytes(card_json(card))
    return card


def _copy_encoder_file(path: Path, target: Path) -> None:
    """Copy an encoder's file without the paths that libraries note, as in `_name_or_path`."""
    if path.suffix == ".json":
        given = json.loads(path.read_bytes())
        if without_paths(given) != given:
            target.write_text(json.dumps(without_paths(given), indent=2), "utf-8")
            return
    else:
        with safetensors.safe_open(path, "pt") as file:
            given = file.metadata()
        if without_paths(given) != given:
            # The library orders metadata at random, and the same copy must give the same bytes.
            target.write_bytes(
                safetensors.torch.save(safetensors.torch.load_file(path), {"format": "pt"})
            )
            return
    shutil.copyfile(path, target)


def stored_model_card(folder: Path, card: Card) -> str | None:
    """Read a folder's README.md without the paths in `card`, if fewsweep wrote that file."""
    path = folder / MODEL_CARD
    text = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    if not text.startswith(MODEL_CARD_OPENING):
        return None
    values = [*card.settings.values(), card.pretrained.name if card.pretrained else ""]
    for value in sorted(map(str, values), key=len, reverse=True):
        if without_paths(value) != value:
            text = text.replace(" ".join(value.split()), without_paths(value))
    return without_load_error(text)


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
