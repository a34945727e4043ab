"""An inspection's findings: a page to decide on them, a CSV of fixes, and a summary."""

from pathlib import Path

from ...models.images import UnreadableImage, as_jpeg, shown
from ..data.destinations import Destination
from ..data.fixes import DROP, KEEP, RELABEL
from ..data.progress import in_parallel, no_progress
from ..inspection.findings import MAX_SHOWN, Findings, Photo
from .tables import counted, csv_text, printable, render_page, spreadsheet_row, spreadsheet_text

PAGE, FIXES = "inspection.html", "fixes.csv"

_SUSPECTS_PRINTED, _COPIES_SHOWN = 5, 10
# The areas of the pictures, which can be enlarged. Those to decide on get more of the page's bytes.
_DECIDED_PIXELS, _EXAMPLE_PIXELS, _QUALITY = 480**2, 320**2, 75
_HEADINGS = ["image", "label", "suggested", "action", "score", "reason"]


def write_findings(found: Findings, out: Destination, fixes_path: Path, repack: str) -> None:
    """Write the page and the CSV of fixes. `repack` applies the fixes that are at `fixes_path`."""
    decided = [photo for each in found.near_copies[:MAX_SHOWN] for photo in each[:_COPIES_SHOWN]]
    decided += [each.photo for each in found.evidence]
    examples = [photo for each in found.evidence for photo in (*each.suggested, *each.labelled)]
    areas = dict.fromkeys(examples, _EXAMPLE_PIXELS) | dict.fromkeys(decided, _DECIDED_PIXELS)
    pictures = in_parallel(lambda photo: _picture(photo, areas[photo]), [*areas], "", no_progress)
    fixes = _fixes(found)
    rows = [[name, *rest] for name, rest in fixes.items()]
    # The copy that is kept has no row in the CSV. The page saves one if it is decided on.
    for photo in decided:
        fixes.setdefault(photo.name, [photo.label, "", KEEP, "", "a copy"])
    page = render_page(
        "inspection.html",
        found=found,
        most=MAX_SHOWN,
        most_copies=_COPIES_SHOWN,
        summary=_summary(found),
        repack=repack,
        pictures=dict(zip(areas, pictures, strict=True)),
        places={name: (place, label) for place, (name, (label, *_)) in enumerate(fixes.items())},
        fixes_path=str(fixes_path),
        fixes={
            "headings": _HEADINGS,
            "rows": [spreadsheet_row([name, *rest]) for name, rest in fixes.items()],
            "written": len(rows),
            "classes": [(printable(name), spreadsheet_text(name)) for name in found.classes],
        },
    )
    # With the mark at its start, Excel reads the file as UTF-8.
    out.replace({PAGE: page, FIXES: csv_text([_HEADINGS, *rows]).encode("utf-8-sig")})


def _picture(photo: Photo, area: int) -> bytes:
    try:
        return as_jpeg(shown(photo.file, area), _QUALITY)
    except UnreadableImage:  # it has gone since it was packed
        return b""


def _fixes(found: Findings) -> dict[str, list[str | float]]:
    """Map each image that has a row in the CSV to the other cells of that row."""
    rows: dict[str, list[str | float]] = {}
    for copies in found.near_copies:
        for photo in copies:
            other = copies[1] if photo == copies[0] else copies[0]
            if photo.name in found.spare:
                rows[photo.name] = [photo.label, "", DROP, "", f"a copy of {other.name}"]
    for each in found.suspects:
        reason = rows[each.image][-1] if each.image in rows else "label"
        rows[each.image] = [each.label, each.suggested, each.action, each.score, reason]
    # This file replaces the user's earlier one, so their decisions carry over.
    for name, (_, old, new) in found.earlier.items():
        if new == old:
            rows.setdefault(name, [old, "", KEEP, "", ""])[-1] = "kept before"
        else:
            rows[name] = [old, new or "", RELABEL if new else DROP, "", "fixed before"]
    return rows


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
        f"Decide on them in {folder / PAGE}, and save its fixes over {FIXES} there. Then:",
        f"  {repack}",
    ]
