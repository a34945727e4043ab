"""A report as files: the page, which holds all that it shows, and each table and figure."""

import base64
from collections.abc import Sequence
from pathlib import Path

from ....models.errors import InputError
from ..pages import render_page, require_own_page
from .drawing import render
from .parts import Chapter, Figure, Table
from .table_files import table_files

PAGE = "report.html"


def report_files(
    title: str, chapters: Sequence[Chapter], kinds: Sequence[str] = ("png", "pdf")
) -> dict[str, bytes]:
    """By their paths in the report's folder."""
    files = {}
    for chapter in chapters:
        for part in (part for section in chapter.sections for part in section.parts):
            if isinstance(part, Table):
                for name, text in table_files(part).items():
                    files[f"tables/{chapter.folder}{name}"] = text.encode()
            elif isinstance(part, Figure):
                files |= {_path(chapter, part, kind): render(part.drawing, kind) for kind in kinds}

    def picture(chapter: Chapter, figure: Figure) -> str:
        return base64.b64encode(files[_path(chapter, figure, "png")]).decode()

    template = Path(__file__).with_suffix(".html")
    return files | {PAGE: render_page(template, title=title, chapters=chapters, picture=picture)}


def _path(chapter: Chapter, figure: Figure, kind: str) -> str:
    return f"figures/{chapter.folder}{figure.name}.{kind}"


def require_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    require_own_page(folder / PAGE)
