"""Writing a comparison's page and files, and a copy of its table into MLflow."""

import logging
from pathlib import Path

from ...comparison.records import ComparisonState
from ...comparison.stored import REPEAT_FILE, repeat_file
from ...data.destinations import Destination
from ...tracking.comparison_runs import comparison_run
from ...workspace import Workspace
from ..report.drawing import styled
from ..report.latex import latex_text
from ..report.page import PAGE, part_patterns, report_files, without_links
from ..report.parts import Chapter, Document, Section
from ..report.table_files import markdown, markdown_text
from .main_table import failures, findings, main_table
from .protocol import protocol
from .searches import expected_best_figure, settings_table

log = logging.getLogger(__name__)


def comparison_destination(folder: Path) -> Destination:
    parts = part_patterns("", ["comparison", "settings"], ["expected-best"])
    return Destination(
        folder, "compare", [PAGE, REPEAT_FILE, "protocol.md", "protocol.tex", *parts]
    )


def write_comparison(workspace: Workspace, state: ComparisonState, out: Destination) -> list[Path]:
    """Write a comparison's page and files, and copy its table into MLflow."""
    record, table = state.record, main_table(state.record)
    paragraph = protocol(record)
    drafts = {"protocol.md": markdown_text(paragraph), "protocol.tex": latex_text(paragraph)}
    repeat = (
        f"{REPEAT_FILE} has each cell's chosen settings, the packs' digests and the versions. "
        "Given that file, `fewsweep compare` trains the final runs again, without searching."
    )
    documents = [
        Document("A paragraph to adapt", paragraph, {k: f"{v}\n" for k, v in drafts.items()}),
        Document("To repeat it", repeat, {REPEAT_FILE: repeat_file(record, out.folder)}),
    ]
    with styled():
        sections = [
            Section("On the test classes", [*findings(record), table, *failures(record)]),
            Section("The searches", [*expected_best_figure(record), *settings_table(record)]),
            Section("The protocol", documents),
        ]
        files = report_files(state.name, [Chapter("", state.name, sections)])
    out.replace(files)
    try:
        run = comparison_run(workspace, state)
        run.describe(markdown(table))
        run.attach(PAGE, without_links(files[PAGE]))
        run.attach("comparison.csv", files["tables/comparison.csv"].decode())
    except Exception as error:  # each store fails in a way of its own, and the files stand
        log.warning("MLflow did not take the table. %s", str(error).partition("\n")[0])
    return [out.folder / name for name in files]
