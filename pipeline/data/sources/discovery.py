"""Where a data set's label files may be, and the folders that only wrap it."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from .containers import containers
from .folders import has_images, is_picture, subfolders, visible
from .tables import SHEETS, SUFFIXES

_DEEPEST = 4
_MOST_IN_A_FOLDER = 100  # More text files than that are one for each image, as YOLO's are.


def label_files(folder: Path, depth: int = _DEEPEST) -> Iterator[Path]:
    """Anywhere but inside class folders."""
    entries, inner = visible(folder), subfolders(folder)
    stems = {path.stem for path in entries if is_picture(path)}
    files = [p for p in entries if p.suffix.lower() in SUFFIXES and p.is_file()]
    texts = [path for path in files if path.suffix.lower() not in (".parquet", *SHEETS)]
    beside = texts if len(texts) > _MOST_IN_A_FOLDER else [p for p in texts if p.stem in stems]
    yield from sorted(set(files) - set(beside))
    with_images = list(filter(has_images, inner))
    named = containers(each.name for each in with_images)
    holders = {each for each in with_images if each.name not in named}
    for each in inner if depth else ():
        is_class = each in holders and len(holders) > 1
        if not is_class and not folder.resolve().is_relative_to(each.resolve()):
            yield from label_files(each, depth - 1)


def wrappers(root: Path) -> list[Path]:
    """`root`, and each lone folder inside it: an archive unpacks into one, which is no class."""
    holders = list(islice(filter(has_images, subfolders(root)), 2))
    if len(holders) != 1 or root.resolve().is_relative_to(holders[0].resolve()):
        return [root]
    has_sheet = any(path.suffix.lower() in SHEETS for path in visible(holders[0]))
    if not has_sheet and not any(map(has_images, subfolders(holders[0]))):
        return [root]
    return [root, *wrappers(holders[0])]
