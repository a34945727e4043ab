"""A pack in words: what was read, its splits, and what needs attention."""

from rich.console import RenderableType
from rich.table import Table

from ...models.errors import listing
from ..data.episodes import why_unfit
from ..data.manifest import MANIFEST, Audit, Manifest
from ..data.names import SPLITS
from ..data.pack import Pack
from ..data.packing import describe_unreadable
from ..data.sampling import DEFAULT_SHAPE
from .tables import printable, table


def describe_pack(pack: Pack) -> list[RenderableType]:
    """Describe what was packed, how it was split, and what needs attention."""
    manifest = pack.manifest
    lines = _faults(manifest, manifest.audit)
    problems = (
        why_unfit(pack, split, DEFAULT_SHAPE) for split in SPLITS if manifest.splits[split].classes
    )
    if problem := next(filter(None, problems), None):
        lines.append(f"The default {problem}")
    if lines:
        lines.append(f"The whole audit is in {pack.folder / MANIFEST}.")
    return [
        f"Pack {pack.folder}: {manifest.images:,} images of {manifest.classes} classes at "
        f"{manifest.size} px, digest {manifest.digest[:12]}",
        printable(f"Layout: {manifest.layout}. Split: {manifest.split_origin.description}."),
        _splits_table(manifest),
        *map(printable, lines),
    ]


def _splits_table(manifest: Manifest) -> Table:
    made = table({"split": "left", "classes": "right", "images": "right", "in a class": "right"})
    for name, split in manifest.splits.items():
        fewest, most = min(split.counts, default=0), max(split.counts, default=0)
        spread = f"{fewest} to {most}" if fewest < most else str(most)
        made.add_row(name, str(len(split.classes)), f"{sum(split.counts):,}", spread)
    return made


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
