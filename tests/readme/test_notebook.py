"""The manual's notebook, as it stands, in a real kernel."""

from pathlib import Path

import nbformat
import pytest

import fewsweep
from kernel import jupyter, shown

NOTEBOOK = Path(__file__).parents[2] / "docs" / "quickstart.ipynb"


@pytest.mark.slow
def test_it_goes_from_a_folder_to_a_prediction(in_process):
    notebook = nbformat.read(NOTEBOOK, 4)
    with jupyter(notebook) as client:
        for place, cell in enumerate(notebook.cells):
            client.execute_cell(cell, place)
    _, *results, label = (cell for cell in notebook.cells if cell.cell_type == "code")
    assert all("<table" in shown(cell) for cell in results)
    species = label.outputs[-1].data["text/plain"].strip("'")
    assert Path("photos", species).is_dir() and f">{species}</td>" in shown(results[-1])
    assert fewsweep.promote("birds").test_accuracy > 0.5
    outputs = (output for cell in (*results, label) for output in cell.outputs)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
