"""A pretrained encoder's files: a local folder, or the Hugging Face cache's copy of one."""

import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import unchanged_sha256
from .identity import PretrainedIdentity
from .names import CONFIG

log = logging.getLogger(__name__)

IMAGE_PROCESSOR = "preprocessor_config.json"
# This may hold the image processor's settings, beside a tokeniser's.
_PROCESSOR = "processor_config.json"
_PROCESSORS = [IMAGE_PROCESSOR, _PROCESSOR]
_WEIGHTS = "model*.safetensors"
_ONE_FILE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_NETWORK = [CONFIG, _WEIGHTS, _INDEX]
_FILES = _NETWORK + _PROCESSORS


def library(name: str) -> Any:
    """Import one of the optional libraries, or say how to install it."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"A pretrained encoder needs {error.name}. Install fewsweep's extra `pretrained`, as "
            "in `pip install '.[pretrained]'` in a clone."
        ) from None


def read_config(folder: Path) -> dict[str, Any]:
    return json.loads((folder / CONFIG).read_bytes())


def is_timm(folder: Path) -> bool:
    """Whether a folder's files are for timm, and not for transformers."""
    return "model_type" not in read_config(folder)


def has_processor(folder: Path) -> bool:
    nested = folder / _PROCESSOR
    return (folder / IMAGE_PROCESSOR).is_file() or (
        nested.is_file() and "image_processor" in json.loads(nested.read_bytes())
    )


def encoder_files(folder: Path, patterns: Sequence[str] = _FILES) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def used_files(folder: Path) -> list[Path]:
    """List the files that its library reads, which leaves out others such as a backup's weights."""
    weights = [_WEIGHTS]
    if (folder / _ONE_FILE).is_file():
        weights = [_ONE_FILE]
    elif (folder / _INDEX).is_file():
        weights = [_INDEX, *set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values())]
    return encoder_files(folder, [CONFIG, *weights, *_PROCESSORS])


def encoder_digest(folder: Path) -> str:
    """Compute a checksum of the network's files. The processor's may be downloaded later."""
    return _digest(folder, _NETWORK)


def processor_digest(folder: Path) -> str:
    return _digest(folder, [CONFIG, *_PROCESSORS])


def holds_encoder(folder: Path, identity: PretrainedIdentity) -> bool:
    """Whether a folder has the files that `identity` records.

    If the identity has no colours, its digest may also cover the image processor's file.
    """
    return identity.digest == encoder_digest(folder) or (
        not identity.colours and identity.digest == _digest(folder, [*_NETWORK, IMAGE_PROCESSOR])
    )


def digest_of_copy(copy: Path, original: Path, identity: PretrainedIdentity) -> str:
    """Compute a copy's digest, over the same kinds of file as the original's covers."""
    if identity.digest == encoder_digest(original):
        return encoder_digest(copy)
    return _digest(copy, [*_NETWORK, IMAGE_PROCESSOR])


def _digest(folder: Path, patterns: Sequence[str]) -> str:
    paths = encoder_files(folder, patterns)
    listed = "".join(f"{path.name} {unchanged_sha256(path)}\n" for path in paths)
    return hashlib.sha256(listed.encode()).hexdigest()


def find_encoder(encoder: str) -> Path:
    """Return an encoder's folder. It is downloaded only if it is not on this machine yet."""
    prefix, _, name = encoder.partition(":")
    folder = Path(name) if _is_path(name) else _snapshot(encoder, _repository(prefix, name))
    if not _is_whole(folder):
        raise InputError(
            f"The encoder {encoder} needs {CONFIG} and model.safetensors in {folder}. Weights in "
            "a pickle, such as pytorch_model.bin, are not read."
        )
    return folder


def fetch_processor(encoder: str, folder: Path) -> None:
    """Complete a cached model, such as one that `AutoModel.from_pretrained` fetched alone."""
    prefix, _, name = encoder.partition(":")
    if _is_path(name) or is_timm(folder):
        return
    hub, repository = library("huggingface_hub"), _repository(prefix, name)
    for file in _PROCESSORS:
        # The cache also remembers the files that a repository does not have.
        if has_processor(folder) or hub.try_to_load_from_cache(repository, file, None, folder.name):
            continue
        log.warning("Downloading %s of %s from Hugging Face.", file, repository)
        try:
            with suppress(hub.errors.RemoteEntryNotFoundError):
                hub.hf_hub_download(repository, file, revision=folder.name)
        except Exception as error:  # the hub's errors share no base
            raise InputError(
                f"The cached copy of {encoder} has no {file} to say how its images are prepared, "
                f"and that cannot be downloaded: {_download_failure(error, repository)}"
            ) from None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."


def _is_path(name: str) -> bool:
    return name.startswith(("/", ".", "~"))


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
        failure = _download_failure(error, repository)
        raise InputError(f"Cannot download the encoder {encoder}: {failure}") from None


def _download_failure(error: Exception, repository: str) -> str:
    """Say why a download failed, and what to do about it."""
    if isinstance(error, library("huggingface_hub").errors.GatedRepoError):
        return (
            f"it is gated. Accept its licence at https://huggingface.co/{repository}, and set "
            "HF_TOKEN to a token of that account."
        )
    return (
        f"{first_line(error)} Check its name and the network, and set HF_TOKEN if it is private. "
        "Or give a folder that holds all of its files."
    )
