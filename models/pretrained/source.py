"""A pretrained encoder's files: a local folder, or the Hugging Face cache's copy of one."""

import hashlib
import logging
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import unchanged_sha256
from .names import CONFIG

log = logging.getLogger(__name__)

PROCESSOR = "preprocessor_config.json"
_WEIGHTS = "model*.safetensors"
_FILES = [CONFIG, PROCESSOR, _WEIGHTS, "model.safetensors.index.json"]


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"A pretrained encoder needs {error.name}. Install fewsweep's extra `pretrained`, as "
            "in `pip install '.[pretrained]'` in a clone."
        ) from None


def encoder_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in _FILES for path in folder.glob(pattern))


def encoder_digest(folder: Path) -> str:
    listed = "".join(f"{path.name} {unchanged_sha256(path)}\n" for path in encoder_files(folder))
    return hashlib.sha256(listed.encode()).hexdigest()


def find_encoder(encoder: str) -> Path:
    """The hub is asked only for a model that is not on this machine yet."""
    prefix, _, name = encoder.partition(":")
    is_path = name.startswith(("/", ".", "~"))
    folder = Path(name) if is_path else _snapshot(encoder, _repository(prefix, name))
    if not _is_whole(folder):
        raise InputError(
            f"The encoder {encoder} needs {CONFIG} and model.safetensors in {folder}. Weights in "
            "a pickle, such as pytorch_model.bin, are not read."
        )
    return folder


def _is_whole(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and any(folder.glob(_WEIGHTS))


def _repository(prefix: str, name: str) -> str:
    if prefix == "hf" or "/" in name:
        return name
    try:
        repository = library("timm").get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id
    except RuntimeError:
        repository = None
    if not repository:
        raise InputError(
            f"timm has no pretrained model {name!r}. Give a name that timm.list_pretrained() "
            "shows, such as timm:resnet18.a1_in1k."
        )
    return repository.rstrip("/")


def _snapshot(encoder: str, repository: str) -> Path:
    download = library("huggingface_hub").snapshot_download
    with suppress(OSError, ValueError):
        folder = Path(download(repository, allow_patterns=_FILES, local_files_only=True))
        if _is_whole(folder):
            return folder
    log.warning("Downloading %s from Hugging Face.", repository)
    try:
        return Path(download(repository, allow_patterns=_FILES))
    except Exception as error:  # the hub's errors share no base
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot download the encoder {encoder}: {cause}. Check its name and the network, or "
            "give a folder that holds it."
        ) from None
