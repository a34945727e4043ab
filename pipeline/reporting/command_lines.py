"""Commands that are printed for the user to copy."""

import shlex
import shutil
import sys
from pathlib import Path

from ..workspace import DEFAULT_WORKSPACE, Workspace


def command_line(workspace: Workspace, storage: str | None, *words: str) -> str:
    """Write a command that uses the given workspace and storage."""
    places = [*_workspace_option(workspace), *(["--storage", storage] if storage else [])]
    return shlex.join(["fewsweep", *words, *map(str, places)])


def after_the_demo(workspace: Workspace, pack: str) -> list[str]:
    """Suggest commands to try on the demo's sweep."""
    champion, folder = "models:/demo@champion", workspace.demo
    commands: list[list[str | Path]] = [
        ["ui"],
        ["report", "demo", "--out", folder / "report"],
        ["predict", champion, "--support", folder / "support", folder / "queries"],
        ["evaluate", champion, "--pack", Path(pack), "--shot", "5"],
        ["run", "YOUR_IMAGES"],
    ]
    # After `make demo` the environment is not activated, so the program needs its path.
    on_path = shutil.which("fewsweep") == sys.argv[0]
    program = "fewsweep" if on_path else Path(sys.argv[0]).absolute()
    work_dir = _workspace_option(workspace)
    lines = (shlex.join(map(_short, [program, *command, *work_dir])) for command in commands)
    return ["", "Try next:", *(f"  {line}" for line in lines)]


def _workspace_option(workspace: Workspace) -> list[str | Path]:
    return [] if workspace.root == DEFAULT_WORKSPACE.resolve() else ["--workspace", workspace.root]


def _short(word: str | Path) -> str:
    if isinstance(word, Path) and word.is_relative_to(Path.cwd()):
        return str(word.relative_to(Path.cwd()))
    return str(word)
