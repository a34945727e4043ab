"""A gallery as an ONNX graph, beside a short program that runs it without PyTorch."""

import hashlib
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal

import torch
from pydantic import BaseModel
from torch import Tensor

from ...models import VERSION
from ...models.calibration import KEEP_KNOWN
from ...models.checkpoint import Card
from ...models.devices import CPU
from ...models.errors import InputError, is_out_of_memory
from ...models.files import is_taken, parse_versioned, write_whole
from ...models.images import decode
from .export import whole_or_absent
from .gallery import PICTURES, GalleryReader, LoadedGallery, read_checked, read_class
from .inference import Verdicts
from .portable import has_checksum

GRAPH, ABOUT = "model.onnx", "export.json"

_PACKAGE = Path(__file__).parents[2]
# The export decodes with our own files, so that it prepares every photograph as we do.
_DECODING = ("boxes", "errors", "images", "tones")
_CHECKED_CLASSES = 8
# How far the graph may be from PyTorch: in floats, and in eight bits.
_TOLERANCE, _INT8_TOLERANCE = 0.01, 0.1


class OnnxExport(BaseModel, frozen=True):
    """An export's `export.json`, which has all that a program needs beside the graph."""

    format: Literal["fewsweep-onnx"] = "fewsweep-onnx"
    version: int = 1
    written_by: str = VERSION
    side: int  # of the graph's input
    classes: list[str]  # in the order of its probabilities
    threshold: float  # the least familiarity of a known photograph
    int8: bool
    gallery_digest: str
    graph_sha256: str = ""


def export_onnx(source: Path, target: Path, int8: bool) -> Card:
    """Export a gallery if its graph agrees with it, and return its model's card."""
    graphs = _onnx_graph()
    gallery = GalleryReader(source, CPU).read()
    recogniser, card = gallery.labeller.recogniser, gallery.labeller.model.card
    about = OnnxExport(
        side=card.preprocessing.stored_size,
        classes=gallery.labeller.classes,
        threshold=round(1 - KEEP_KNOWN, 9),
        int8=int8,
        gallery_digest=gallery.manifest.contents,
    )
    if is_taken(target):
        if _holds(target, about):
            return card
        raise InputError(
            f"{target} exists, and does not hold this gallery as it would be exported now. Give a "
            "new folder."
        )
    probes = _probes(source, gallery, about.side)
    with whole_or_absent(source, target) as partial:
        try:
            graph = graphs.traced(recogniser, int8)
            found = graphs.run(graph, probes)
        except Exception as error:  # the tracer, the translator and the runtime each have their own
            if is_out_of_memory(error):
                raise
            raise InputError(
                f"{_method(card)} cannot be exported as ONNX: {_cause(error)} Leave out --format "
                "to export the gallery for MLflow."
            ) from None
        _require_agreement(found, recogniser(probes), card, int8)
        about = about.model_copy(update={"graph_sha256": hashlib.sha256(graph).hexdigest()})
        files = _program() | {GRAPH: graph, ABOUT: about.model_dump_json(indent=1).encode()}
        write_whole({partial / name: data for name, data in files.items()})
    return card


def _onnx_graph() -> ModuleType:
    try:
        return import_module(".onnx_graph", __package__)
    except ModuleNotFoundError as error:
        raise InputError(
            f"An ONNX export needs {error.name}. Install fewsweep's extra `onnx`, as in `pip "
            "install '.[onnx]'` in a clone."
        ) from None


def _program() -> dict[str, bytes]:
    """Read `predict.py` and the files that it imports, by their names in an export."""
    sources = {f"decoding/{name}.py": _PACKAGE / "models" / f"{name}.py" for name in _DECODING}
    sources["predict.py"] = Path(__file__).with_name("onnx_predict.py")
    return {"decoding/__init__.py": b""} | {
        name: path.read_bytes() for name, path in sources.items()
    }


def _holds(folder: Path, wanted: OnnxExport) -> bool:
    """Whether a folder has that export, whole and unedited."""
    if not (folder / ABOUT).is_file():
        return False
    held = parse_versioned(OnnxExport, (folder / ABOUT).read_bytes(), folder / ABOUT)
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in _program().items()}
    checksums[GRAPH] = held.graph_sha256
    return held.model_copy(update={"graph_sha256": ""}) == wanted and all(
        has_checksum(folder / name, checksum) for name, checksum in checksums.items()
    )


def _probes(folder: Path, gallery: LoadedGallery, side: int) -> Tensor:
    """Take an example from each of a few classes, and blend each with the next as a stranger."""
    if not (folder / PICTURES).is_dir():
        raise InputError(
            f"{folder} has no photographs to check an ONNX export on. If it is an export, give "
            "the gallery that it came from."
        )
    classes, pictures = list(gallery.manifest.classes.items()), []
    for name, stored in classes[:: max(1, len(classes) // _CHECKED_CLASSES)][:_CHECKED_CLASSES]:
        checksum = read_class(folder, name, stored)["picture"][0].as_py()
        data = read_checked(folder / PICTURES / checksum, checksum, f"add {name!r} again")
        pictures.append(torch.tensor(decode(data, side)))
    examples = torch.stack(pictures)
    return torch.cat([examples, examples // 2 + examples.roll(1, 0) // 2])


def _require_agreement(found: Verdicts, expected: Verdicts, card: Card, int8: bool) -> None:
    """Refuse a graph whose scores or familiarity are not the gallery's.

    Scores are compared as centred logarithms, since probabilities may be all alike, or 0 and 1.
    """
    logs = torch.stack([found.probabilities, expected.probabilities]).clamp_min(1e-30).log()
    ours, theirs = logs - logs.mean(2, keepdim=True)
    in_scores = (ours - theirs).norm() / theirs.norm().clamp_min(1e-3)
    in_familiarity = (found.familiarity - expected.familiarity).abs().mean()
    gap = torch.maximum(in_scores, in_familiarity).item()
    if not gap <= (_INT8_TOLERANCE if int8 else _TOLERANCE):  # a NaN fails too
        remedy = "--int8" if int8 else "--format to export the gallery for MLflow"
        raise InputError(
            f"{_method(card)} scores differently as ONNX, by {gap:.1%} on the gallery's own "
            f"examples, so nothing was exported. Leave out {remedy}."
        )


def _method(card: Card) -> str:
    return f"The method {card.method}" + (f" in {card.code.file}" if card.code else "")


def _cause(error: BaseException) -> str:
    """Give the first line of the error that began a chain of them."""
    while error.__cause__:
        error = error.__cause__
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line[:200].rstrip('.')}."
