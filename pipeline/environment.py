"""What fewsweep needs of the process that it runs in, and what it changes there."""

import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..models.errors import FewsweepError

ON_WINDOWS = (
    "fewsweep needs Linux or macOS. On Windows, install it inside WSL (`wsl --install`), "
    "where NVIDIA's GPUs work too."
)

# Left alone, MLflow sends telemetry, fetches a model catalogue, and retries a dead server for four
# minutes. It also copies any uv project that it finds into a saved model. onnxruntime sends
# telemetry too.
_LIBRARY_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_UV_AUTO_DETECT": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
# These are read once, on import, so they would last beyond our call in a user's process.
_QUIET_LIBRARIES = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
}
# MAGMA would make training wait for the GPU. PyTorch reads this on import, and its function for the
# same choice prints a warning.
TORCH_SETTINGS = {"TORCH_LINALG_PREFER_CUSOLVER": "1"}

_lock = threading.Lock()
_open_contexts = 0
_undo = ExitStack()
_is_dedicated = False


def require_posix() -> None:
    if sys.platform == "win32":
        raise FewsweepError(ON_WINDOWS)


@contextmanager
def library_settings() -> Iterator[None]:
    """Quiet MLflow, and set the variables that the user has not, until the last context closes."""
    global _open_contexts
    with _lock:
        if not _open_contexts:
            for name in _LIBRARY_SETTINGS.keys() - os.environ.keys():
                os.environ[name] = _LIBRARY_SETTINGS[name]
                _undo.callback(os.environ.pop, name, None)
            log = logging.getLogger("mlflow")
            _undo.callback(log.setLevel, log.level or logging.INFO)  # which is MLflow's default
            log.setLevel(logging.ERROR)
        _open_contexts += 1
    try:
        yield
    finally:
        with _lock:
            _open_contexts -= 1
            if not _open_contexts:
                _undo.close()


@contextmanager
def dedicated_process() -> Iterator[None]:
    """Declare that this process runs fewsweep alone: the command line, or a sweep's driver.

    Only such a process has its allocator tuned, its signals handled, and Ray started in it.
    """
    global _is_dedicated
    # Matplotlib would otherwise leave its list of fonts in the user's home.
    fonts = Path(tempfile.gettempdir(), f"fewsweep_fonts_{os.getuid()}")
    for name, value in (_QUIET_LIBRARIES | TORCH_SETTINGS | {"MPLCONFIGDIR": fonts}).items():
        os.environ.setdefault(name, str(value))
    _is_dedicated = True
    try:
        with library_settings():
            yield
    finally:
        _is_dedicated = False


def is_dedicated_process() -> bool:
    return _is_dedicated
