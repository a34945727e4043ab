"""Choosing among label files, their columns and the folders. Nothing is guessed in silence."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ....models.errors import InputError, listing, suggest
from ..csv_tables import plain_heading
from ..names import words
from .base import Dataset, LabelledImage
from .columns import divide_alike, is_headed_as_label, rank
from .containers import containers
from .folders import has_images, subfolders
from .label_sets import Labelling, LabelSet, file_split
from .options import LabelOptions, Offer

_LABEL_FILE_WORDS = {"label", "labels", "class", "classes", "annotation", "annotations"}


def by_label_files(
    sets: Sequence[LabelSet], folders: Dataset | None, options: LabelOptions
) -> Dataset | None:
    """`folders` is what the folders give. None if no column could be the classes."""
    if options.column is not None:
        return _one_of(_of_column(sets, options.column), options).dataset()
    found = [each for labels in sets for each in labels.labellings()] or _last_resort(sets, folders)
    if not found:
        return None
    # Files with the usual headings come before all others, and a split's before a lone one.
    declared = [each for each in found if _is_declared(each.source)]
    parts = [each for each in declared if len(each.source.tables) > 1]
    if folders and not declared:
        return _beside_folders(found, folders, options)
    chosen = _one_of(_likeliest(parts or declared or found), options)
    # A split's files may each number their classes from zero.
    if folders and _agrees(chosen, folders) and not _agrees(chosen, folders, by_split=False):
        return _with_folders(chosen, folders)
    if folders and not options.files:
        _require_folders_named(chosen, folders, options)
    source = chosen.dataset()
    if others := [each.offer() for each in found if not _is_same(each, chosen)]:
        offers = options.offers(source.root, others)
        source.notes.append(f"The classes are the {source.layout}. They could also be:{offers}")
    return source


def _is_declared(labels: LabelSet) -> bool:
    return any(table.is_declared for table in labels.tables)


def _of_column(sets: Sequence[LabelSet], wanted: str) -> list[Labelling]:
    names = (plain_heading(wanted), f"column{wanted.strip()}")
    columns = [Labelling(labels, heading) for labels in sets for heading in labels.columns]
    if found := [each for each in columns if plain_heading(each.heading) in names]:
        return _distinct([each for each in found if len(set(each.labels)) > 1] or found)
    remedy = suggest(wanted, {each.heading for each in columns}) if columns else "Give --labels."
    raise InputError(f"No file that names the images has a column {wanted!r}. {remedy}")


def _last_resort(sets: Sequence[LabelSet], folders: Dataset | None) -> list[Labelling]:
    """A column of one class, or of one image to a class, if it is all that there is."""
    found = []
    for labels in sets:
        headings = sorted(labels.columns, key=lambda key: rank(key, labels.columns[key]))
        if _is_declared(labels) or (len(headings) == 1 and not folders):
            found += [Labelling(labels, heading) for heading in headings[:1]]
    return found


def _likeliest(found: Sequence[Labelling]) -> list[Labelling]:
    """Without those that label few of the images, or whose neighbour has a better heading."""
    most = max(len(each.source.files) for each in found)
    kept: list[Labelling] = []
    for labels in dict.fromkeys(each.source for each in found):
        if 2 * len(labels.files) >= most:
            own = [each for each in found if each.source is labels]
            headed = [each for each in own if is_headed_as_label(each.heading)]
            # A column of names beside one of ids is the same classes, better called.
            alike = [each for each in own if any(_is_same(each, other) for other in headed)]
            is_plain = plain_heading(own[0].heading) == "label"
            kept += own[:1] if is_plain else alike or own
    return _distinct(kept)


def _distinct(found: Sequence[Labelling]) -> list[Labelling]:
    """One of each group that divides the images alike: for choice, one that gives a split."""
    kept: list[Labelling] = []
    for each in sorted(found, key=lambda each: -len(each.source.tables)):
        rivals = (k for k in kept if k.source is each.source or not _is_declared(k.source))
        if not any(_is_same(each, other) for other in rivals):
            kept.append(each)
    return kept


def _is_same(ours: Labelling, theirs: Labelling) -> bool:
    if ours.source is theirs.source:
        return divide_alike(ours.labels, theirs.labels)
    files = ours.by_file
    return files.keys() == theirs.by_file.keys() and divide_alike(
        list(files.values()), [theirs.by_file[file] for file in files]
    )


def _one_of(found: Sequence[Labelling], options: LabelOptions) -> Labelling:
    if len(found) == 1:
        return found[0]
    root = found[0].source.index.root
    kind = "label files" if len({each.source for each in found}) > 1 else "columns"
    offers = sorted((each.offer() for each in found), key=lambda offer: -len(offer.classes))
    raise InputError(
        f"{root} has several {kind} that could give the classes. Choose one:"
        + options.offers(root, offers)
    )


def _agrees(labelling: Labelling, folders: Dataset, by_split: bool = True) -> bool:
    """Whether it groups the images that the folders also label as they do."""
    theirs = {image.path: image.label for image in folders.images}
    rows = zip(labelling.source.rows, labelling.labels, strict=True)
    both = [(row.split, label, theirs[row.file]) for row, label in rows if row.file in theirs]
    named = [name for *_, name in both]
    return divide_alike([label for _, label, _ in both], named) or (
        by_split and divide_alike([each[:2] for each in both], named)
    )


def _beside_folders(found: Sequence[Labelling], folders: Dataset, options: LabelOptions) -> Dataset:
    """Class folders keep their names, unless a file that is plainly labels says otherwise."""
    root, inside = folders.root, {image.path for image in folders.images}
    # One may label other images, as a flat `val/` has its own file.
    about = (e for e in found if e.source.files & inside or {*e.labels} & {*folders.classes})
    if agreeing := [each for each in about if _agrees(each, folders)]:
        for each in agreeing:
            folders = _with_folders(each, folders)
        return _noting(folders, found, options)
    # A list of classes by number also seems to name a few images, if those are numbered.
    wide = (each for each in found if 2 * len(each.source.files) >= len(inside))
    if plain := list(filter(_is_plainly_labels, wide)):
        offers = [*(each.offer() for each in _distinct(plain)), _offer(folders)]
        raise InputError(
            f"The folders of {root} and its label files give different classes. Choose:"
            + options.offers(root, offers)
        )
    return _noting(folders, found, options)


def _is_plainly_labels(labelling: Labelling) -> bool:
    root, paths = labelling.source.index.root, [table.path for table in labelling.source.tables]
    is_unheaded = labelling.heading.startswith("column ") or len(labelling.source.columns) == 1
    is_named = any(file_split(p, root) or _LABEL_FILE_WORDS & {*words(p.stem)} for p in paths)
    return is_headed_as_label(labelling.heading) or (is_unheaded and is_named)


def _with_folders(labelling: Labelling, folders: Dataset) -> Dataset:
    """The folders' classes, and any other images that the file puts in them."""
    inside, classes = {image.path for image in folders.images}, set(folders.classes)
    more = [
        LabelledImage(file, label)
        for file, label in labelling.by_file.items()
        if file not in inside and label in classes
    ]
    if not more:
        return folders
    layout = f"{folders.layout}, and labels in {labelling.source.names}"
    return replace(folders, images=[*folders.images, *more], layout=layout, folders={}, notes=[])


def _noting(source: Dataset, found: Sequence[Labelling], options: LabelOptions) -> Dataset:
    taken = {image.path: image.label for image in source.images}
    if others := [each.offer() for each in found if not each.by_file.items() <= taken.items()]:
        offers = options.offers(source.root, others)
        source.notes.append(f"The classes are the folders. They could also be:{offers}")
    return source


def _offer(folders: Dataset) -> Offer:
    image = folders.images[0]
    parts = image.path.relative_to(folders.root).parts
    depth = parts.index(image.label) + 1 if image.label in parts else len(parts) - 1
    return Offer(f"The folders at depth {depth}", folders.classes, ["--depth", str(depth)])


def _require_folders_named(chosen: Labelling, folders: Dataset, options: LabelOptions) -> None:
    """A sheet about a few of the images must not stand in for the class folders beside it."""
    top: Path = chosen.source.tables[0].path.parent
    top = top.parent if top.name.lower() in ("split", "splits") and top != folders.root else top
    holders = {folder.name for folder in filter(has_images, subfolders(top))}
    named = {f.relative_to(top).parts[0] for f in chosen.source.files if f.is_relative_to(top)}
    if len(missed := sorted(holders - named - containers(holders))) > 1:
        raise InputError(
            f"The labels in {chosen.source.names} name no image in {listing(missed)}. Choose:"
            + options.offers(folders.root, [_offer(folders), chosen.offer()])
        )
