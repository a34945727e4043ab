"""Copying a model for another machine: only its own files, and no path of this machine."""

import json
import re
import shutil
from pathlib import Path, PureWindowsPath
from typing import Any

import safetensors.torch

from .checkpoint import CARD, ENCODER, MODEL_CARD, WEIGHTS, Card, Model, card_json, require_weights
from .encoders import ENCODERS
from .pretrained.source import digest_of_copy, used_files

MODEL_CARD_OPENING = "A few-shot image classifier, made by fewsweep"

# An encoder's folder, or any other absolute path of two parts or more.
_PATH = re.compile(r"(?P<library>hf:|timm:)[/~].*|(/[^/]+/|~\w*/|[A-Za-z]:[\\/]).+", re.DOTALL)
# A forced promotion's reason quotes the error, which may name the workspace.
_LOAD_ERROR = re.compile(r"(?<=the champion does not load) \(.*?\)(?=\.$)", re.DOTALL | re.M)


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
    (target / CARD).write_bytes(card_json(card))
    return card


def _copy_encoder_file(path: Path, target: Path) -> None:
    """Libraries note where a network was loaded from, as in `_name_or_path`."""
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
