"""`ui`."""

import atexit
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Self

from ...models.errors import FewsweepError
from ..reporting.console import progress_console, say
from ..tracking.ui import serve_ui, view_links
from ..workspace import Workspace
from . import options as opt
from .arguments import public
from .options import Option
from .result import Result

# MLflow applies a saved view once, and keeps its mode in the browser, where no server can set it.
_RESTORING = (
    "If a click lands in GenAI, with no trials, click Model training at the top left; once is "
    "enough. After Back or a reload, pick the view again from the menu at the top right."
)


@dataclass(frozen=True, kw_only=True, repr=False)
class UiResult(Result):
    """MLflow's UI. It is served until `stop`, the end of a `with` block, or Python's exit."""

    address: str
    links: dict[str, str]  # each of the latest sweeps, with the address of its saved view
    _server: "subprocess.Popen[bytes] | None"
    _cleanup: ExitStack

    @property
    def is_local(self) -> bool:
        """Whether it was started here, and is not a server that $MLFLOW_TRACKING_URI names."""
        return self._server is not None

    def wait(self) -> None:
        """Block for as long as it is served."""
        if self._server and self._server.poll() is None and self._server.wait():
            raise FewsweepError("MLflow's UI stopped. Its output is in the workspace's ui.log.")

    def stop(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


@public
def ui(
    *,
    port: Annotated[int, Option("The port on 127.0.0.1.", "N", min=1, max=65535)] = 5000,
    workspace: opt.Workspace = None,
) -> UiResult:
    """Compare the trials in MLflow's UI, on this machine only.

    In Python, it returns once the UI answers.
    """
    work_dir = Workspace.at(workspace)
    say(progress_console(), "Starting MLflow's UI")
    with ExitStack() as stack:
        address, server = stack.enter_context(serve_ui(work_dir, port))
        links = view_links(work_dir, address)
        cleanup = stack.pop_all()
    atexit.register(cleanup.close)
    text = [f"MLflow is at {address}", *(f"  {name}: {link}" for name, link in links.items())]
    if links:
        text.append(_RESTORING)
    return UiResult(address=address, links=links, _server=server, _cleanup=cleanup, _text=text)
