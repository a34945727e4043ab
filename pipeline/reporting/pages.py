"""HTML pages, in which users' text stays text."""

from pathlib import Path

import jinja2

from .tables import printable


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
