"""A model as a self-contained folder: MLflow loads and serves it without fewsweep."""

import hashlib
import shutil
import tempfile
import warnings
from importlib import metadata
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import Model as Description
from mlflow.models import ModelSignature
from mlflow.types.schema import ColSpec, Map, Schema

from ...models.checkpoint import CARD, ENCODER, WEIGHTS, Model, load_model, read_card
from ...models.errors import InputError
from ...models.files import partial_name
from ...models.pretrained.source import encoder_files
from ..training.runtime import best_device
from .model_card import Record, model_card

RECORD = "promotion.json"

_PACKAGE = Path(__file__).parents[2]
_LOADER = Path("pipeline/tracking/served.py")
_LIBRARIES = ["mlflow", "numpy", "pandas", "pillow", "pydantic", "safetensors", "torch"]
_SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", "image"), ColSpec("string", "label", required=False)]),
    Schema([ColSpec("string", "label"), ColSpec(Map("double"), "scores")]),
)


def write_bundle(source: Path, model: Model, target: Path, record: Record | None = None) -> None:
    """`model` was loaded from `source`, and `target` is a new folder."""
    # MLflow warns that there is no example of the input, which would be a user's photographs.
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        package = _copy_code(Path(scratch))
        mlflow.pyfunc.save_model(
            str(target),
            loader_module=".".join([package.name, *_LOADER.with_suffix("").parts]),
            code_paths=[str(package)],
            pip_requirements=_requirements(model),
            signature=_SIGNATURE,
            mlflow_model=Description(run_id=record.run_id if record else None),
        )
    shutil.copyfile(source / WEIGHTS, target / WEIGHTS)
    (target / CARD).write_text(model.card.model_dump_json(indent=1), "utf-8")
    if pretrained := model.network.pretrained:
        (target / ENCODER).mkdir()
        for path in encoder_files(pretrained.folder):
            shutil.copyfile(path, target / ENCODER / path.name)
    (target / "README.md").write_text(model_card(model.card, record), "utf-8")
    if record:
        (target / RECORD).write_text(record.model_dump_json(indent=1), "utf-8")


def export(source: Path, target: Path) -> None:
    """A self-contained model is copied as it is, with the code that it came with."""
    model = load_model(source, best_device())
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        if _is_bundle(target) and read_card(target).digest == model.card.digest:
            load_model(target, best_device())
            return
        raise InputError(f"{target} exists, and does not hold this model. Give a new folder.")
    if target.is_relative_to(source.resolve()):
        raise InputError(f"{target} is inside the model's own folder. Give a folder outside it.")
    partial = partial_name(target)
    try:
        if _is_bundle(source):
            shutil.copytree(source, partial, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            write_bundle(source, model, partial)
        load_model(partial, best_device())  # a running trial may have replaced its files
        partial.replace(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _is_bundle(folder: Path) -> bool:
    return all((folder / name).exists() for name in (CARD, "MLmodel", "code"))


def _copy_code(scratch: Path) -> Path:
    """Under a name made from its text, so that it clashes with no package and no other version."""
    models = (p for p in (_PACKAGE / "models").rglob("*") if p.suffix in (".py", ".cpp", ".h"))
    files = {p.relative_to(_PACKAGE): p.read_bytes() for p in sorted([*models, _PACKAGE / _LOADER])}
    digest = hashlib.sha256(
        repr([(path.as_posix(), text) for path, text in files.items()]).encode()
    )
    package = scratch / f"_fewsweep_{digest.hexdigest()[:16]}"
    for path, text in ({parent / "__init__.py": b"" for parent in _LOADER.parents} | files).items():
        (package / path).parent.mkdir(parents=True, exist_ok=True)
        (package / path).write_bytes(text)
    return package


def _requirements(model: Model) -> list[str]:
    names = list(_LIBRARIES)
    if pretrained := model.network.pretrained:
        names.append(pretrained.backbone.library_name)
    if model.card.settings.get("encoder") == "alexnet" or model.card.code or pretrained:
        names.append("torchvision")
    # Without the build, such as +cpu, which only PyTorch's own index has.
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names)]
