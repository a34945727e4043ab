"""Drawing a report: the look that its figures share, and rendering its page and files."""

import io
import logging
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.lines import Line2D

from ....models.errors import listing
from ..tables import printable, render_page
from .parts import Chapter, Document, Figure, Part, Table, split_bold, table_files

log = logging.getLogger(__name__)


# Okabe and Ito's colours, which stay apart for colour-blind readers, and then others.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00", "#56b4e9", "#8c564b")
COLUMNS = 3
GREY = "#666666"
ACCURACY = "Validation accuracy (%)"

_PHONE_INCHES, _TALLEST_PANEL = 3.7, 3.6
_SHAPES = "osD^v"
# For scripts that matplotlib's own font lacks.
_WIDE_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Arial Unicode MS", "Droid Sans Fallback")

PAGE = "report.html"


@contextmanager
def styled() -> Iterator[None]:
    """Apply our Matplotlib settings. Figures must be both made and rendered in this context."""
    installed = font_manager.get_font_names()
    with matplotlib.rc_context(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                "text.parse_math": False,  # a $ in a class's name is a $
                "font.family": ["DejaVu Sans", *(f for f in _WIDE_FONTS if f in installed)],
                "font.size": 9,
                "axes.titlesize": 10,
                "axes.spines.top": False,
                "axes.spines.right": False,
                "legend.frameon": False,
                "pdf.fonttype": 42,  # publishers refuse Type 3
            }
        )
        yield
    codes = (re.match(r"Glyph (\d+)", str(warning.message)) for warning in caught)
    if missing := sorted({chr(int(code[1])) for code in codes if code}):
        message = "Figures show boxes for %s. Noto Sans CJK, if installed, is used for its scripts."
        log.warning(message, listing(missing))


def panels(
    count: int, width: float, height: float, columns: int = COLUMNS
) -> tuple[Drawing, list[Axes]]:
    """Make a figure of `count` panels, each of `width` by `height` inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Drawing((width * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def shape(place: int) -> str:
    """Choose a series' marker, which tells series apart when there are more than colours."""
    return _SHAPES[place // len(COLOURS) % len(_SHAPES)]


class _Wrapper(textwrap.TextWrapper):
    wordsep_re = re.compile(r"(\s+|(?<=[_-]))")  # folders' names have underscores for spaces


def label(text: str, width: int = 40, lines: int = 1) -> str:
    """Fit a user's text to a width. It is cut in the middle, as names often differ at the end."""
    whole, wrapper = printable(text), _Wrapper(width)
    for kept in range(min(len(whole), width * lines), 0, -1):
        short = f"{whole[: kept // 2]}…{whole[-((kept + 1) // 2) :]}"
        if len(wrapped := wrapper.wrap(whole if kept == len(whole) else short)) <= lines:
            return "\n".join(wrapped)
    return whole


def add_legend(figure: Drawing, handles: list[Line2D]) -> None:
    columns = _legend_columns(figure.get_figwidth(), [str(each.get_label()) for each in handles])
    figure.legend(handles=handles, loc="outside lower center", ncols=columns)


def _legend_columns(inches: float, texts: list[str]) -> int:
    return max(1, int(inches / (0.7 + 0.075 * max(map(len, texts), default=0))))


def stack_panels(figure: Drawing) -> Drawing:
    """Rearrange a figure as one narrow column, so that its text can be read on a phone."""
    placed = [(axes, spec) for axes in figure.axes if (spec := axes.get_subplotspec())]
    height = min(figure.get_figheight() / placed[0][1].get_geometry()[0], _TALLEST_PANEL)
    grid = figure.add_gridspec(len(placed), 1)
    for row, (axes, _) in enumerate(placed):
        axes.set_subplotspec(grid[row, 0])
        axes.set_ylabel(axes.get_ylabel() or placed[0][0].get_ylabel())
    legends, figure.legends, height = figure.legends, [], height * len(placed)
    for legend in legends:
        texts = [text.get_text() for text in legend.get_texts()]
        columns = _legend_columns(_PHONE_INCHES, texts)
        handles = [handle for handle in legend.legend_handles if handle]
        figure.legend(handles, texts, loc="outside lower center", ncols=columns)
        height += 0.2 * math.ceil(len(texts) / columns)
    figure.set_size_inches(_PHONE_INCHES, height)
    return figure


def render(figure: Drawing, kind: str) -> bytes:
    out = io.BytesIO()
    figure.savefig(out, format=kind, dpi=150)
    return out.getvalue()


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
    """Remove a page's links, for MLflow: it has no files there, and its frame follows no link."""
    return re.sub(r'<p class="files">.*?\n|<nav>.*?</nav>', "", page.decode(), flags=re.DOTALL)
