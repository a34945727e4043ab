"""Loading a method from a user's Python file."""

import builtins
import hashlib
import linecache
import re
import sys
import tokenize
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import InputError, listing
from .method_code import MethodCode
from .methods.base import Method
from .settings import Value

_ROOT = __name__.partition(".")[0]  # a private name, in a model that was handed over
_REFERENCE = re.compile(r"(?P<path>.+\.py)(?::(?P<class_name>\w+))?", re.IGNORECASE)
_NAME = re.compile(r"\w[\w.+-]{0,39}")
# PyTorch's ways of saying that a tensor is on the wrong device.
_MIXED_DEVICES = re.compile(r"same device|torch\.cuda\.\w+Tensor|cuda\S* device type")
_loaded_files: list[str] = []  # of users' methods, in this process


def names_a_file(reference: str) -> bool:
    return bool(_REFERENCE.fullmatch(reference))


def read_method(reference: str, folder: Path) -> type[Method]:
    """Load the method in FILE.py or FILE.py:CLASS. A relative path starts at `folder`."""
    parts = _REFERENCE.fullmatch(reference)
    assert parts
    path = folder / Path(parts["path"]).expanduser()
    if not path.is_file():
        raise InputError(f"The method's file {path} does not exist.")
    try:
        with tokenize.open(path) as file:
            text = file.read()
    except (SyntaxError, UnicodeDecodeError):
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    found = _method_classes(path.name, text)
    if not found:
        raise InputError(
            f"{path} defines no method. It needs a subclass of fewsweep.models.custom.Method that "
            "has a build_head."
        )
    class_name = parts["class_name"] or (next(iter(found)) if len(found) == 1 else None)
    if class_name not in found:
        raise InputError(
            f"{path} defines {listing(found)}. Name one, as in {parts['path']}:{next(iter(found))}."
        )
    return load_method(MethodCode(file=path.name, class_name=class_name, text=text))


def load_method(code: MethodCode) -> type[Method]:
    """Run a user's code, and return the method that it defines."""
    kind = _method_classes(code.file, code.text)[code.class_name]
    kind.name = str(vars(kind).get("name", code.class_name)).lower()
    kind.method_code = code
    if code.file not in _loaded_files:
        _loaded_files.append(code.file)
    where = f"{code.class_name} in {code.file}"
    if not _NAME.fullmatch(kind.name):
        raise InputError(f"The name of {where} must be up to 40 letters, digits and underscores.")
    builders = [base for base in kind.__mro__ if "build_encoder" in vars(base)]
    if (own := [b for b in builders if b.__module__ == kind.__module__]) and own[0] != builders[0]:
        raise InputError(
            f"{where} would not use the encoder of {own[0].__name__}. Make that its first base."
        )
    for key, field in kind.model_fields.items():
        if key != key.lower() or not isinstance(field.default, Value):
            raise InputError(
                f"The setting {key!r} of {where} needs a lower-case name, and a default that is a "
                "number, a string or a bool."
            )
    return kind


@cache
def _method_classes(file: str, text: str) -> dict[str, type[Method]]:
    # Named for its text, so that two versions of a file can be loaded side by side.
    digest = hashlib.sha256(f"{file}/{text}".encode()).hexdigest()[:12]
    module = sys.modules[f"{_ROOT}_method_{digest}"] = ModuleType(f"{_ROOT}_method_{digest}")
    if _ROOT != "fewsweep":
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_from_bundle}
    label = f"{file} ({digest})"
    # So that a traceback shows its lines on a worker that has no such file.
    linecache.cache[label] = (len(text), None, text.splitlines(keepends=True), label)
    try:
        exec(compile(text, label, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"{file} cannot be loaded: {describe_failure(error, file)}") from None
    return {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type)
        and issubclass(value, Method)
        and value.__module__ == module.__name__
        and value.build_head is not Method.build_head
    }


def _import_from_bundle(name: str, *arguments: Any, **options: Any) -> ModuleType:
    """Import a module for a user's file in an exported model, where `fewsweep` is its own copy."""
    return __import__(re.sub(r"^fewsweep\b", _ROOT, name), *arguments, **options)


def describe_failure(error: BaseException, file: str) -> str:
    """Describe an error, with the last line of the user's file that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename.startswith(f"{file} (")]
    message = str(error)
    if isinstance(error, SyntaxError):
        lines, message = [error.lineno], error.msg
    elif isinstance(error, ImportError):
        message += ". The file can import installed packages, but not the files beside it"
    elif _MIXED_DEVICES.search(message):
        message = (
            f"{message.rstrip('.!')}. On a GPU, make each new tensor on the features' device, as "
            "in torch.arange(way, device=queries.device), and register constants as buffers"
        )
    place = f" on line {lines[-1]}" if lines else ""
    return f"{type(error).__name__}{place}: {message.rstrip('.')}."


def own_device_fault(error: BaseException) -> str | None:
    """Explain mixed devices, if a user's method is loaded. It may have met no GPU before."""
    if not _loaded_files or not _MIXED_DEVICES.search(str(error)):
        return None
    trace = "".join(traceback.format_tb(error.__traceback__))
    file = next((name for name in _loaded_files if f'"{name} (' in trace), _loaded_files[-1])
    return f"{file} fails with {describe_failure(error, file)}"
