"""The `fewsweep` command. It is built from the public functions' signatures and docstrings."""

import ast
import inspect
import logging
import re
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer

from ...models import VERSION
from ...models.errors import PATH_ERRORS, FewsweepError, InputError
from ..commands import COMMANDS, options
from ..environment import dedicated_process
from ..search.signals import Interrupted, exit_if_stuck, raise_on_signals
from .output import PRINTERS, Command, NoteHandler, show

_SWITCHES = {
    "json": "Print one JSON document, and nothing else.",
    "csv": "Print CSV, with every class's probability.",
}


def declaration(name: str) -> Command:
    """Give a command's function without its body.

    It is read from the source, since importing it would load PyTorch and make `--help` slow.
    """
    source = Path(options.__file__).with_name(f"{COMMANDS[name]}.py").read_text("utf-8")
    (found,) = (
        n for n in ast.parse(source).body if isinstance(n, ast.FunctionDef) and n.name == name
    )
    found.body, found.decorator_list, found.returns = found.body[:1], [], None
    names = {**vars(options), "opt": options}
    exec(compile(ast.Module([found], []), name, "exec"), names)
    return names[name]


def _parameter(given: inspect.Parameter) -> inspect.Parameter:
    """Turn a function's parameter into the argument or option that Typer makes of it."""
    option, inner = options.option_of(given.annotation), get_args(given.annotation)[0]
    kinds = (
        {get_origin(k) or k for k in get_args(inner)}
        if get_origin(inner) in (Union, UnionType)
        else {inner}
    )
    is_many = given.kind is given.VAR_POSITIONAL or bool(kinds & {Sequence, Mapping})
    kind: Any = (
        list[str]
        if is_many
        else str
        if str in kinds
        else next(iter(kinds & {bool, int, float}), str)
    )
    shared: dict[str, Any] = {"help": option.help, "min": option.min, "max": option.max}
    default = given.default
    if given.kind is given.KEYWORD_ONLY:
        flag = options.flag(given.name)
        flag += f"/--no-{flag[2:]}" if kinds == {bool, NoneType} else ""
        info = typer.Option(flag, metavar=option.metavar, **shared)
    else:
        info = typer.Argument(metavar=option.metavar or given.name.upper(), **shared)
        default = None if (option.metavar or "").startswith("[") else default
    return given.replace(kind=given.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info])


def _command(name: str) -> Command:
    function = declaration(name)
    taken = [
        p
        for p in options.declared(function).parameters.values()
        if not options.option_of(p.annotation).is_python_only
    ]
    switches = {"ui": [], "predict": ["csv", "json"]}.get(name, ["json"])

    def call(**values: Any) -> None:
        arguments: list[Any] = []
        for each in (each for each in taken if each.kind is not each.KEYWORD_ONLY):
            value = values.pop(each.name)
            arguments += (value or []) if each.kind is each.VAR_POSITIONAL else [value]
        if "settings" in values:
            values["settings"] = _settings(values["settings"] or [])
        real = getattr(import_module(f"..commands.{COMMANDS[name]}", __package__), name)
        PRINTERS.get(name, show)(real, *arguments, **values)

    parameters = list(map(_parameter, taken))
    for switch in switches:
        annotation = Annotated[bool, typer.Option(f"--{switch}", help=_SWITCHES[switch])]
        parameters.append(
            parameters[0].replace(name=f"as_{switch}", default=False, annotation=annotation)
        )
    vars(call)["__signature__"] = inspect.Signature(parameters)
    call.__doc__ = inspect.cleandoc(function.__doc__ or "").partition("\n\nIn Python")[0]
    return call


def _settings(pairs: Sequence[str]) -> dict[str, str]:
    if bare := [pair for pair in pairs if "=" not in pair]:
        raise InputError(f"--set {bare[0]} has no value. Write it as KEY=VALUE, such as k=3.")
    return dict(pair.split("=", 1) for pair in pairs)


def _version(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"fewsweep {VERSION}")
        raise typer.Exit


def _build_app() -> typer.Typer:
    # Without rich, whose import would take a third of the time of --help.
    plain: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
    app = typer.Typer(
        help="Hyperparameter search for few-shot fine-grained image classification.",
        callback=_version,
        invoke_without_command=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        **plain,
    )
    gallery = typer.Typer(help="Keep a model with its classes' examples.", **plain)
    app.add_typer(gallery, name="gallery")
    for name in COMMANDS:
        group = gallery if name.startswith("gallery_") else app
        command = _command(name)
        summary = re.split(r"(?<=\.)\s", str(command.__doc__))[0]
        group.command(name.removeprefix("gallery_"), short_help=summary)(command)
    return app


app = _build_app()


def main() -> None:
    try:
        run()
    except SystemExit as leaving:
        exit_if_stuck(int(leaving.code or 0))
        raise


def run() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    log = logging.getLogger("fewsweep")
    log.handlers, log.propagate = [NoteHandler()], False
    raise_on_signals()
    try:
        with dedicated_process():
            app(prog_name="fewsweep")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal_number)
    except (FewsweepError, OSError) as error:
        print(*getattr(error, "__notes__", ()), f"Error: {error}", sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, (InputError, *PATH_ERRORS)) else 1)
