"""Building a gallery, and changing it. A change is whole or it is not made."""

import logging
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from ...models import VERSION
from ...models.checkpoint import Model
from ...models.errors import Damaged, InputError, listing, suggest
from ...models.files import file_sha256, is_taken, new_folder, write_whole
from ..data.names import as_text, class_name, folded
from ..data.progress import ProgressCallback
from .class_files import Row, read_rows, regrouped, with_examples, write_class
from .encoder_model import fitted_model, is_plain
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
    read_examples,
    read_manifest,
)
from .inference import Examples
from .photographs import Photographs, kept_photographs, spelled_as
from .portable import delete_model, has_checksum, store_model
from .thresholds import FEWEST_PHOTOGRAPHS, fit_on_examples, fit_on_field

log = logging.getLogger(__name__)

LOCK = ".lock"
_REFIT = 0.02  # the share of its examples that must change, before a large gallery is fitted again
_OWN_PARTIAL = re.compile(r"\.(gallery\.json|[0-9a-f]{64}(\.arrow)?)\.[0-9a-f]{8}\.partial")


class Change(NamedTuple):
    manifest: GalleryManifest
    before: GalleryManifest | None = None
    encoded: int = 0
    moved: Sequence[str] = ()  # the names of examples that are now in another class
    removed: Sequence[str] = ()


def build(
    folder: Path, source: Path, model: Model, given: Photographs, progress: ProgressCallback
) -> Change:
    """Build a gallery for a model loaded from `source`. An existing gallery keeps its examples."""
    if is_gallery(folder):
        with _changing(folder) as before:
            change = _build(folder, source, model, given, before, progress)
            delete_unused(folder)
        return change
    if is_taken(folder):
        raise InputError(f"{folder} exists, and is not a gallery. Give a new folder.")
    with new_folder(folder) as partial:
        change = _build(partial, source, model, given, None, progress)
        delete_unused(partial)
    return change


def _build(
    folder: Path,
    source: Path,
    model: Model,
    given: Photographs,
    before: GalleryManifest | None,
    progress: ProgressCallback,
) -> Change:
    earlier = kept_photographs(folder, before.classes) if before else {}
    given = spelled_as(given, earlier)
    earlier = _without_relabelled(earlier, given)
    # A file that is given again comes before the gallery's copy of it, which may be smaller.
    merged = {name: [*given.get(name, []), *earlier.get(name, [])] for name in given | earlier}
    _require_two(merged)
    stays, field = {}, before.field if before else {}
    if before and before.model_digest == model.card.digest:
        stays = _keeping_only(folder, before.classes, earlier)
    classes, encoded = with_examples(folder, model, stays, merged, progress)
    if is_plain(model.card):
        model, whitened = fitted_model(
            model, [*_examples(folder, classes).values()], source, progress
        )
        for name, examples in zip(classes, whitened, strict=True):
            rows = zip(read_rows(folder, name, classes), examples.features, strict=True)
            classes[name] = write_class(folder, [row._replace(features=f) for row, f in rows])
    if before and before.model_digest != model.card.digest:
        field, _ = with_examples(folder, model, {}, kept_photographs(folder, field), progress)
    manifest = GalleryManifest(
        revision=before.revision if before else 0,
        model=store_model(source, model, folder),
        model_digest=model.card.digest,
        classes=classes,
        field=field,
    )
    _note_kept(earlier, given)
    return Change(_commit(folder, manifest, classes, lambda _: model, progress), before, encoded)


def add(
    reader: GalleryReader, given: Photographs, is_correction: bool, progress: ProgressCallback
) -> Change:
    """Add classes or examples. In a correction, a file leaves any other class that has it."""
    folder = reader.folder
    with _changing(folder) as before:
        given, stays = spelled_as(given, before.classes), before.classes
        if is_correction:
            earlier = _without_relabelled(kept_photographs(folder, stays), given)
            stays = _keeping_only(folder, stays, earlier)
        classes, encoded = with_examples(folder, reader.model(before), stays, given, progress)
        if classes == before.classes:
            return Change(before, before, encoded)
        manifest = _commit(folder, before, classes, reader.model, progress)
        # Unlike `delete_unused`, this reads no other class.
        for stored in set(before.files) - set(manifest.files):
            class_file(folder, stored.sha256).unlink(missing_ok=True)
    return Change(manifest, before, encoded)


def sync(
    reader: GalleryReader,
    given: Photographs,
    check: Callable[[list[Row], int], None],
    progress: ProgressCallback,
) -> Change:
    """Make a gallery hold just these examples. A file that has only moved is not encoded again.

    `check` is first given the examples that would be lost, and the number of all of them.
    """
    folder = reader.folder
    with _changing(folder) as before:
        held = {name: read_rows(folder, name, before.classes) for name in before.classes}
        rows = {row.sha256: row for own in held.values() for row in own}
        wanted = {name: {e.sha256: e for e in reversed(own)} for name, own in given.items()}
        files = {checksum: name for name, own in wanted.items() for checksum in own}  # to a class
        lost = [row for own in held.values() for row in own if row.sha256 not in files]
        check(lost, sum(before.counts.values()))
        stays = {}
        for name, own in wanted.items():
            was = {row.sha256: (row.name, row.origin) for row in held.get(name, [])}
            now = {key: (own[key].name, own[key].origin) for key in own.keys() & rows.keys()}
            if now and now == was:
                stays[name] = before.classes[name]
            elif now:
                kept = [rows[key]._replace(name=n, origin=o) for key, (n, o) in now.items()]
                stays[name] = write_class(folder, regrouped(kept))
        classes, encoded = with_examples(folder, reader.model(before), stays, given, progress)
        if classes == before.classes and before.unfitted is not None:
            return Change(before, before, encoded)
        moved, field = [], dict(before.field)
        for name, own_rows in held.items():
            staying = wanted.get(name, {})
            left = [row for row in own_rows if row.sha256 in files and row.sha256 not in staying]
            moved += [row.name for row in left]
            new_names = {files[row.sha256] for row in left}
            if name in field and not staying and len(new_names) == 1:  # the class was renamed
                field.setdefault(new_names.pop(), field[name])
        renamed = before.model_copy(update={"field": field})
        manifest = _commit(folder, renamed, classes, reader.model, progress)
        delete_unused(folder)
    return Change(manifest, before, encoded, moved, [row.name for row in lost])


def remove(reader: GalleryReader, names: Iterable[str], progress: ProgressCallback) -> Change:
    """Remove classes and single examples, or nothing if one of them is not in the gallery."""
    folder = reader.folder
    with _changing(folder) as before:
        spellings, classes = {folded(name): name for name in before.classes}, dict(before.classes)
        files = []
        for given in names:
            name = Path(given).name if given not in classes and Path(given).is_dir() else given
            found = name if name in before.classes else spellings.get(folded(class_name(name)))
            if found is None:
                files.append(given)
            else:
                classes.pop(found, None)
        held = {name: read_rows(folder, name, before.classes) for name in before.classes if files}
        gone = [row for file in files for row in _named(folder, held, file)]
        for name, rows in held.items():
            rest = [row for row in rows if not any(row is each for each in gone)]
            if not rest:
                classes.pop(name, None)
            elif len(rest) < len(rows) and name in classes:
                classes[name] = write_class(folder, regrouped(rest))
        manifest = _commit(folder, before, classes, reader.model, progress)
        delete_unused(folder)
    return Change(manifest, before, removed=[row.name for row in gone])


def _named(folder: Path, held: Mapping[str, list[Row]], file: str) -> list[Row]:
    """Find an example by its file's contents, and by the end of its stored name."""
    rows, path = [row for own in held.values() for row in own], Path(file).expanduser()
    ending = f"/{as_text(path.as_posix()).removeprefix('/')}"
    found = [row for row in rows if f"/{row.name}".endswith(ending)]
    if path.is_file():
        checksum = file_sha256(path)
        found = [row for row in found if row.sha256 == checksum]
        found = found or [row for row in rows if row.sha256 == checksum]
    if not found:
        remedy = suggest(file, held)
        raise InputError(f"{folder} has no class or example {file!r}, so none is removed. {remedy}")
    if len({row.sha256 for row in found}) > 1:
        alike = listing((row.name for row in found), 3)
        raise InputError(f"{file!r} may be {alike}, so none is removed. Give the whole path.")
    return found


def calibrate(reader: GalleryReader, given: Photographs, progress: ProgressCallback) -> Change:
    """Fit a gallery's threshold and probabilities on these photographs, in place of any before.

    They are stored, so that the fit can be made again when the gallery changes.
    """
    folder = reader.folder
    with _changing(folder) as before:
        given = spelled_as(given, before.classes)
        if strangers := sorted(given.keys() - before.classes.keys()):
            log.warning("Not in the gallery, so not used: %s.", listing(strangers))
        known = {name: each for name, each in given.items() if name in before.classes}
        model = reader.model(before)
        field, encoded = with_examples(folder, model, {}, known, progress)
        fit = fit_on_field(model, _examples(folder, before.classes), _examples(folder, field))
        if fit is None:
            raise InputError(
                f"Calibrating takes at least {FEWEST_PHOTOGRAPHS} photographs of the gallery's "
                "classes that are neither its examples nor near-copies of them. About 100 give a "
                "steady threshold."
            )
        manifest = _written(folder, before, field=field, fit=fit, unfitted=0)
        delete_unused(folder)
    return Change(manifest, before, encoded)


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
            delete_unused(folder)
            raise


def _commit(
    folder: Path,
    before: GalleryManifest,
    classes: Mapping[str, StoredClass],
    model_of: Callable[[GalleryManifest], Model],
    progress: ProgressCallback,
) -> GalleryManifest:
    """Give a gallery these classes, and fit its threshold again unless very little has changed."""
    _require_two(classes)
    classes = dict(sorted(classes.items()))
    field = {name: stored for name, stored in before.field.items() if name in classes}
    changed = {name: each.examples for name, each in before.classes.items() ^ classes.items()}
    fit, unfitted = before.fit, (before.unfitted or 0) + sum(changed.values())
    if before.unfitted is None or unfitted >= _REFIT * sum(before.counts.values()):
        with suppress(Damaged):  # so that damaged classes can be removed, one after another
            model, examples = model_of(before), _examples(folder, classes)
            fit = fit_on_field(model, examples, _examples(folder, field))
            if before.field and not fit:
                log.warning("Too few of the photographs that calibrated it still apply.")
            fit, unfitted = fit or fit_on_examples(model, [*examples.values()], progress), 0
    return _written(folder, before, classes=classes, field=field, fit=fit, unfitted=unfitted)


def _require_two(classes: Sized) -> None:
    if len(classes) < 2:
        raise InputError(
            f"A gallery needs two classes or more, and this would have {len(classes)}."
        )


def _examples(folder: Path, classes: Mapping[str, StoredClass]) -> dict[str, Examples]:
    return {name: read_examples(folder, name, stored) for name, stored in classes.items()}


def _written(folder: Path, before: GalleryManifest, **changes: object) -> GalleryManifest:
    changes |= {"written_by": VERSION, "revision": before.revision + 1}
    manifest = GalleryManifest.model_validate(before.model_dump(exclude={"version"}) | changes)
    write_whole({folder / MANIFEST: manifest.model_dump_json(indent=1).encode()})
    return manifest


def delete_unused(folder: Path) -> None:
    """Delete what the manifest does not name, such as a killed writer's files.

    A file that is not named for its own checksum is the user's, or was edited, and stays.
    """
    manifest = read_manifest(folder)
    used = {class_file(folder, each.sha256) for each in manifest.files}
    unused = set(folder.glob(f"{CLASSES}/*.arrow")) - used
    with suppress(Damaged):  # then it is not known which pictures are in use
        batches = (read_class(folder, "", each) for each in manifest.files)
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
            rows = [row for row in read_rows(folder, name, classes) if row.sha256 in checksums]
            found[name] = write_class(folder, regrouped(rows))
    return found


def _note_kept(earlier: Photographs, given: Photographs) -> None:
    checksums = {each.sha256 for photographs in given.values() for each in photographs}
    if kept := [name for name, own in earlier.items() for e in own if e.sha256 not in checksums]:
        log.warning(
            "The gallery keeps %s of its examples that were not given, in %s. To lose them, run "
            "`gallery sync`.",
            f"{len(kept):,}",
            listing(map(repr, dict.fromkeys(kept)), 3),
        )
