"""Where state lives."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from ..models.errors import InputError

DEFAULT_WORKSPACE = Path("fewsweep-workspace")

_NAME = re.compile(r"\w[\w.-]{0,79}")


def check_name(name: str) -> str:
    """A sweep's or a model's name goes into paths, URIs and queries, so it is kept plain."""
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


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def study(self) -> Path:
        return self.path / "study.db"

    def trial(self, number: int) -> Path:
        """The trial's model folder."""
        return self.path / "trials" / f"{number:04d}"


class Workspace:
    def __init__(self, root: Path) -> None:
        # Absolute, because trials run in other directories.
        self.root = root.expanduser().resolve()
        self.cache = self.root / "cache"
        self.packs = self.root / "packs"
        self.artifacts = self.root / "artifacts"
        self.mlflow_db = self.root / "mlflow.db"

    def sweep(self, name: str) -> SweepFolder:
        return SweepFolder(self.root / "sweeps" / check_name(name))

    def sweep_names(self) -> list[str]:
        return sorted(study.parent.name for study in self.root.glob("sweeps/*/study.db"))
