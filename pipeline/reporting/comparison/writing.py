"""Writing a comparison's page and files, and a copy of its table into MLflow."""

import logging
import os
from pathlib import Path

from ....models.errors import InputError
from ....models.files import write_whole
from ...comparison.repeat_file import REPEAT_FILE, is_repeat_file, repeat_file
from ...comparison.state import ComparisonState
from ...tracking.comparison_runs import comparison_run
from ...workspace import Workspace
from ..report.drawing import styled
from ..report.latex import latex_text
from ..report.page import PAGE, report_files, require_replaceable, without_links
from ..report.parts import Chapter, Document, Section
from ..report.table_files import markdown, markdown_text
from .main_table import failures, findings, main_table
from .protocol import protocol
from .searches import expected_best_figure, settings_table

log = logging.getLogger(__name__)


def require_writable(folder: Path) -> None:
    """Before the work, which may take days."""
    require_replaceable(folder)
    above = next(each for each in (folder, *folder.parents) if each.exists())
    if not above.is_dir() or not os.access(above, os.W_OK):
        raise InputError(f"{folder} cannot be written, because of {above}. Give another --out.")
    if (path := folder / REPEAT_FILE).exists() and not is_repeat_file(path):
        raise InputError(f"{path} was not written by fewsweep, and would be lost. Move it.")


def write_comparison(workspace: Workspace, state: ComparisonState, folder: Path) -> list[Path]:
    record, table = state.record, main_table(state.record)
    paragraph = protocol(record)
    drafts = {"protocol.md": markdown_text(paragraph), "protocol.tex": latex_text(paragraph)}
    repeat = (
        f"{REPEAT_FILE} has each cell's chosen settings, the packs' digests and the versions. "
        "Given that file, `fewsweep compare` trains the final runs again, without searching."
    )
    documents = [
        Document("A paragraph to adapt", paragraph, {k: f"{v}\n" for k, v in drafts.items()}),
        Document("To repeat it", repeat, {REPEAT_FILE: repeat_file(record, folder)}),
    ]
    with styled():
        sections = [
            Section("On the test classes", [*findings(record), table, *failures(record)]),
            Section("The searches", [*expected_best_figure(record), *settings_table(record)]),
            Section("The protocol", documents),
        ]
        files = report_files(state.name, [Chapter("", state.name, sections)])
    write_whole({folder / name: contents for name, contents in files.items()})
    try:
        run = comparison_run(workspace, state)
        run.describe(markdown(table))
        run.attach(PAGE, without_links(files[PAGE]))
        run.attach("comparison.csv", files["tables/comparison.csv"].decode())
    except Exception as error:  # each store fails in a way of its own, and the files stand
        log.warning("MLflow did not take the table. %s", str(error).partition("\n")[0])
    return [folder / name for name in files]
