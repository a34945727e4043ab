"""A pack in words: what was read, its splits, and what needs attention."""

from collections import Counter
from itertools import islice

from rich.console import RenderableType
from rich.table import Table

from ...models.errors import listing
from ..data.episodes import why_unfit
from ..data.manifest import MANIFEST, Audit, Manifest
from ..data.names import SPLITS
from ..data.pack import Pack
from ..data.packing import describe_unreadable
from ..data.sampling import DEFAULT_SHAPE
from ..data.sources.base import PAPERS_LAYOUTS
from .tables import printable, table


def describe_pack(pack: Pack, advises: bool = True) -> list[RenderableType]:
    """Describe what was packed, how it was split, and what needs attention.

    With `advises`, it also says which settings would fit a pack that the defaults do not.
    """
    manifest = pack.manifest
    lines = _faults(manifest, manifest.audit)
    problems = (
        why_unfit(pack, split, DEFAULT_SHAPE) for split in SPLITS if manifest.splits[split].classes
    )
    if advises and (problem := next(filter(None, problems), None)):
        lines.append(f"The default {problem}")
    if lines:
        lines.append(f"The whole audit is in {pack.folder / MANIFEST}.")
    return [
        f"Pack {pack.folder}: {manifest.images:,} images of {manifest.classes} classes at "
        f"{manifest.size} px, digest {manifest.digest[:12]}",
        printable(f"Layout: {manifest.layout}. Split: {manifest.split_origin.description}."),
        _splits_table(manifest),
        *map(printable, _groups(manifest)),
        *map(printable, lines),
    ]


def _splits_table(manifest: Manifest) -> Table:
    made = table({"split": "left", "classes": "right", "images": "right", "in a class": "right"})
    for name, split in manifest.splits.items():
        fewest, most = min(split.counts, default=0), max(split.counts, default=0)
        spread = f"{fewest} to {most}" if fewest < most else str(most)
        made.add_row(name, str(len(split.classes)), f"{sum(split.counts):,}", spread)
    return made


def _groups(manifest: Manifest) -> list[str]:
    """Say which groups were found, and which classes cannot be scored across them."""
    how = (
        "If your photographs were taken in visits or bursts, give each its visit in a label "
        "file's `visit` column, or in a folder inside its class's folder."
    )
    if manifest.groups is None:
        if manifest.split_origin.is_named or manifest.layout.startswith(PAPERS_LAYOUTS):
            return ["Groups: none, as in the papers' episodes."]
        return [f"Groups: none, so scores will hold only for photographs like these. {how}"]
    sizes: Counter[int] = Counter()
    undivided = []
    for split in manifest.splits.values():
        sizes.update(split.groups or ())
        numbers = iter(split.groups or ())
        counts = zip(split.classes, split.counts, strict=True)
        undivided += [name for name, count in counts if len({*islice(numbers, count)}) == 1]
    found = f"Groups: {len(sizes):,}, from {' and '.join(manifest.group_sources)}."
    if 2 * len(undivided) > manifest.classes:
        lines = [f"{found} Most classes have only one, so scores will be within a group."]
    elif manifest.knows_visits:
        lines = [f"{found} A class's examples and queries will come from different groups."]
    else:
        alone = sum(size == 1 for size in sizes.values())
        lines = [
            f"{found} {alone:,} of them are single images. Too few images have a known visit, so "
            f"scores will hold only for photographs like these. {how}"
        ]
    if undivided:
        lines.append(
            f"Classes with only one group ({len(undivided):,}): {listing(sorted(undivided))}. To "
            "score such a class across groups, add photographs from another visit."
        )
    return lines


def _faults(manifest: Manifest, audit: Audit) -> list[str]:
    lines = []
    if small := {name: n for split in audit.small_classes.values() for name, n in split.items()}:
        lines.append(
            f"Classes too small for the default episodes, which take {audit.images_needed} images "
            f"of each: {listing(f'{name} ({size})' for name, size in small.items())}."
        )
    kinds = {
        "within a class, of which one is kept": audit.copies_within_a_class,
        "across classes, all left out": audit.copies_across_classes,
        "across splits, all left out": audit.copies_across_splits,
    }
    for kind, sets in kinds.items():
        if sets:
            cut = (paths if len(paths) <= 3 else [*paths[:3], "..."] for paths in sets)
            lines.append(f"Copies of one image {kind}: {listing(map(' = '.join, cut), 3)}.")
    if audit.unreadable:
        counted = describe_unreadable(audit.unreadable)
        lines.append(f"Unreadable, and skipped ({counted}): {listing(audit.unreadable, 3)}.")
    told = {path for sets in kinds.values() for paths in sets for path in paths}
    told.update(audit.unreadable)
    if rest := [f"{path} ({why})" for path, why in manifest.left_out.items() if path not in told]:
        lines.append(f"Also left out: {listing(rest, 3)}.")
    return lines
