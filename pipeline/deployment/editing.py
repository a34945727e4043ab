"""Building a gallery, and adding to and removing from it. A change is whole or it is not made."""

import logging
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from ...models import VERSION
from ...models.checkpoint import Model
from ...models.errors import Damaged, InputError, listing, suggest
from ...models.files import is_taken, new_folder, write_whole
from ..data.names import class_name, folded
from ..data.progress import ProgressCallback
from .gallery import (
    CLASSES,
    MANIFEST,
    MODEL,
    PICTURES,
    GalleryManifest,
    GalleryReader,
    StoredClass,
    class_file,
    is_gallery,
    read_class,
    read_manifest,
)
from .photographs import (
    Kept,
    Photograph,
    Photographs,
    Row,
    encode_rows,
    keep_pictures,
    kept_photographs,
    spelled_as,
    stored_rows,
    write_class,
)
from .portable import delete_model, has_checksum, store_model

log = logging.getLogger(__name__)

LOCK = ".lock"
_OWN_PARTIAL = re.compile(r"\.(gallery\.json|[0-9a-f]{64}(\.arrow)?)\.[0-9a-f]{8}\.partial")


class Change(NamedTuple):
    manifest: GalleryManifest
    encoded: int = 0
    new_classes: Sequence[str] = ()


def build(
    folder: Path, source: Path, model: Model, given: Photographs, progress: ProgressCallback
) -> Change:
    """Build a gallery for a model loaded from `source`. An existing gallery keeps its examples."""
    if is_gallery(folder):
        with _changing(folder) as before:
            change = _build(folder, source, model, given, before, progress)
            _delete_unused(folder)
        return change
    if is_taken(folder):
        raise InputError(f"{folder} exists, and is not a gallery. Give a new folder.")
    with new_folder(folder) as partial:
        return _build(partial, source, model, given, None, progress)


def _build(
    folder: Path,
    source: Path,
    model: Model,
    given: Photographs,
    before: GalleryManifest | None,
    progress: ProgressCallback,
) -> Change:
    earlier = kept_photographs(folder) if before else {}
    given = spelled_as(given, earlier)
    earlier = _without_relabelled(earlier, given)
    # A file that is given again comes before the gallery's copy of it, which may be smaller.
    merged = {name: [*given.get(name, []), *earlier.get(name, [])] for name in given | earlier}
    if len(merged) < 2:
        raise InputError(f"A gallery needs two classes or more, and was given {len(merged)}.")
    is_same_model = before and before.model_digest == model.card.digest
    stays = _keeping_only(folder, before.classes, earlier) if before and is_same_model else {}
    classes, encoded = _with_examples(folder, model, stays, merged, progress)
    manifest = GalleryManifest(
        written_by=VERSION,
        revision=before.revision if before else 0,
        model=store_model(source, model, folder),
        model_digest=model.card.digest,
        classes=classes,
    )
    new = sorted(classes.keys() - before.classes.keys()) if before else []
    _note_kept(earlier, given)
    return Change(_commit(folder, manifest, classes), encoded, new)


def add(reader: GalleryReader, given: Photographs, progress: ProgressCallback) -> Change:
    """Add classes or examples, reading only the classes that are added to."""
    folder = reader.folder
    with _changing(folder) as before:
        given = spelled_as(given, before.classes)
        model = reader.model(before)
        classes, encoded = _with_examples(folder, model, before.classes, given, progress)
        if not encoded:
            return Change(before)
        manifest = _commit(folder, before, classes)
        replaced = {before.classes[name].sha256 for name in given.keys() & before.classes.keys()}
        for checksum in replaced - {stored.sha256 for stored in classes.values()}:
            class_file(folder, checksum).unlink(missing_ok=True)
    return Change(manifest, encoded, sorted(classes.keys() - before.classes.keys()))


def remove(folder: Path, names: Iterable[str]) -> Change:
    """Remove classes with their examples, or none of them if one is not in the gallery."""
    with _changing(folder) as before:
        spellings, classes = {folded(name): name for name in before.classes}, dict(before.classes)
        for name in names:
            found = name if name in before.classes else spellings.get(folded(class_name(name)))
            if found is None:
                remedy = suggest(name, before.classes)
                raise InputError(f"{folder} has no class {name!r}, so none is removed. {remedy}")
            classes.pop(found, None)
        if len(classes) < 2:
            raise InputError("A gallery needs two classes or more. Add the new ones first.")
        manifest = _commit(folder, before, classes)
        _delete_unused(folder)
    return Change(manifest)


@contextmanager
def _changing(folder: Path) -> Iterator[GalleryManifest]:
    """Lock a gallery against other writers, and yield the manifest that the last one left."""
    read_manifest(folder)  # so that no lock is left in another kind of folder
    if (folder / "MLmodel").exists():
        raise InputError(f"{folder} is an export. Change its gallery, and export that again.")
    with FileLock(folder / LOCK):
        try:
            yield read_manifest(folder)
        except BaseException:
            _delete_unused(folder)
            raise


def _with_examples(
    folder: Path,
    model: Model,
    before: Mapping[str, StoredClass],
    given: Photographs,
    progress: ProgressCallback,
) -> tuple[dict[str, StoredClass], int]:
    """Add the files that the classes lack. Return all the classes, and how many files were new."""
    new = {
        name: _lacking(folder, _rows(folder, name, before), each) for name, each in given.items()
    }
    everything = [each for added in new.values() for each in added]
    kept = keep_pictures(folder, model, everything, progress)
    _warn_of_shared_files(folder, before, new, kept)
    classes, done = dict(before), 0
    for name, added in new.items():
        if added:
            progress("Encoding the examples", done, len(everything))
            rows = _rows(folder, name, before) + encode_rows(model, added, kept)
            rows = list({row.sha256: row for row in rows}.values())
            classes[name], done = write_class(folder, rows), done + len(added)
    return classes, done


def _rows(folder: Path, name: str, classes: Mapping[str, StoredClass]) -> list[Row]:
    return stored_rows(read_class(folder, name, classes[name])) if name in classes else []


def _lacking(folder: Path, rows: list[Row], given: list[Photograph]) -> list[Photograph]:
    """Pick the files that a class lacks, has with another box, or has lost its copy of.

    A file that is given without a box keeps the one that it had.
    """
    stored = {row.sha256: row for row in rows}
    boxes = {row.sha256: row.box for row in rows}
    boxes |= {each.sha256: each.box for each in reversed(given) if each.box}
    found: dict[str, Photograph] = {}
    for each in given:
        row, box = stored.get(each.sha256), boxes.get(each.sha256)
        has_copy = row and (each.is_kept or (folder / PICTURES / row.picture).is_file())
        if not row or row.box != box or not has_copy:
            found.setdefault(each.sha256 or each.name, each._replace(box=box))
    return list(found.values())


def _warn_of_shared_files(
    folder: Path,
    before: Mapping[str, StoredClass],
    new: Photographs,
    kept: Mapping[Photograph, Kept],
) -> None:
    labels, names = defaultdict(set), {}
    # The other classes are read only if a picture shows that one of them may have the file.
    if any(each.was_there for each in kept.values()):
        for label, stored in before.items():
            for checksum in read_class(folder, label, stored)["sha256"].to_pylist():
                labels[checksum].add(label)
    for label, added in new.items():
        for each in added:
            labels[each.sha256].add(label)
            names[each.sha256] = each.name
    shared = [(name, sorted(labels[sha])) for sha, name in names.items() if len(labels[sha]) > 1]
    if shared:
        found = listing((f"{name} ({listing(map(repr, each), 3)})" for name, each in shared), 3)
        log.warning(
            "These files are examples of more than one class, which confuses them: %s. To correct "
            "one, give it to `gallery build` under its right class alone.",
            found,
        )


def _commit(
    folder: Path, before: GalleryManifest, classes: Mapping[str, StoredClass]
) -> GalleryManifest:
    changes = {"revision": before.revision + 1, "classes": dict(sorted(classes.items()))}
    manifest = before.model_copy(update=changes | {"written_by": VERSION})
    write_whole({folder / MANIFEST: manifest.model_dump_json(indent=1).encode()})
    return manifest


def _delete_unused(folder: Path) -> None:
    """Delete what the manifest does not name, such as a killed writer's files.

    A file that is not named for its own checksum is the user's, or was edited, and stays.
    """
    manifest = read_manifest(folder)
    used = {class_file(folder, each.sha256) for each in manifest.classes.values()}
    unused = set(folder.glob(f"{CLASSES}/*.arrow")) - used
    with suppress(Damaged):  # then it is not known which pictures are in use
        batches = (read_class(folder, *each) for each in manifest.classes.items())
        pictures = {name for batch in batches for name in batch["picture"].to_pylist()}
        unused |= {
            path
            for path in folder.glob(f"{PICTURES}/*")
            if not path.suffix and path.name not in pictures
        }
    for path in unused:
        if has_checksum(path, path.stem):
            path.unlink()
    for path in folder.glob(f"{MODEL}/*"):
        if path.name != manifest.model:
            delete_model(path)
    for part in ("", MODEL, CLASSES, PICTURES):
        for path in (folder / part).glob(".*"):
            if _OWN_PARTIAL.fullmatch(path.name):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _without_relabelled(earlier: Photographs, given: Photographs) -> Photographs:
    """Drop the earlier examples that are now given under another class."""
    labels, rest, moved = defaultdict(set), defaultdict(list), []
    for label, photographs in given.items():
        for each in photographs:
            labels[each.sha256].add(label)
    for label, photographs in earlier.items():
        for each in photographs:
            if label in (now := labels.get(each.sha256, {label})):
                rest[label].append(each)
            else:
                moved.append(f"{each.name} from {label!r} to {min(now)!r}")
    if moved:
        log.warning("Moved to the class that they are now given under: %s.", listing(moved, 3))
    return dict(rest)


def _keeping_only(
    folder: Path, classes: Mapping[str, StoredClass], kept: Photographs
) -> dict[str, StoredClass]:
    """Cut the stored classes down to the examples in `kept`, without encoding any again."""
    found = {name: classes[name] for name in kept}
    for name, photographs in kept.items():
        if len(checksums := {each.sha256 for each in photographs}) < classes[name].examples:
            rows = stored_rows(read_class(folder, name, classes[name]))
            found[name] = write_class(folder, [row for row in rows if row.sha256 in checksums])
    return found


def _note_kept(earlier: Photographs, given: Photographs) -> None:
    checksums = {each.sha256 for photographs in given.values() for each in photographs}
    if kept := [name for name, own in earlier.items() for e in own if e.sha256 not in checksums]:
        log.warning(
            "The gallery keeps %s of its examples that were not given, in %s. To lose them, remove "
            "their class, or build into a new folder.",
            f"{len(kept):,}",
            listing(map(repr, dict.fromkeys(kept)), 3),
        )
