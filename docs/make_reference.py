"""Write reference.md from the code: `python docs/make_reference.py`.

The meaning of a field or a setting is the comment at the end of its line, or just above it.
"""

import ast
import inspect
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from pydantic.fields import FieldInfo

import fewsweep
from fewsweep.models import custom
from fewsweep.models.encoders import ENCODERS
from fewsweep.models.images import MAX_PIXELS, MAX_SIZE, MIN_SIZE
from fewsweep.models.network import MAX_HEAD_PARAMETERS
from fewsweep.models.registry import METHODS, ROWS
from fewsweep.pipeline.cli.app import declaration
from fewsweep.pipeline.commands import COMMANDS, options
from fewsweep.pipeline.comparison.file import MAX_CELLS, MAX_TRIALS
from fewsweep.pipeline.data.archives import ANY_EXPANSION_BYTES, MAX_ENTRIES, MAX_EXPANSION
from fewsweep.pipeline.data.csv_tables import MAX_BYTES as MAX_LABEL_BYTES
from fewsweep.pipeline.training.config import DEFAULT_METHOD, SHARED_KEYS
from fewsweep.pipeline.training.protocols import PROTOCOLS
from fewsweep.pipeline.training.settings import MAX_SCORED_EPISODES, MAX_SCORED_IMAGES
from fewsweep.pipeline.workspace import MAX_SEEDS
from fewsweep.search_spaces.reader import MAX_GRID, presets, read_space
from fewsweep.search_spaces.spellings import MAX_BYTES, MAX_STEPS

PAGE = Path(__file__).with_name("reference.md")
Row = Sequence[str]

INTRODUCTION = """# Reference

`python docs/make_reference.py` writes this page from the code. It has the [commands](#commands),
[Python classes](#python-classes), [shared settings](#shared-settings), [methods](#methods),
[encoders](#encoders), [protocols](#protocols), [presets](#presets) and [limits](#limits).

## Commands

Every command but `ui` takes `--json`, which prints the fields below, and `predict` also takes
`--csv`. Accuracies are fractions. A name is up to 80 letters, digits, dots, dashes and underscores.

In Python, an option is a keyword, such as `skip_bad`, and one that can be repeated takes a list."""

# Fields that mean the same in every result.
COMMON_FIELDS = {
    "interval": "The accuracy's 95% limits, for other classes and photographs of the same kind.",
    "ci95": "Half the width of the accuracy's 95% interval over episodes, which papers print.",
    "grouped": "Whether each class's examples and queries were from different groups.",
    "way": "Classes in each scored episode.",
    "shot": "Examples of each class.",
    "queries": "Queries of each class.",
    "episodes": "How many episodes were scored.",
    "transductive": "Whether a query's score depended on the other queries.",
    "val_accuracy": "Accuracy on the validation classes.",
    "digest": "The pack's digest.",
    "known": "Whether `familiarity` is at least 1 − `keep_known`.",
    "pretrained": "The encoder's name, if it is pretrained.",
}
# These classes have other members, which are not public.
LOADED = {
    fewsweep.FewShotModel: "with_support embed",
    fewsweep.Classifier: "predict predict_many embed classes",
    fewsweep.Gallery: "build open add remove check export counts",
}
CUSTOM = {
    custom.Method: "build_head build_encoder",
    custom.Head: "compare loss loss_on_batch prepare_support prepare_queries curves",
    custom.Support: "features counts way by_class means",
    custom.TrainingBatch: "images features classes progress encode",
    custom.FeatureShape: "channels height width positions",
}
LIMITS = {
    "`--size`": f"From {MIN_SIZE} to {MAX_SIZE}",
    "An image": f"{MAX_PIXELS:,} pixels",
    "An archive": f"{MAX_ENTRIES:,} entries, which expand to {MAX_EXPANSION} times its size, or to "
    f"{ANY_EXPANSION_BYTES:,} bytes if that is more",
    "A label, split or fixes file, except Parquet": f"{MAX_LABEL_BYTES:,} bytes",
    "A space's or a comparison's file": f"{MAX_BYTES:,} bytes",
    "A grid": f"{MAX_GRID:,} points",
    "A range with a step": f"{MAX_STEPS:,} values",
    "A built-in method's head": f"{MAX_HEAD_PARAMETERS:,} parameters",
    "A score": f"{MAX_SCORED_EPISODES:,} episodes, with {MAX_SCORED_IMAGES:,} images in all",
    "A comparison": f"{MAX_CELLS:,} cells, {MAX_TRIALS:,} trials and {MAX_SEEDS} seeds",
}
TYPES = {int: "integer", float: "number", str: "text", bool: "boolean", NoneType: "null"}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def table(header: Row, rows: Iterable[Row]) -> str:
    lines = (
        [cell.replace("|", r"\|") for cell in row] for row in (header, ["---"] * len(header), *rows)
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def code(*values: object) -> str:
    return ", ".join(f"`{str(v).lower() if isinstance(v, bool) else v}`" for v in values)


def pairs(settings: dict[str, Any]) -> str:
    return code(*(f"{key}={code(value).strip('`')}" for key, value in settings.items()))


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].removesuffix('.')}."


def summary(thing: object) -> str:
    """Give a docstring on one line, without its list of arguments."""
    return " ".join((inspect.getdoc(thing) or "").partition("Args:")[0].split())


def meaning(kind: type, name: str) -> str:
    """Find the comment on a field, in its class or a base, and make a sentence of it."""
    for base in (each for each in kind.__mro__ if name in vars(each).get("__annotations__", ())):
        lines = textwrap.dedent(inspect.getsource(base)).splitlines()
        nodes = (n for n in ast.walk(ast.parse("\n".join(lines))) if isinstance(n, ast.AnnAssign))
        line = next(node.lineno for node in nodes if ast.unparse(node.target) == name) - 1
        above = takewhile(lambda text: text.lstrip().startswith("#"), reversed(lines[:line]))
        text = lines[line].partition("  # ")[2] or " ".join([t.lstrip(" #") for t in above][::-1])
        if text:
            return sentence(text)
    return ""


def is_record(kind: Any) -> bool:
    return is_dataclass(kind) or (get_origin(kind) is None and issubclass(kind, BaseModel))


def type_name(kind: Any) -> str:
    """Describe a type as it appears in JSON."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return type_name(parts[0])
    if origin is Literal:
        return code(*parts)
    if origin in (Union, UnionType):
        return " or ".join(map(type_name, parts))
    if origin is dict:
        return "map"
    return f"list of {type_name(parts[0])}" if origin else TYPES.get(kind, "object")


def field_rows(kind: Any, owners: dict[type, str], path: str = "") -> Iterator[Row]:
    """Give a row for each field, and for those inside it unless a command lists them already."""
    names = [each.name for each in fields(kind)] if is_dataclass(kind) else kind.model_fields
    for name in (name for name in names if not name.startswith("_")):
        hint = get_type_hints(kind)[name]
        inner = next(
            (t for t in (hint, *get_args(hint)) if isinstance(t, type) and is_record(t)), None
        )
        text = meaning(kind, name) or COMMON_FIELDS.get(name, "")
        if inner in owners:
            text += f" It has the fields of {code(owners[inner])}."
        yield code(path + name), type_name(hint), text.strip()
        if inner and inner not in owners:
            brackets = "[]" if type_name(hint).startswith("list") else ""
            yield from field_rows(inner, owners, f"{path}{name}{brackets}.")


def option_row(given: inspect.Parameter) -> Row:
    option = options.option_of(given.annotation)
    kind = get_args(given.annotation)[0]
    if option.is_python_only:
        name = f"{code(given.name)}, in Python"
    elif given.kind is not given.KEYWORD_ONLY:
        many = "..." if given.kind is given.VAR_POSITIONAL else ""
        name = code((option.metavar or given.name.upper()).removesuffix("...") + many)
    elif kind == bool | None:
        name = code(options.flag(given.name), f"--no-{given.name}")
    else:
        value = "" if kind is bool else f" {option.metavar or given.name.upper()}"
        name = code(options.flag(given.name) + value)
    default = "" if given.default is None or given.default is False else code(given.default)
    if given.default is given.empty:
        default = "" if name.startswith("`[") else "required"
    return name, default, f"{option.help} (Python: {option.in_python})".removesuffix(" (Python: )")


def call(function: Any) -> str:
    """Give a function's parameters, without their types."""
    given = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(plain))


def commands() -> Iterator[str]:
    real = {
        name: getattr(import_module(f"fewsweep.pipeline.commands.{module}"), name)
        for name, module in COMMANDS.items()
    }
    results = {name.replace("_", " "): f.__annotations__["return"] for name, f in real.items()}
    owners = {kind: name for name, kind in reversed(results.items()) if name != "demo"}
    for (title, result), name in zip(results.items(), real, strict=True):
        function = declaration(name)
        yield f"### {title}"
        yield summary(function)
        if hasattr(fewsweep, name):
            yield f"`fewsweep.{name}{call(function)}`"
        parameters = options.declared(function).parameters.values()
        yield table(("Argument", "Default", "Meaning"), map(option_row, parameters))
        kinds = get_args(result) or (result,)
        if others := [code(owners[kind]) for kind in kinds if owners.get(kind, title) != title]:
            rest = ", or else these" if len(others) < len(kinds) else ""
            yield f"Its result has the fields of {' or '.join(others)}{rest}."
        for kind in (kind for kind in kinds if owners.get(kind, title) == title):
            yield table(("Field", "Type", "Meaning"), field_rows(kind, owners))


def classes(members: dict[type, str]) -> Iterator[str]:
    for kind, names in members.items():
        rows = []
        for name in names.split():
            member = getattr(kind, name)
            is_field = name in vars(kind).get("__annotations__", ())
            text = meaning(kind, name) if is_field else summary(member)
            rows.append((code(name + call(member) if callable(member) else name), text))
        yield from (f"### {kind.__name__}", summary(kind), table(("Member", "Meaning"), rows))


def values(field: FieldInfo) -> str:
    bounds = [
        f"{sign} {getattr(limit, name)}"
        for limit in field.metadata
        for name, sign in BOUNDS.items()
        if hasattr(limit, name)
    ]
    return f"{type_name(field.annotation)} {', '.join(bounds)}".strip()


def default(field: FieldInfo) -> str:
    return "" if field.is_required() or field.default_factory else code(field.default)


def shared_settings() -> Iterator[str]:
    yield "## Shared settings"
    yield (
        "The same keys serve `--set`, spaces and MLflow. `method` names a [method](#methods), a "
        "[row](#the-papers-rows) or [a file of your own](own-method.md), and is "
        f"{code(DEFAULT_METHOD)} by default. `encoder` names an [encoder](#encoders)."
    )
    for group in dict.fromkeys(SHARED_KEYS.values()):
        rows = [
            (code(k), default(f), values(f), meaning(group, k))
            for k, f in group.model_fields.items()
        ]
        yield f"### {group.__name__}"
        yield (inspect.getdoc(group) or "").partition("\n\n")[0]
        yield table(("Setting", "Default", "Values", "Meaning"), rows)


def methods() -> Iterator[str]:
    yield "## Methods"
    yield table(
        ("Method", "Encoder", "How it scores a class"),
        ((code(n), default(m.model_fields["encoder"]), summary(m)) for n, m in METHODS.items()),
    )
    shared: dict[Row, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, method in METHODS.items():
        for key, field in method.model_fields.items():
            if key != "encoder":
                shared[code(key), values(field), meaning(method, key)][default(field)].append(name)
    rows = (
        (key, "; ".join(f"{value} in {', '.join(names)}" for value, names in by.items()), *rest)
        for (key, *rest), by in shared.items()
    )
    yield from (
        "### The methods' settings",
        table(("Setting", "Default", "Values", "Meaning"), rows),
    )
    yield "### The papers' rows"
    yield (
        "A row is a method with other defaults, and its name works wherever a method's does. "
        "Letter case, dashes, slashes and underscores do not matter."
    )
    yield table(
        ("Name", "In its paper", "Method", "Settings"),
        ((code(n), row.label, code(row.method), pairs(row.settings)) for n, row in ROWS.items()),
    )
    yield "## Encoders"
    yield "These start untrained. `encoder` also takes a [pretrained one](pretrained.md)."
    yield table(
        ("Encoder", "Description"),
        ((code(n), sentence(summary(e).removeprefix("Build "))) for n, e in ENCODERS.items()),
    )


def protocols() -> Iterator[Row]:
    for name, protocol in PROTOCOLS.items():
        one, five = protocol(1).testing, protocol(5).testing
        training = {k: v for k, v in protocol(1).training.defaults(None).items() if k != "queries"}
        tested = f"{one.repeats} × {one.episodes:,}"
        yield code(name), pairs(training), tested, f"{one.queries}, {five.queries}"


def preset_rows() -> Iterator[Row]:
    for name, path in presets().items():
        comment = takewhile(lambda line: line.startswith("#"), path.read_text("utf-8").splitlines())
        space = read_space(name)
        keys = dict.fromkeys(key for method in space.methods for key in space.searched(method))
        searched = f"A grid of {space.grid_size()}" if space.sampler == "grid" else code(*keys)
        link = f"[{code(name)}](../search_spaces/{path.name})"
        yield link, " ".join(line.lstrip("# ") for line in comment), searched


def reference() -> str:
    """Give the page's text."""
    parts = [
        INTRODUCTION,
        *commands(),
        "## Python classes",
        f"`fewsweep.load_model{call(fewsweep.load_model)}`: {summary(fewsweep.load_model)}",
        *classes(LOADED),
        "A `Gallery` also has a `Classifier`'s members, its folder as `gallery`, and as `encoded` "
        "the number of images that its latest change encoded.",
        "### Prediction",
        table(("Field", "Type", "Meaning"), field_rows(fewsweep.Prediction, {})),
        "## Classes for your own method",
        "These are in `fewsweep.models.custom`. [Your own method](own-method.md) has an example.",
        f"`built_in(name)`: {summary(custom.built_in)}",
        *classes(CUSTOM),
        *shared_settings(),
        *methods(),
        "## Protocols",
        "`--set protocol=NAME` changes the defaults of training, and `evaluate --protocol NAME` "
        "those of testing. With another number of `episodes`, the schedule keeps its proportions.",
        table(("Protocol", "Training", "Test episodes", "Queries at 1 and 5 shots"), protocols()),
        "## Presets",
        table(("Preset", "Purpose", "Searches"), preset_rows()),
        "## Limits",
        table(("On", "Limit"), LIMITS.items()),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
