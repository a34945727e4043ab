"""An inspection's findings: a page of thumbnails, a CSV of fixes, and a summary."""

from pathlib import Path

from ...models.images import UnreadableImage, thumbnail
from ..data.destinations import Destination
from ..data.fixes import DROP, KEEP, RELABEL
from ..data.progress import in_parallel, no_progress
from ..inspection.findings import MAX_SHOWN, Findings, Photo
from .tables import counted, csv_text, printable, render_page

PAGE, FIXES = "inspection.html", "fixes.csv"

_SUSPECTS_PRINTED, _COPIES_SHOWN = 5, 10


def write_findings(found: Findings, out: Destination, repack: str) -> None:
    """Write the page and the CSV of fixes. `repack` is the command that applies the fixes."""
    rows = [copies[:_COPIES_SHOWN] for copies in found.near_copies[:MAX_SHOWN]]
    rows += [[each.photo, *each.suggested, *each.labelled] for each in found.evidence]
    shown = list({photo for row in rows for photo in row})
    pictures = dict(zip(shown, in_parallel(_picture, shown, "", no_progress), strict=True))
    page = render_page(
        "inspection.html",
        found=found,
        most=MAX_SHOWN,
        summary=_summary(found),
        repack=repack,
        pictures=pictures,
        most_copies=_COPIES_SHOWN,
    )
    out.replace({PAGE: page, FIXES: _fixes(found)})


def _picture(photo: Photo) -> bytes:
    try:
        return thumbnail(photo.file)
    except UnreadableImage:  # it has gone since it was packed
        return b""


def _fixes(found: Findings) -> bytes:
    rows: dict[str, list[str | float]] = {}
    for copies in found.near_copies:
        for photo in copies:
            other = copies[1] if photo == copies[0] else copies[0]
            if photo.name in found.spare:
                rows[photo.name] = [photo.label, "", DROP, "", f"a copy of {other.name}"]
    for each in found.suspects:
        rows.setdefault(each.image, [each.label, each.suggested, each.action, each.score, "label"])
    # This file replaces the user's earlier one, so their decisions carry over.
    for name, (_, old, new) in found.earlier.items():
        if new == old:
            rows.setdefault(name, [old, "", KEEP, "", ""])[-1] = "kept before"
        else:
            rows[name] = [old, new or "", RELABEL if new else DROP, "", "fixed before"]
    headings = ["image", "label", "suggested", "action", "score", "reason"]
    text = csv_text([headings, *([name, *rest] for name, rest in rows.items())])
    return text.encode("utf-8-sig")  # or Excel would not read it as UTF-8


def _summary(found: Findings) -> list[str]:
    sure = sum(each.action == RELABEL for each in found.suspects)
    return [
        f"Near-copies: {counted(len(found.near_copies), 'set')}, {found.leaks:,} of them across "
        "splits.",
        f"Labels: {len(found.suspects):,} of {counted(found.images, 'image')} fit another class "
        f"better than their own, {sure:,} of them by far.",
    ]


def describe_findings(found: Findings, folder: Path, repack: str) -> list[str]:
    """Summarise the findings for a terminal, and say what to do next."""
    worst = (
        printable(f"  {each.image}: labelled {each.label}, but looks like {each.suggested}")
        for each in found.suspects[:_SUSPECTS_PRINTED]
    )
    if not found.suspects and not found.near_copies:
        return _summary(found)
    return [
        *_summary(found),
        *worst,
        f"Look at them in {folder / PAGE}, and correct each action in {FIXES}. Then:",
        f"  {repack}",
    ]
