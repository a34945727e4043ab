"""HTML pages, in which users' text stays text."""

from pathlib import Path

import jinja2

from ...models.errors import InputError
from .tables import printable

_SIGNATURE = b'<meta name="generator" content="fewsweep">'


def render_page(template: Path, **values: object) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template.parent),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(value) if _is_text(value) else value,
    )
    return environment.get_template(template.name).render(**values).encode()


def _is_text(value: object) -> bool:
    """A macro's result is a string too, but it is HTML."""
    return isinstance(value, str) and not hasattr(value, "__html__")


def require_own_page(page: Path) -> None:
    """Before it is written over."""
    if page.exists() and page.stat().st_size and _SIGNATURE not in page.read_bytes()[:1000]:
        raise InputError(f"{page} was not written by fewsweep, and would be lost. Move it.")
