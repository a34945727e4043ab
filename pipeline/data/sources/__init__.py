"""Finding the labelled images under a folder.

There is one rule. A source's readings are its folders at each depth, and each column of a label
file that looks like classes. One that leaves out most of the images is not plausible. A reading is
taken if the user named it, or if all plausible ones divide the images alike. Otherwise we ask.
"""

import math
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NoReturn

from ....models.errors import InputError, listing, suggest
from ..csv_tables import UNREAD_FORMATS, plain_heading
from ..names import SPLITS, require_distinct, words
from .base import PAPERS_LAYOUTS, Dataset, LabelOptions, Reading
from .columns import LabelSet, label_sets
from .downloads import read_download, with_car_ids
from .folders import Tree, folder_readings, holds_no_photographs, named_depth
from .index import ImageIndex
from .named_groups import with_named_groups
from .split_lists import with_listed_split
from .tables import SHEETS, SUFFIXES, Table, is_named, read_tables, sample

_MOST_IN_A_FOLDER = 100  # More text files than that are one for each image, as YOLO's are.
_SPREADSHEETS = (*SHEETS, ".xls", ".ods", ".numbers")
_AIRCRAFT_LEVELS = ("variant", "family", "manufacturer")  # which each have their lists
_OUTPUT_NAMES = {"submission", "predictions", "preds"}
_OUTPUT_HEADINGS = ({"label", "probability"}, {"label", "familiarity"}, {"suggested", "action"})


def read_source(
    root: Path, boxes: bool = False, options: LabelOptions | None = None, fewest_classes: int = 2
) -> Dataset:
    """List a source's images and their classes. Bounding boxes are sure to be read if `boxes`."""
    options = options or LabelOptions()
    if root.is_file() and root.suffix.lower() in (*SUFFIXES, *UNREAD_FORMATS) and not options.files:
        root, options = root.parent, replace(options, files=(root.absolute(),), images=None)
        if holds_no_photographs(root.name):  # such as annotations/, which is beside the images
            root = root.parent
    if not root.exists():
        raise InputError(f"{root} does not exist. Check the path.")
    if not root.is_dir():
        raise InputError(
            f"{root} is not a folder. Give one with a subfolder for each class, or a zip or "
            "tar of it."
        )
    if options.depth is not None and options.column and not options.files:
        raise InputError("--depth takes the classes from folders, so it needs no --label-column.")
    if options.no_groups and options.group_column is not None:
        raise InputError("--group-column gives groups, and --no-groups forbids them. Give one.")
    options = options.within(root)
    source = _Source(Tree(root, options.exclude), options, boxes, fewest_classes)
    reading = source.choose()
    dataset = (
        reading.dataset() if reading.files or source.download else with_car_ids(reading.dataset())
    )
    if not options.files:
        dataset = with_listed_split(dataset, source.tables, source.index)
    if reading.files and dataset.left_out and len(dataset.classes) < fewest_classes:
        raise InputError(
            f"The images in {root} have only the class {dataset.classes[0]!r}, by the "
            f"{dataset.layout}. Labels such as `unknown` and `-1` name no class, so rename them if "
            "they do."
        )
    if not dataset.ids:  # which would tell its classes apart
        require_distinct(dataset.classes, root)
    is_papers = dataset.layout.startswith(PAPERS_LAYOUTS)
    if options.no_groups or (is_papers and options.group_column is None):
        return dataset
    return with_named_groups(dataset, source.tree, source.sets, options)


class _Source:
    """A folder with its label files, and the choice among their readings."""

    def __init__(self, tree: Tree, options: LabelOptions, boxes: bool, fewest_classes: int) -> None:
        self.tree, self.options, self.fewest_classes = tree, options, fewest_classes
        self.index = ImageIndex(tree)
        self.is_named = options.depth is not None or bool(options.files or options.column)
        self.download = None if self.is_named else read_download(tree, boxes)
        self.tables: list[Table] = []
        self.faults: dict[Path, str] = {}  # why each of the other files gives no labels
        for path in options.files or self._label_files():
            with self._reading(path):
                tables = read_tables(path, self.index)
                if options.files or not any(map(_is_output, tables)):
                    self.tables += tables
                else:
                    self.faults[path] = (
                        f"{path} holds a model's predictions, which are not taken for labels. If "
                        "you have checked them, name the file with --labels."
                    )

    @cached_property
    def sets(self) -> list[LabelSet]:
        tables = [table for table in self.tables if table.image_column]
        if self.options.files:
            return [LabelSet(tables, self.index)]
        return label_sets(tables, self.index)

    def choose(self) -> Reading:
        """Give the reading that the user named or the only plausible one, or raise the question."""
        if self.options.depth is not None:
            folders = named_depth(self.tree, self.options.depth)
            return _joined(self.tree, folders, self._only()) if self.options.files else folders
        return self._only()

    def _only(self) -> Reading:
        found = self._readings()
        kept: list[Reading] = []
        for each in sorted(found if self.is_named else self._plausible(found), key=_precedence):
            if not any(map(each.is_like, kept)):
                kept.append(each)
        if len(kept) == 1 and not kept[0].is_doubtful:
            return kept[0]
        if len(kept) == 1:
            kept += [each for each in found if not each.is_like(kept[0])]
        if not kept:
            self._refuse(found)
        raise InputError(
            f"It is not clear which classes the images in {self.tree.root} have. Run the command "
            f"for the reading that you mean:{self.options.offer(self.tree.root, kept)}"
        )

    def _readings(self) -> list[Reading]:
        for path in dict.fromkeys(table.path for table in self.tables):
            if fault := self._why_no_images(path):
                if self.options.files:
                    raise InputError(fault)
                self.faults[path] = fault
        sets = [each for each in self.sets if not self.faults.keys() >= {*each.files}]
        if self.options.column is not None:
            return _named_column(sets, self.options.column)
        folders = [] if self.options.files else folder_readings(self.tree, self.fewest_classes)
        if download := self.download:
            labels = {image.path: image.label for image in download.images}
            options = [word for each in sets for path in each.files for word in ("--exclude", path)]
            folders = [Reading(f"The {download.layout}", labels, options, lambda: download)]
        columns: list[Reading] = []
        last_resort: list[Reading] = []
        useful = []
        for each in sets:
            with self._reading(each.files[0]):
                if own := each.readings(folders, self.options.group_column):
                    columns += own
                    useful.append(each)
                    continue
                last_resort += each.last_resort(self.options.group_column)
                self.faults[each.files[0]] = (
                    f"No column of {self.tree.root / each.names} seems to give the images' classes."
                    " Add one, or name it with --label-column."
                )
        # Files that label different images may be meant together, and so may a file and folders.
        named = [{entry.file for entry in each.entries} for each in useful]
        if named[1:] and len(set().union(*named)) == sum(map(len, named)):
            together = LabelSet([table for each in useful for table in each.tables], self.index)
            columns += together.readings(folders, self.options.group_column)
        pairs = ((f, c) for f in folders for c in columns if c.labels and not self.download)
        joined = [
            _joined(self.tree, f, c) for f, c in pairs if c.labels.keys().isdisjoint(f.labels)
        ]
        return folders + columns + joined or last_resort

    def _plausible(self, readings: Sequence[Reading]) -> list[Reading]:
        """Keep those that label half of the images, not counting an unlabelled `test/`."""
        tree = self.tree
        labelled = {
            tree.folder_of(path) for r in readings if not r.is_doubtful for path in r.labels
        }
        total = sum(
            len(images)
            for folder, images in tree.images.items()
            if folder in labelled or not (self.download or tree.is_in_container(folder))
        )
        # Even a short list of species shows that fewer folders, such as days, may not be classes.
        fewest = min((len(each.classes) for each in readings if not each.files), default=math.inf)
        return [
            each
            for each in readings
            if 2 * max(len(each.labels), each.listed) >= total
            or (each.is_sure and len(each.classes) > fewest)
        ]

    def _label_files(self) -> Iterator[Path]:
        """Yield the files that may be labels. Inside a class's folder, their names must say so."""
        tree = self.tree
        counts = Counter((path.parent, path.suffix) for path in tree.other_files)
        for path in tree.other_files:
            suffix, named = path.suffix.lower(), {*words(path.stem)}
            if suffix not in (*SUFFIXES, *UNREAD_FORMATS):
                continue
            if suffix not in (*SHEETS, ".parquet") and (
                counts[path.parent, path.suffix] > _MOST_IN_A_FOLDER
                # A download's own files are read already.
                or (self.download and (suffix == ".mat" or named.isdisjoint(SPLITS)))
                or (self.download and not named.isdisjoint(_AIRCRAFT_LEVELS))
                or self.index.names(path.stem)
            ):
                continue
            if named & {"labels", "metadata"} or not tree.is_in_class(tree.folder_of(path)):
                yield path

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        """Pass over a file that cannot be read, unless it is named as labels or names images."""
        try:
            yield
        except InputError as fault:
            if self.options.files:
                raise
            self.faults[path] = str(fault)
            if not self.is_named and self._seems_to_be_labels(path):
                name = shlex.quote(str(path.relative_to(self.tree.root)))
                raise InputError(
                    f"{fault} If it is not the labels, add --exclude {name}."
                ) from None

    def _seems_to_be_labels(self, path: Path) -> bool:
        if (suffix := path.suffix.lower()) in _SPREADSHEETS and "label" in path.stem.lower():
            return True
        with path.open("rb") as file:
            start = file.read(100_000).replace(b"\0", b"").decode("latin-1")
        names = {word for word in re.findall(r"[\w.-]{4,}", start) if not word.isdecimal()}
        count = sum(map(self.index.names, names))
        return count > 0 if suffix in SHEETS else count > 4 and suffix in (*SUFFIXES, ".xml")

    def _why_no_images(self, path: Path) -> str | None:
        tables = (table for table in self.tables if table.path == path)
        cells = [cell for table in tables for cell in table.columns.get(table.image_column, ())]
        if not cells:
            return f"{path} lists no images. It needs a row of filename,label for each."
        if any(map(self.index.names, sample(cells))):
            return None
        root = self.tree.root
        return (
            f"None of the files listed in {path} was found under {root}. The first is {cells[0]!r}."
        )

    def _refuse(self, found: Sequence[Reading]) -> NoReturn:
        """Say why a source has no plausible reading, and offer the others."""
        tree = self.tree
        for each in found:
            each.dataset()  # which names any row that is at fault
        if found:
            cause = f"Most of the images in {tree.root} would be left without a class."
        elif self.faults:
            # A file that lists no images says least, since it may be about something else.
            first = min(self.faults, key=lambda path: "lists no images" in self.faults[path])
            cause = self.faults[first]
            if alike := [p.name for p in self.faults if p.suffix == first.suffix and p != first]:
                cause += f" See also {listing(alike, 3)}."
        else:
            cause = (
                f"{tree.root} has no class folders with images, or only one, and no file that "
                "labels them. Put each class's images in a folder of its own, such as "
                f"{tree.root / 'sparrow' / '1.jpg'}, or add a CSV of filename,label."
            )
        depth = min(len(tree.wrappers), max(map(len, tree.images), default=0))
        if not found and not self.is_named and depth:
            found = [r for r in [named_depth(tree, depth)] if len(r.classes) >= self.fewest_classes]
        if found:
            cause += (
                f" If you mean one of these, run its command:{self.options.offer(tree.root, found)}"
            )
        raise InputError(cause)


def _is_output(table: Table) -> bool:
    """Whether it is a model's predictions or `inspect`'s fixes, which name images and classes."""
    headings = set(map(plain_heading, table.columns))
    is_named = bool(_OUTPUT_NAMES.intersection(words(table.path.stem)))
    return is_named or any(marks <= headings for marks in _OUTPUT_HEADINGS)


def _precedence(each: Reading) -> tuple[int, ...]:
    """Order like readings: a `filename,label` sheet, then the widest, and then the folders."""
    files = each.files
    return each.is_doubtful, not each.is_declared, -len(each.labels), bool(files), -len(files)


def _named_column(sets: Sequence[LabelSet], wanted: str) -> list[Reading]:
    columns = [(labels, heading) for labels in sets for heading in labels.columns]
    if found := [labels.reading(k) for labels, k in columns if is_named(k, wanted)]:
        return found
    remedy = suggest(wanted, {heading for _, heading in columns}) if columns else "Give --labels."
    raise InputError(f"No file that names the images has a column {wanted!r}. {remedy}")


def _joined(tree: Tree, folders: Reading, column: Reading) -> Reading:
    """Add the images that a file labels outside the class folders, such as a flat `val/`."""

    def dataset() -> Dataset:
        ours, theirs = folders.dataset(), column.dataset()
        images = [i for i in ours.images if i.path not in column.labels] + theirs.images
        layout = f"{ours.layout}, and {theirs.layout}"
        return replace(ours, images=images, layout=layout, folders=tree.split_of(images))

    return replace(
        folders,
        what=f"{folders.what}, and t{column.what[1:]}",
        labels={**folders.labels, **column.labels},
        options=[*folders.options, *column.options],
        dataset=dataset,
        is_declared=column.is_declared,
    )
