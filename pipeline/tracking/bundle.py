"""A model as a self-contained folder: MLflow loads and serves it without fewsweep."""

import hashlib
import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import mlflow.pyfunc
import yaml
from mlflow.models import Model as Description
from mlflow.models import ModelSignature
from mlflow.types.schema import ColSpec, Map, ParamSchema, ParamSpec, Schema

from ...models.calibration import KEEP_KNOWN
from ...models.checkpoint import CARD, MODEL_CARD, Card, Model, copy_model, load_model, read_card
from ...models.devices import best_device
from ...models.errors import InputError
from ...models.files import is_taken, new_folder, parse_versioned
from ...models.gallery import MANIFEST, MODEL, GalleryReader, is_gallery, read_manifest
from ..gallery import editing
from .model_card import PromotionRecord, gallery_card, model_card

log = logging.getLogger(__name__)

RECORD = "promotion.json"

_PACKAGE = Path(__file__).parents[2]
_LOADER = Path("pipeline/tracking/served.py")
_LIBRARIES = ["mlflow", "numpy", "pandas", "pillow", "pyarrow", "pydantic", "safetensors", "torch"]
_SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", "image"), ColSpec("string", "label", required=False)]),
    Schema([ColSpec("string", "label"), ColSpec(Map("double"), "scores")]),
)
_GALLERY_SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", "image")]),
    Schema(
        [
            ColSpec("string", "label"),
            ColSpec("boolean", "known"),
            ColSpec("double", "familiarity"),
            ColSpec("string", "nearest"),
            ColSpec(Map("double"), "scores"),
        ]
    ),
    ParamSchema([ParamSpec("keep_known", "double", KEEP_KNOWN)]),
)


def write_bundle(
    source: Path, model: Model, target: Path, record: PromotionRecord | None = None
) -> None:
    """`model` was loaded from `source`, and `target` is a new folder."""
    _write_loader(model, target, _SIGNATURE, record.run_id if record else None)
    copy_model(source, model, target)
    (target / MODEL_CARD).write_text(model_card(model.card, record), "utf-8")
    if record:
        (target / RECORD).write_text(record.model_dump_json(indent=1), "utf-8")


def _write_loader(
    model: Model, target: Path, signature: ModelSignature, run_id: str | None
) -> None:
    # MLflow warns that there is no example of the input, which would be a user's photographs.
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        package = _copy_code(Path(scratch))
        mlflow.pyfunc.save_model(
            str(target),
            loader_module=".".join([package.name, *_LOADER.with_suffix("").parts]),
            code_paths=[str(package)],
            pip_requirements=_requirements(model),
            signature=signature,
            mlflow_model=Description(run_id=run_id),
        )


def export_gallery(source: Path, target: Path) -> Card:
    """The result is a gallery too. Gives its model's card."""
    reader = GalleryReader(source)
    manifest = read_manifest(source)
    if is_taken(target):
        if is_gallery(target) and _is_bundle(target) and read_manifest(target) == manifest:
            return GalleryReader(target).read().labeller.model.card
        raise InputError(
            f"{target} exists, and does not hold this gallery as it is now. An export is never "
            "written over, since a server may be reading it. Give a new folder."
        )
    with _whole_or_absent(source, target) as partial:
        _write_loader(reader.read().labeller.model, partial, _GALLERY_SIGNATURE, None)
        editing.copy(source, partial)
        copied = GalleryReader(partial).read()
        card, own = copied.labeller.model.card, partial / MODEL / copied.manifest.model / MODEL_CARD
        text = own.read_text("utf-8") if own.is_file() else model_card(card, None)
        (partial / MODEL_CARD).write_text(gallery_card(copied.manifest.counts, card, text), "utf-8")
    return card


def export(source: Path, target: Path) -> None:
    """A self-contained model is copied as it is, with the code that it came with."""
    model = load_model(source, best_device())
    if is_taken(target):
        if (
            not is_gallery(target)
            and _is_bundle(target)
            and read_card(target).digest == model.card.digest
        ):
            load_model(target, best_device())
            return
        raise InputError(f"{target} exists, and does not hold this model. Give a new folder.")
    with _whole_or_absent(source, target) as partial:
        if _is_bundle(source):
            shutil.copytree(source, partial, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            if (source / "code").exists():
                log.warning(
                    "The model's code or MLmodel file is damaged, so both are written anew."
                )
            write_bundle(source, model, partial, _promotion_record(source))
        load_model(partial, best_device())  # a running trial may have replaced its files


def write_refit(source: Path, model: Model, target: Path, original: Path) -> None:
    """Its card quotes the original's promotion, if that had one. It is not promoted itself."""
    record = _promotion_record(original)
    with _whole_or_absent(source, target) as partial:
        write_bundle(source, model, partial)
        (partial / MODEL_CARD).write_text(model_card(model.card, record), "utf-8")
        load_model(partial, best_device())


@contextmanager
def _whole_or_absent(source: Path, target: Path) -> Iterator[Path]:
    if target.is_relative_to(source.resolve()):
        raise InputError(f"{target} is inside the model's own folder. Give a folder outside it.")
    with new_folder(target) as partial:
        yield partial


def _promotion_record(folder: Path) -> PromotionRecord | None:
    path = folder / RECORD
    return parse_versioned(PromotionRecord, path.read_bytes(), path) if path.is_file() else None


def _is_bundle(folder: Path) -> bool:
    """Whether MLflow can load it: it names a copy of our code, which is as it was written."""
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError, AttributeError):
        flavour = yaml.safe_load((folder / "MLmodel").read_bytes())["flavors"]["python_function"]
        name = flavour["loader_module"].partition(".")[0]
        has_model = (folder / CARD).exists() or (folder / MANIFEST).exists()
        return has_model and name == _code_name(_code(folder / "code" / name))
    return False


def _code(package: Path) -> dict[Path, bytes]:
    models = (p for p in (package / "models").rglob("*") if p.suffix in (".py", ".cpp", ".h"))
    return {p.relative_to(package): p.read_bytes() for p in sorted([*models, package / _LOADER])}


def _code_name(files: dict[Path, bytes]) -> str:
    """Made from its text, so that it clashes with no package and no other version."""
    listed = repr([(path.as_posix(), text) for path, text in files.items()])
    return f"_fewsweep_{hashlib.sha256(listed.encode()).hexdigest()[:16]}"


def _copy_code(scratch: Path) -> Path:
    files = _code(_PACKAGE)
    package = scratch / _code_name(files)
    for path, text in ({parent / "__init__.py": b"" for parent in _LOADER.parents} | files).items():
        (package / path).parent.mkdir(parents=True, exist_ok=True)
        (package / path).write_bytes(text)
    return package


def _requirements(model: Model) -> list[str]:
    names = list(_LIBRARIES)
    if pretrained := model.network.pretrained:
        names.append(pretrained.shared_backbone.library_name)
    if model.card.settings.get("encoder") == "alexnet" or model.card.code or pretrained:
        names.append("torchvision")
    # Without the build, such as +cpu, which only PyTorch's own index has.
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names)]
