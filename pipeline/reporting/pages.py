"""HTML pages, in which users' text stays text."""

import base64
from pathlib import Path

from .tables import printable


def render_page(template: str, **values: object) -> bytes:
    """Fill in one of this package's HTML templates, and escape the values."""
    import jinja2  # late, so that commands without a page start sooner

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(value) if _is_text(value) else value,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template(template).render(**values).encode()


def _is_text(value: object) -> bool:
    """Whether a value is plain text. A macro's result is a string too, but it is HTML."""
    return isinstance(value, str) and not hasattr(value, "__html__")
