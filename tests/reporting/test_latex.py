"""Tables through a real LaTeX."""

import shutil
import subprocess
from pathlib import Path

import pytest

from fewsweep.pipeline.reporting.report.parts import Bold, Table, latex

SETTINGS = "encoder=hf:facebook/dinov2-small relation_loss=cross_entropy bilinear_dim=1024"
ROWS = {
    "leaderboard": {
        "Trial": "12",
        "Method": "matchingnet †",
        "Episodes": "10,000",
        "Accuracy": "60.2 ± 0.9",
        "Behind trial 3": "10.3 ± 12.2",
        "Verdict": "within noise",
        "Settings": SETTINGS,
    },
    "comparison": {"Method": "<b>&_%$=1+1"}
    | {f"[R&D] → MW{n}, 1-shot": Bold("60.2 ± 10.9", " (50.1)") for n in range(9)},
    "confusion": {
        "Class": "W" * 40,
        "Taken for": "Acura_Integra_Type_R_2001_" * 2,
        "Share": "9.0%",
    },
}


@pytest.mark.parametrize("layout", ["onecolumn", "twocolumn"])
def test_no_table_runs_past_its_line(layout):
    if not shutil.which("pdflatex"):
        pytest.skip("needs `pdflatex` with booktabs on the PATH")
    tables = [latex(Table(name, name, [row] * 2, [], [SETTINGS])) for name, row in ROWS.items()]
    floats = (rf"\begin{{{k}}}{t}\end{{{k}}}" for t in tables for k in ("table", "table*"))
    head = rf"\documentclass[{layout}]{{article}}\usepackage{{booktabs}}\begin{{document}}Text."
    Path("paper.tex").write_text("\n".join([head, *floats, r"\end{document}"]))
    command = ["pdflatex", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and r"Overfull \hbox" not in done.stdout, done.stdout
