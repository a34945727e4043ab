"""An inspection's findings: a page of thumbnails, a CSV of fixes, and a summary."""

import base64
import csv
import hashlib
import io
from pathlib import Path

from ...models.errors import InputError
from ...models.files import write_whole
from ...models.images import UnreadableImage, thumbnail
from ..data.fixes import DROP, RELABEL
from ..data.progress import no_progress
from ..data.threads import in_parallel
from ..inspection.findings import MAX_SHOWN, Findings, Photo
from .pages import render_page, require_own_page
from .report.parts import counted
from .tables import printable, spreadsheet_text

PAGE, FIXES = "inspection.html", "fixes.csv"

_SUSPECTS_PRINTED, _COPIES_SHOWN = 5, 10


def require_writable(folder: Path) -> None:
    """The page has the checksum of the CSV as it was written, which shows an hour's editing."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    require_own_page(page := folder / PAGE)
    if (fixes := folder / FIXES).exists():
        checksum = hashlib.sha256(fixes.read_bytes()).hexdigest().encode()
        if not page.exists() or checksum not in page.read_bytes()[:2000]:
            raise InputError(f"{fixes} has been edited, and would be lost. Give another --out.")


def write_findings(found: Findings, folder: Path, repack: str) -> None:
    fixes = _fixes(found)
    rows = [copies[:_COPIES_SHOWN] for copies in found.near_copies[:MAX_SHOWN]]
    rows += [[each.photo, *each.suggested, *each.labelled] for each in found.evidence]
    shown = list({photo for row in rows for photo in row})
    pictures = dict(zip(shown, in_parallel(_picture, shown, "", no_progress), strict=True))
    page = render_page(
        Path(__file__).with_suffix(".html"),
        found=found,
        most=MAX_SHOWN,
        summary=_summary(found),
        repack=repack,
        checksum=hashlib.sha256(fixes).hexdigest(),
        pictures=pictures,
        most_copies=_COPIES_SHOWN,
    )
    require_writable(folder)  # again, since it may have been edited meanwhile
    write_whole({folder / PAGE: page, folder / FIXES: fixes})


def _picture(photo: Photo) -> str:
    try:
        return base64.b64encode(thumbnail(photo.file)).decode()
    except UnreadableImage:  # it has gone since it was packed
        return ""


def _fixes(found: Findings) -> bytes:
    rows: dict[str, list[str | float]] = {
        photo.name: [photo.label, "", DROP, "", f"a copy of {copies[0].name}"]
        for copies in found.near_copies
        for photo in copies[1:]
    }
    # It takes the place of the earlier file, so what the user decided there must stand.
    for name, (_, old, new) in found.earlier.items():
        rows.setdefault(name, [old, new or "", RELABEL if new else DROP, "", "fixed before"])[0] = (
            old
        )
    for each in found.suspects:
        rows.setdefault(each.image, [each.label, each.suggested, each.action, each.score, "label"])
    writer = csv.writer(out := io.StringIO())
    writer.writerow(["image", "label", "suggested", "action", "score", "reason"])
    for row in ([name, *rest] for name, rest in rows.items()):
        writer.writerow(spreadsheet_text(c) if isinstance(c, str) else c for c in row)
    return out.getvalue().encode("utf-8-sig")  # or Excel would not read it as UTF-8


def _summary(found: Findings) -> list[str]:
    sure = sum(each.action == RELABEL for each in found.suspects)
    return [
        f"Near-copies: {counted(len(found.near_copies), 'set')}, {found.leaks:,} of them across "
        "splits.",
        f"Labels: {len(found.suspects):,} of {counted(found.images, 'image')} fit another class "
        f"better than their own, {sure:,} of them by far.",
    ]


def describe_findings(found: Findings, folder: Path, repack: str) -> list[str]:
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
