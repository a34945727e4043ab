"""A report as files: the page, which holds all that it shows, and each table and figure."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from ....models.errors import InputError
from ..tables import printable
from .drawing import render
from .parts import Chapter, Figure, Table
from .table_files import table_files

PAGE = "report.html"

_SIGNATURE = b'<meta name="generator" content="fewsweep">'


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

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
    )
    template = environment.get_template("page.html")
    page = template.render(title=title, chapters=chapters, picture=picture)
    return files | {PAGE: page.encode()}


def _path(chapter: Chapter, figure: Figure, kind: str) -> str:
    return f"figures/{chapter.folder}{figure.name}.{kind}"


def require_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    page = folder / PAGE
    if page.exists() and _SIGNATURE not in page.read_bytes()[:1000]:
        raise InputError(f"{page} was not written by fewsweep, and would be lost. Move it.")
