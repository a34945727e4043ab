"""What the driver and its workers send each other."""

from pathlib import Path

from pydantic import BaseModel

from ...models.code import MethodCode
from ...models.settings import Value
from ..training.results import Evaluation
from .node import Needs
from .resources import Share


class Job(BaseModel):
    number: int
    params: dict[str, Value]
    code: MethodCode | None
    share: Share
    needs: Needs
    cache: Path | None  # the workspace's, for a worker on the driver's own private Ray


class Start(BaseModel):
    node: str  # Ray's id
    host: str
    device: str


class Report(BaseModel):
    number: int
    start: Start | None = None
    episodes: int = 0
    evaluation: Evaluation | None = None
    is_last: bool = False  # which comes early if the network has nothing to learn
    failure: str | None = None  # the trial's own, which ends it
    traceback: str | None = None
    is_gpu_error: bool = False
    obstacle: str | None = None  # the machine's, which stops the sweep and leaves it unfinished
