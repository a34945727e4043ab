"""What the driver and its workers send each other."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ....models.method_code import MethodCode
from ....models.pretrained.identity import PretrainedIdentity
from ....models.settings import Value
from ...training.scores import Evaluation, Reading
from .node_requirements import NodeRequirements
from .resources import TrialResources


class Job(BaseModel):
    number: int  # which its reports carry
    params: dict[str, Value]
    resources: TrialResources
    requirements: NodeRequirements
    cache: Path | None  # the workspace's on a private Ray; None on a cluster


class TrialJob(Job):
    kind: Literal["trial"] = "trial"
    code: MethodCode | None
    encoders: tuple[PretrainedIdentity, ...] = ()
    tuned_depths: tuple[int, ...] = ()  # of the whole space


class ScoringJob(Job):
    """Score a complete trial on the test classes of the pack in `requirements`."""

    kind: Literal["scoring"] = "scoring"
    trial: int
    trained_on: str  # a pack's digest


class WorkerInfo(BaseModel):
    node: str  # Ray's id
    host: str


class TrialReport(BaseModel):
    number: int
    start: WorkerInfo | None = None
    note: str | None = None  # for the user
    stage: str = ""  # what it is doing before its first episode, in words
    episodes: int = 0
    evaluation: Evaluation | None = None
    is_last: bool = False  # before `episodes` are done, if there are no weights to train
    reading: Reading | None = None  # which ends a scoring job
    failure: str | None = None  # the trial's fault, which ends the trial
    traceback: str | None = None
    is_gpu_error: bool = False
    node_error: str | None = None  # the node's fault, which stops the sweep but not the trial
