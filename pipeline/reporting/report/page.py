"""A report as files: the page, which holds all that it shows, and each table and figure."""

import re
from collections.abc import Sequence

from ..pages import render_page
from .drawing import render, stack_panels
from .parts import Chapter, Document, Figure, Part, Table, split_bold
from .table_files import table_files

PAGE = "report.html"


def report_files(
    title: str, chapters: Sequence[Chapter], kinds: Sequence[str] = ("png", "pdf")
) -> dict[str, bytes]:
    """Render the page and each table and figure, by their paths in the report's folder."""
    files: dict[str, bytes] = {}
    own: dict[int, dict[str, bytes]] = {}  # by a part's id
    for chapter in chapters:
        for part in (part for section in chapter.sections for part in section.parts):
            own[id(part)] = _files(chapter.folder, part, kinds)
            files |= own[id(part)]

    def pictures(figure: Figure) -> tuple[int, bytes, bytes | None]:
        """Return a figure's width in the page, and its PNGs for a wide screen and a phone."""
        width = round(figure.drawing.get_figwidth() * 105)
        narrow = None if figure.is_grid else render(stack_panels(figure.drawing), "png")
        return width, next(iter(own[id(figure)].values())), narrow

    page = render_page(
        "report.html",
        title=title,
        chapters=chapters,
        pictures=pictures,
        files_of=lambda part: own[id(part)],
        split_bold=split_bold,
    )
    return files | {PAGE: page}


def part_patterns(folder: str, tables: Sequence[str], figures: Sequence[str] = ()) -> list[str]:
    """List the paths of the files of tables and figures with these names, which may be globs."""
    return [
        *(f"tables/{folder}{name}.{kind}" for name in tables for kind in ("md", "tex", "csv")),
        *(f"figures/{folder}{name}.{kind}" for name in figures for kind in ("png", "pdf")),
    ]


def _files(folder: str, part: Part, kinds: Sequence[str]) -> dict[str, bytes]:
    if isinstance(part, Figure):
        return {f"figures/{folder}{part.name}.{kind}": render(part.drawing, kind) for kind in kinds}
    if isinstance(part, Table):
        return {f"tables/{folder}{name}": text.encode() for name, text in table_files(part).items()}
    texts = part.files if isinstance(part, Document) else {}
    return {name: text.encode() for name, text in texts.items()}


def without_links(page: bytes) -> str:
    """Remove the links to files, for a copy of the page that has none beside it."""
    return re.sub(r'<p class="files">.*\n', "", page.decode())
