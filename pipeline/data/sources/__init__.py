"""Finding the labelled images under a folder."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ....models.errors import InputError, listing
from ..names import require_distinct
from .base import Dataset
from .cars import read_cars, with_car_ids
from .containers import is_beside_images
from .cub import read_cub
from .discovery import label_files, wrappers
from .dogs import read_dogs
from .folder_layout import depth_offer, read_at_depth, read_folders
from .folders import has_images, read_class_folders, subfolders
from .found_tables import FoundTables, no_classes
from .index import ImageIndex
from .label_sets import LabelSet, file_split
from .labels import by_label_files
from .options import LabelOptions
from .split_lists import with_listed_split
from .tables import SUFFIXES

log = logging.getLogger(__name__)


def read_source(root: Path, boxes: bool = False, options: LabelOptions | None = None) -> Dataset:
    """Without `boxes`, a layout may leave them unread."""
    options = options or LabelOptions()
    if root.is_file() and root.suffix.lower() in SUFFIXES and not options.files:
        root, options = root.parent, replace(options, files=(root,), images=None)
        if is_beside_images(root.name):  # whose own images would be masks
            root = root.parent
    if not root.exists():
        raise InputError(f"{root} does not exist. Check the path.")
    if not root.is_dir():
        raise InputError(
            f"{root} is not a folder. Give one with a subfolder for each class, or a zip or "
            "tar of it."
        )
    if options.depth is not None and (options.files or options.column):
        raise InputError("--depth takes the classes from folders, so it goes with no label file.")
    source = _by_given_files(root, options) if options.files else _find(root, boxes, options)
    for note in source.notes:
        log.warning("%s", note)
    if not source.ids:  # which would tell its classes apart
        require_distinct(source.classes, root)
    return source


def _by_given_files(root: Path, options: LabelOptions) -> Dataset:
    found = FoundTables(options.files, ImageIndex(root), levels=[])
    for fault in found.faults.values():
        raise fault
    for table in (table for table in found.tables if not table.image_column):
        raise InputError(f"{table.path} names no image that is in {root}.")
    labels = LabelSet(found.tables, found.index)
    if source := by_label_files([labels], None, options):
        return source
    raise InputError(no_classes(labels))


def _find(root: Path, boxes: bool, options: LabelOptions) -> Dataset:
    levels, paths = wrappers(root), list(label_files(root))
    is_open = options.depth is None and options.column is None
    download = _download(levels, boxes) if is_open else None
    top = download.root if download else root
    if download:
        # Its own text files are many and large. Only a split that was put among them is news.
        paths = [p for p in paths if not p.is_relative_to(top) or file_split(p, top)]
    found = FoundTables(paths, ImageIndex(root), levels)
    if options.depth is not None:
        folders: Dataset | None = with_car_ids(read_at_depth(root, options.depth))
    elif download:
        folders = replace(download, root=root)
    else:
        folders = read_folders(root, levels[-1], options)
        folders = folders and with_car_ids(folders)
    usable = folders if folders and len(folders.classes) > 1 else None
    sets = found.label_sets(has_classes=bool(usable))
    if options.depth is not None or download:
        sets = [each for each in sets if download and not each.tables[0].path.is_relative_to(top)]
    is_asked = sets or options.column is not None
    source = by_label_files(sets, usable, options) if is_asked else None
    if source is None and not usable and has_images(root):
        found.raise_first_fault(sets)
    source = source or folders or _refuse(levels, options)
    source = with_listed_split(source, found.tables, found.index)
    return replace(source, notes=[*found.notes(source, sets), *source.notes])


def _download(levels: Sequence[Path], boxes: bool) -> Dataset | None:
    """One of the papers' data sets, as it is published."""
    found = (read_cub(top) or read_dogs(top, boxes) or read_cars(top) for top in levels)
    return next(filter(None, found), None)


def _refuse(levels: Sequence[Path], options: LabelOptions) -> Dataset:
    root, top = levels[0], levels[-1]
    if not (holders := [folder.name for folder in subfolders(top) if has_images(folder)]):
        return read_class_folders(top)  # which says what is missing
    offers = options.offers(root, [depth_offer(root, len(levels))])
    raise InputError(
        f"{top} has its images in {listing(holders)}, which are not named like classes, and no "
        "file labels them. Add a CSV of filename,label, or give one with --labels."
        + f" If those folders are the classes:{offers}"
        * (len(holders) > 1)
    )
