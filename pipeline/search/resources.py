"""Where a sweep's trials run, and how they share a cluster's cores and GPUs."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from ...models.errors import InputError

EXECUTOR_VARIABLE = "FEWSWEEP_EXECUTOR"
Resources = dict[str, float]  # one node's, under Ray's names
_MAX_TRIALS_PER_GPU = 4


def is_in_process() -> bool:
    """Say whether the environment asks for trials to run in this process, and not on Ray."""
    return os.environ.get(EXECUTOR_VARIABLE) == "in-process"


@dataclass(frozen=True)
class ClusterOptions:
    address: str | None = None
    cpus_per_trial: float | None = None
    gpus_per_trial: float | None = None

    @classmethod
    def of(cls, address: str | None, cpus: float | None, gpus: float | None) -> Self:
        """Take a command's options. With no address, $RAY_ADDRESS is used if it is set."""
        return cls(os.environ.get("RAY_ADDRESS") if address is None else address, cpus, gpus)

    def __post_init__(self) -> None:
        cpus, gpus = self.cpus_per_trial, self.gpus_per_trial
        if gpus and not 0.01 <= gpus <= 1:
            raise InputError("A trial uses one GPU at most: --gpus-per-trial is 0, or 0.01 to 1.")
        if cpus is not None and not (0.01 <= cpus <= 1 or (cpus > 1 and cpus % 1 == 0)):
            raise InputError("--cpus-per-trial must be a whole number, or from 0.01 to 1.")

    @property
    def is_private(self) -> bool:
        return self.address in (None, "", "local") or is_in_process()


@dataclass(frozen=True)
class TrialResources:
    """One trial's resources."""

    cpus: float
    gpus: float

    def capacity(self, nodes: Sequence[Resources]) -> int:
        """Count the trials of this size that the nodes can run at once."""
        return sum(
            int(min(node.get("CPU", 0) / self.cpus, self._gpu_slots(node.get("GPU", 0))))
            for node in nodes
        )

    def with_gpus(self, least: float) -> Self:
        """Return these resources with at least that share of a card, up to a whole one.

        A share that grows is a whole card over a number of trials, since the rest would lie idle.
        """
        if not self.gpus or least <= self.gpus:
            return self
        return replace(self, gpus=_share(int(1 / least)))

    def _gpu_slots(self, gpus: float) -> float:
        return gpus * int(1 / self.gpus) if self.gpus else math.inf


def planned_nodes(config: dict[str, Any]) -> list[Resources]:
    """List the nodes of the largest cluster that an autoscaler's configuration allows."""
    kinds = config.get("available_node_types", {})
    head = kinds.get(config.get("head_node_type"), {})
    workers = [
        kind.get("resources", {})
        for kind in kinds.values()
        for _ in range(min(kind.get("max_workers", 0), config.get("max_workers", math.inf)))
    ]
    return [head.get("resources", {}), *workers] if any(workers) else []


def plan_resources(
    nodes: Sequence[Resources], options: ClusterOptions, trials: int
) -> TrialResources:
    """Choose the share of a trial that needs little memory. Spare cores go to the trials."""
    gpus, cpus = options.gpus_per_trial, options.cpus_per_trial
    if gpus is None:
        gpus = _default_gpus([node for node in nodes if node.get("GPU")], trials, cpus)
    if cpus is None:
        cpus, wanted = 1, min(trials, TrialResources(1, gpus).capacity(nodes))
        while wanted and TrialResources(cpus + 1, gpus).capacity(nodes) >= wanted:
            cpus += 1
    if not TrialResources(cpus, gpus).capacity(nodes):
        kinds = sorted({f"{n.get('CPU', 0):g} CPUs and {n.get('GPU', 0):g} GPUs" for n in nodes})
        raise InputError(
            f"No node has {cpus:g} CPUs and {gpus:g} GPUs for a trial, and none can be started. "
            f"The nodes have {'; '.join(kinds)}. Lower --cpus-per-trial or --gpus-per-trial."
        )
    return TrialResources(cpus, gpus)


def _default_gpus(nodes: list[Resources], trials: int, cpus: float | None) -> float:
    """Share a card among as many trials as there are trials and cores for."""
    if not nodes:
        return 0
    per_gpu = min(
        _MAX_TRIALS_PER_GPU,
        math.ceil(trials / sum(node["GPU"] for node in nodes)),
        max(int(node.get("CPU", 0) / (cpus or 1) / node["GPU"]) for node in nodes),
    )
    return _share(per_gpu)


def _share(per_gpu: int) -> float:
    return math.floor(100 / max(1, per_gpu)) / 100
