"""A model or a gallery as a self-contained folder, which MLflow serves without fewsweep."""

import ast
import hashlib
import logging
import os
import shutil
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import metadata
from importlib.util import resolve_name
from pathlib import Path

import yaml
from filelock import FileLock

from ...models import VERSION
from ...models.calibration import KEEP_KNOWN
from ...models.checkpoint import CARD, MODEL_CARD, Card, Model, load_model, read_card
from ...models.devices import CPU
from ...models.errors import InputError
from ...models.files import is_taken, new_folder, parse_versioned, write_whole
from ...models.method_files import describe_failure
from ...models.registry import find_method
from ..data.groups import Origin
from ..environment import library_settings
from .class_files import Row, read_rows, write_class
from .editing import LOCK, delete_unused
from .gallery import (
    MANIFEST,
    MODEL,
    GalleryManifest,
    GalleryReader,
    is_gallery,
    read_manifest,
)
from .model_card import PromotionRecord, gallery_card, model_card
from .portable import copy_model, store_model, stored_model_card

# MLflow decides on import whether to send telemetry.
with library_settings(), warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # tqdm's, in a plain notebook
    import mlflow.pyfunc
    from mlflow.models import Model as Description
    from mlflow.models import ModelSignature
    from mlflow.types.schema import ColSpec, Map, ParamSchema, ParamSpec, Schema

log = logging.getLogger(__name__)

RECORD = "promotion.json"
_ORIGIN = "origin.sha256"  # of the way from a gallery's export to that gallery

Code = dict[Path, bytes]  # source files, by their paths in the package

_PACKAGE = Path(__file__).parents[2]
_LOADER = Path("pipeline/deployment/served.py")
_KERNEL_SUFFIXES = (".cpp", ".h")
# Modules that are imported only when they are used.
_FOR_TRAINING = ("fewsweep.models.kernels.nearest_triton",)
_FOR_PRETRAINED = "fewsweep.models.pretrained."
_LIBRARIES = "mlflow numpy pandas pillow pillow-heif pyarrow pydantic safetensors torch"
_MLFLOW_FILES = ["MLmodel", "requirements.txt", "conda.yaml", "python_env.yaml"]
# Bytes pass as a string too. MLflow would decode `binary` itself, and fail on a `data:` URL.
_IMAGE, _ERROR = ColSpec("string", "image"), ColSpec("string", "error")
_SIGNATURE = ModelSignature(
    Schema([_IMAGE, ColSpec("string", "label", required=False)]),
    Schema([ColSpec("string", "label"), ColSpec(Map("double"), "scores"), _ERROR]),
)
_GALLERY_SIGNATURE = ModelSignature(
    Schema([_IMAGE]),
    Schema(
        [
            ColSpec("string", "label"),
            ColSpec("boolean", "known"),
            ColSpec("double", "familiarity"),
            ColSpec("string", "nearest"),
            ColSpec(Map("double"), "scores"),
            _ERROR,
        ]
    ),
    ParamSchema([ParamSpec("keep_known", "double", KEEP_KNOWN)]),
)


def write_bundle(
    source: Path, model: Model, target: Path, record: PromotionRecord | None = None
) -> Card:
    """Write a model that was loaded from `source` into a new folder, and return the copy's card."""
    _write_loader(model, target, _SIGNATURE, record.run_id if record else None)
    card = copy_model(source, model, target)
    (target / MODEL_CARD).write_text(model_card(card, record), "utf-8")
    if record:
        (target / RECORD).write_text(record.model_dump_json(indent=1), "utf-8")
    _require_loads(target, card)
    return card


def _require_loads(copy: Path, card: Card) -> None:
    """Load the copy, since a user's method may read a file whose path it no longer holds."""
    try:
        load_model(copy, CPU)
    except OSError as error:
        if not (card.code and card.source_digest):
            raise
        raise InputError(
            f"The copy of the model does not load: {describe_failure(error, card.code.file)} A "
            "copy keeps only the last part of a path in its settings, so put that file in the "
            "current folder."
        ) from None


def _write_loader(
    model: Model, target: Path, signature: ModelSignature, run_id: str | None
) -> None:
    # MLflow warns that there is no example of the input, which would be a user's photographs.
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        package = _write_code(_needed_code(model.card), Path(scratch))
        mlflow.pyfunc.save_model(
            str(target),
            loader_module=".".join([package.name, *_LOADER.with_suffix("").parts]),
            code_paths=[str(package)],
            pip_requirements=_requirements(model),
            signature=signature,
            mlflow_model=Description(run_id=run_id),
        )


def export_gallery(source: Path, target: Path, pictures: bool) -> Card:
    """Export a gallery, and return its model's card. The result is a gallery too.

    An earlier export of the same gallery is brought up to date, even while it is being served.
    """
    reader = GalleryReader(source, CPU)
    model = reader.read().labeller.model
    origin = hashlib.sha256(os.fsencode(os.path.relpath(source.resolve(), target))).hexdigest()
    if not is_taken(target):
        with whole_or_absent(source, target) as partial:
            _write_loader(model, partial, _GALLERY_SIGNATURE, None)
            _copy_gallery(reader, partial, pictures)
            (partial / _ORIGIN).write_text(origin, "utf-8")
            (partial / MODEL_CARD).write_bytes(_gallery_card(partial))
        return model.card
    if is_gallery(target) and _is_bundle(target):
        with tempfile.TemporaryDirectory() as scratch:
            _copy_gallery(reader, Path(scratch), pictures)
            held, wanted = read_manifest(target), read_manifest(Path(scratch))
            if held.contents == wanted.contents:
                return GalleryReader(target, CPU).read().labeller.model.card
            if _can_update(target, origin, model):
                _update(target, Path(scratch))
                return model.card
    raise InputError(
        f"{target} exists, and does not hold this gallery as it would be exported now. An export "
        "is updated only from the folder that it came from, and while it needs the same code and "
        "libraries. Give a new folder."
    )


def _can_update(target: Path, origin: str, model: Model) -> bool:
    """Whether an export is of that gallery, and a server that has loaded it can run the model."""
    with suppress(FileNotFoundError):
        return (
            (target / _ORIGIN).read_text("utf-8") == origin
            and _loader_package(target) == _code_name(_needed_code(model.card))
            and {*_requirements(model)}
            <= {*(target / "requirements.txt").read_text("utf-8").split()}
        )
    return False


def _update(target: Path, copy: Path) -> None:
    """Make an export hold the gallery in `copy`. A reader, or a kill, sees the old or the new."""
    with FileLock(target / LOCK):
        readme, last = target / MODEL_CARD, {target / MANIFEST: (copy / MANIFEST).read_bytes()}
        if readme.is_file() and readme.read_bytes() == _gallery_card(target):  # not edited
            last[readme] = _gallery_card(copy)
        for file in copy.glob("*/**/*"):
            if file.is_file():
                write_whole({target / file.relative_to(copy): file.read_bytes()})
        write_whole(last)
        delete_unused(target)


def _gallery_card(folder: Path) -> bytes:
    copied = GalleryReader(folder, CPU).read()
    card, manifest = copied.labeller.model.card, copied.manifest
    text = stored_model_card(folder / MODEL / manifest.model, card) or model_card(card, None)
    return gallery_card(manifest.counts, text).encode()


def export_model(source: Path, target: Path) -> None:
    """Export a model. One that was exported or registered keeps its model card and its code."""
    model, record = load_model(source, CPU), _portable_record(source)
    if is_taken(target):
        if not is_gallery(target) and _is_bundle(target) and stored_record(target) == record:
            with tempfile.TemporaryDirectory() as scratch:
                if read_card(target) == copy_model(source, model, Path(scratch)):
                    load_model(target, CPU)
                    return
        raise InputError(
            f"{target} exists, and does not hold this model as it would be exported now. Give a "
            "new folder."
        )
    with whole_or_absent(source, target) as partial:
        card = write_bundle(source, model, partial, record)
        if text := stored_model_card(source, model.card):
            (partial / MODEL_CARD).write_text(text, "utf-8")
        if not _is_bundle(source):
            if (source / "MLmodel").exists() or any(source.glob("code/_fewsweep_*")):
                log.warning(
                    "The model's code or MLmodel file is damaged, so both are written anew."
                )
        elif card == model.card:  # otherwise its code may be too old to read the copy's card
            _copy_loader(source, partial)


def _copy_loader(source: Path, target: Path) -> None:
    """Replace the target's code and MLflow's files with the source's, and copy no other file."""
    shutil.rmtree(target / "code")
    _write_code(_carried_code(source / "code" / _loader_package(source)), target / "code")
    for name in _MLFLOW_FILES:
        if (source / name).is_file():
            shutil.copyfile(source / name, target / name)


def write_refit(source: Path, model: Model, target: Path, original: Path) -> None:
    """Export a refit. Its card quotes the original's promotion, if there was one."""
    record = _portable_record(original)
    with whole_or_absent(source, target) as partial:
        card = write_bundle(source, model, partial)
        (partial / MODEL_CARD).write_text(model_card(card, record), "utf-8")


@contextmanager
def whole_or_absent(source: Path, target: Path) -> Iterator[Path]:
    if target.is_relative_to(source.resolve()):
        raise InputError(f"{target} is inside the model's own folder. Give a folder outside it.")
    with new_folder(target) as partial:
        yield partial


def _portable_record(folder: Path) -> PromotionRecord | None:
    record = stored_record(folder)
    return record.portable() if record else None


def stored_record(folder: Path) -> PromotionRecord | None:
    path = folder / RECORD
    return parse_versioned(PromotionRecord, path.read_bytes(), path) if path.is_file() else None


def _is_bundle(folder: Path) -> bool:
    """Whether MLflow can load it: it names a copy of our code, which is as it was written."""
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError, AttributeError):
        name = _loader_package(folder)
        has_model = (folder / CARD).exists() or (folder / MANIFEST).exists()
        return has_model and name == _code_name(_carried_code(folder / "code" / name))
    return False


def _loader_package(folder: Path) -> str:
    flavour = yaml.safe_load((folder / "MLmodel").read_bytes())["flavors"]["python_function"]
    return flavour["loader_module"].partition(".")[0]


def _needed_code(card: Card) -> Code:
    """Read the loader, the model's method, and the files of ours that they import in turn.

    A user's method may import any part of `models`, so it gets all of that.
    """
    waiting, code = [_LOADER], {}
    if card.code:
        waiting += [path.relative_to(_PACKAGE) for path in _PACKAGE.glob("models/**/*.py")]
    else:
        modules = (kind.__module__ for kind in find_method(card.method).__mro__)
        waiting += [path for module in modules for path in _module_files(module)]
    while waiting:
        if (path := waiting.pop()) not in code:
            code[path] = (_PACKAGE / path).read_bytes()
            waiting += _imported_files(path, code[path], card)
    for path in _PACKAGE.glob("models/kernels/*"):
        if path.suffix in _KERNEL_SUFFIXES:
            code[path.relative_to(_PACKAGE)] = path.read_bytes()
    return code


def _imported_files(path: Path, text: bytes, card: Card) -> Iterator[Path]:
    """Yield the files of ours that a file imports, except late imports that the model skips."""
    tree, package = ast.parse(text), ".".join(["fewsweep", *path.parent.parts])
    unused = _FOR_TRAINING if card.pretrained else (*_FOR_TRAINING, _FOR_PRETRAINED)
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{module}.{alias.name}" for alias in node.names):
                if node in tree.body or not name.startswith(unused):
                    yield from _module_files(name)


def _module_files(name: str) -> Iterator[Path]:
    """Yield the files of ours that importing a dotted name runs, with its packages' own."""
    top, *parts = name.split(".")
    for end in range(len(parts) if top == "fewsweep" else 0):
        stem = Path(*parts[: end + 1])
        files = (stem / "__init__.py", stem.with_suffix(".py"))
        yield from (path for path in files if (_PACKAGE / path).is_file())


def _carried_code(package: Path) -> Code:
    """Read an export's code. Its empty `__init__.py` files are no part of its name."""
    paths = (path for path in package.rglob("*") if path.suffix in (".py", *_KERNEL_SUFFIXES))
    return {path.relative_to(package): text for path in paths if (text := path.read_bytes())}


def _code_name(code: Code) -> str:
    """Name a package for its text, so that it clashes with no other package or version."""
    listed = repr([(path.as_posix(), text) for path, text in sorted(code.items()) if text])
    return f"_fewsweep_{hashlib.sha256(listed.encode()).hexdigest()[:16]}"


def _write_code(code: Code, folder: Path) -> Path:
    package = folder / _code_name(code)
    empty = {parent / "__init__.py": b"" for path in code for parent in path.parents}
    for path, text in (empty | code).items():
        (package / path).parent.mkdir(parents=True, exist_ok=True)
        (package / path).write_bytes(text)
    return package


def _requirements(model: Model) -> list[str]:
    names = _LIBRARIES.split()
    if pretrained := model.network.pretrained:
        names.append(pretrained.shared_backbone.library_name)
    if model.card.settings.get("encoder") == "alexnet" or model.card.code or pretrained:
        names.append("torchvision")
    # Without the build, such as +cpu, which only PyTorch's own index has.
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names)]


def _copy_gallery(reader: GalleryReader, target: Path, pictures: bool) -> None:
    """Copy a gallery's model and features, with no path of this machine and no other file.

    The examples' thumbnails are copied only if `pictures` is true.
    """
    folder = reader.folder
    can_change = os.access(folder, os.W_OK) and not (folder / "MLmodel").exists()
    with FileLock(folder / LOCK) if can_change else nullcontext():
        manifest, classes = read_manifest(folder), {}
        for label in manifest.classes:
            rows = _anonymous(label, read_rows(folder, label, manifest.classes))
            if not pictures:
                rows = [row._replace(thumbnail=b"") for row in rows]
            elif not all(row.thumbnail for row in rows):
                raise InputError(
                    f"{folder} was exported without pictures. Export the gallery that it came "
                    "from, or leave out --pictures."
                )
            classes[label] = write_class(target, rows)
        model = store_model(folder / MODEL / manifest.model, reader.model(manifest), target)
    changes = {"written_by": VERSION, "model": model, "classes": classes, "field": {}}
    copied = GalleryManifest.model_validate(manifest.model_dump(exclude={"version"}) | changes)
    write_whole({target / MANIFEST: copied.model_dump_json(indent=1).encode()})


def _anonymous(label: str, rows: list[Row]) -> list[Row]:
    """Name each example CLASS/FILE, and hide where and when it was taken.

    Files of the same name also get the start of their SHA-256.
    """
    names, found = [f"{label}/{row.name.rpartition('/')[2]}" for row in rows], []
    counts = Counter(names)
    for name, row in zip(names, rows, strict=True):
        group = row.group and str(min(each.sha256 for each in rows if each.group == row.group))
        origin = Origin((group or row.sha256) if any(row.origin) else None)
        unique = name if counts[name] == 1 else f"{name} ({row.sha256[:12]})"
        found.append(row._replace(name=unique, origin=origin, group=group))
    return found
