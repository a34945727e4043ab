"""A real Jupyter kernel, on sockets that are files."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import nbformat
from jupyter_client import KernelManager
from nbclient import NotebookClient


@contextmanager
def jupyter(notebook):
    """Yields a client whose `execute_cell` runs one of the notebook's cells, in this folder."""
    # Not pytest's folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        manager = KernelManager(transport="ipc", ip=str(Path(folder, "kernel")))
        manager.client_class = "jupyter_client.asynchronous.AsyncKernelClient"
        client = NotebookClient(notebook, manager, timeout=600)
        ours = ("RAY_", "MLFLOW_")
        environment = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        with client.setup_kernel(env=environment | {"IPYTHONDIR": folder}, cleanup_kc=True):
            yield client


def notebook_of(*sources):
    return nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))


def shown(cell):
    """All the HTML in a cell's outputs."""
    return "".join(output.get("data", {}).get("text/html", "") for output in cell.outputs)
