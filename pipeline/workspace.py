"""Where state lives."""

import os
import re
from pathlib import Path
from typing import Self
from urllib.parse import quote

from ..models.errors import InputError

DEFAULT_WORKSPACE = Path("fewsweep-workspace")
WORKSPACE_VARIABLE = "FEWSWEEP_WORKSPACE"
DEFAULT_TRIALS = 20
DEFAULT_KEEP = 5  # how many of a sweep's best trials keep their checkpoints
MAX_SEEDS = 100  # of `promote --seeds`, and of a comparison
SWEEPS, STUDY, TRIALS = "sweeps", "study.db", "trials"
COMPARISONS, COMPARISON = "comparisons", "comparison.json"
_READINGS = "test-scores"

_NAME = re.compile(r"\w[\w.-]{0,79}")


def check_name(name: str) -> str:
    """Refuse a name that is not plain, since it goes into paths, URIs and queries."""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"The name {name!r} must be up to 80 letters, digits, dots, dashes and underscores, "
            f"starting with a letter or a digit. Try {plain_name(name)!r}."
        )
    return name


def plain_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-")[:80] or "images"


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def trial_path(number: int) -> str:
    """Give the path of a trial's model folder, inside its sweep's."""
    return f"{TRIALS}/{number:04d}"


def local_path(path: Path) -> Path:
    """Refuse a URI, and make a path absolute, because trials run in other folders."""
    if re.match(r"\w{2,}:/", str(path)):
        raise InputError(
            f"{str(path).replace(':/', '://', 1)} must be a folder on this machine. Only --pack "
            "and --storage take an S3 URI, and `sweep` copies a local pack to its --storage."
        )
    return path.expanduser().resolve()


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = local_path(root)
        self.cache = self.root / "cache"
        self.packs = self.root / "packs"
        self.demo = self.root / "demo"
        self.artifacts = self.root / "artifacts"
        self.mlflow_db = self.root / "mlflow.db"

    @classmethod
    def at(cls, root: str | os.PathLike[str] | None) -> Self:
        """Open the workspace at `root`, or else the environment's, or else the default."""
        return cls(Path(root or os.environ.get(WORKSPACE_VARIABLE) or DEFAULT_WORKSPACE))

    def study(self, name: str) -> Path:
        return self.root / SWEEPS / check_name(name) / STUDY

    def pack(self, name: str, digest: str) -> Path:
        """Name a pack for its contents, so that changed images never replace an earlier one."""
        return self.packs / f"{name}-{digest[:8]}"

    def comparison(self, name: str) -> Path:
        return self.root / COMPARISONS / check_name(name) / COMPARISON

    def note_test_score(self, digest: str, command: str) -> None:
        """Note that a command has scored a model on the test classes of a pack."""
        (self.root / _READINGS).mkdir(parents=True, exist_ok=True)
        with (self.root / _READINGS / f"{digest}.txt").open("a", encoding="utf-8") as file:
            file.write(f"{command}\n")

    def test_scores(self, digest: str) -> list[str]:
        """List the command behind each score that was noted for a pack's test classes."""
        path = self.root / _READINGS / f"{digest}.txt"
        return path.read_text(encoding="utf-8").splitlines() if path.exists() else []

    def sweep_names(self) -> list[str]:
        return sorted(study.parent.name for study in self.root.glob(f"{SWEEPS}/*/{STUDY}"))
