"""Finding the labelled images under a folder."""

from pathlib import Path

from .base import Source
from .cub import read_cub
from .folders import read_class_folders


def read_source(root: Path) -> Source:
    """The first layout that `root` fits."""
    return read_cub(root) or read_class_folders(root)
