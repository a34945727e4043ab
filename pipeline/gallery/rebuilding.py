"""What becomes of a gallery's earlier examples when it is built again."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ...models.errors import listing
from ...models.gallery import StoredClass, read_class
from .class_files import stored_rows, write_class
from .sources import Photographs

log = logging.getLogger(__name__)


def without_relabelled(earlier: Photographs, given: Photographs) -> Photographs:
    """A file that is now given under another class leaves its old one, which may then be gone."""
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


def keeping_only(
    folder: Path, classes: Mapping[str, StoredClass], kept: Photographs
) -> dict[str, StoredClass]:
    """Those classes, with only those examples, and nothing encoded again."""
    found = {name: classes[name] for name in kept}
    for name, photographs in kept.items():
        if len(checksums := {each.sha256 for each in photographs}) < classes[name].examples:
            rows = stored_rows(read_class(folder, name, classes[name]))
            found[name] = write_class(folder, [row for row in rows if row.sha256 in checksums])
    return found


def note_kept(earlier: Photographs, given: Photographs) -> None:
    checksums = {each.sha256 for photographs in given.values() for each in photographs}
    if kept := [name for name, own in earlier.items() for e in own if e.sha256 not in checksums]:
        log.warning(
            "The gallery keeps %s of its examples that were not given, in %s. To lose them, remove "
            "their class, or build into a new folder.",
            f"{len(kept):,}",
            listing(map(repr, dict.fromkeys(kept)), 3),
        )
