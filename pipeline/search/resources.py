"""Sharing a cluster's cores and GPUs among trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...models.errors import InputError
from .cluster import ClusterOptions

Resources = dict[str, float]  # one node's, under Ray's names

_GIB_PER_TRIAL = 5.5
_MOST_ON_A_CARD = 4
_ON_AN_UNKNOWN_CARD = 2


@dataclass(frozen=True)
class Share:
    """One trial's resources."""

    cpus: float
    gpus: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def room(self, nodes: Sequence[Resources]) -> int:
        """How many such trials fit."""
        return sum(
            int(min(node.get("CPU", 0) / self.cpus, self._on_cards(node.get("GPU", 0))))
            for node in nodes
        )

    def _on_cards(self, cards: float) -> float:
        return cards * int(1 / self.gpus) if self.gpus else math.inf


def planned_nodes(config: dict[str, Any]) -> list[Resources]:
    """The largest cluster that an autoscaler's configuration allows."""
    kinds = config.get("available_node_types", {})
    head = kinds.get(config.get("head_node_type"), {})
    workers = [
        kind.get("resources", {})
        for kind in kinds.values()
        for _ in range(min(kind.get("max_workers", 0), config.get("max_workers", math.inf)))
    ]
    return [head.get("resources", {}), *workers] if any(workers) else []


def share_out(
    nodes: Sequence[Resources], options: ClusterOptions, trials: int, card_gib: float | None = None
) -> Share:
    """`card_gib` is the smallest GPU's memory. Spare cores go to the trials that run."""
    gpus, cpus = options.gpus_per_trial, options.cpus_per_trial
    if gpus is None:
        gpus = _usual_gpus([node for node in nodes if node.get("GPU")], trials, cpus, card_gib)
    if cpus is None:
        cpus, wanted = 1, min(trials, Share(1, gpus).room(nodes))
        while wanted and Share(cpus + 1, gpus).room(nodes) >= wanted:
            cpus += 1
    if not Share(cpus, gpus).room(nodes):
        kinds = sorted({f"{n.get('CPU', 0):g} CPUs and {n.get('GPU', 0):g} GPUs" for n in nodes})
        raise InputError(
            f"No node has {cpus:g} CPUs and {gpus:g} GPUs for a trial, and none can be started. "
            f"The nodes have {'; '.join(kinds)}. Lower --cpus-per-trial or --gpus-per-trial."
        )
    return Share(cpus, gpus)


def _usual_gpus(
    nodes: list[Resources], trials: int, cpus: float | None, card_gib: float | None
) -> float:
    """As many trials on a card as there are trials, cores and memory for."""
    if not nodes:
        return 0
    on_a_card = min(
        _MOST_ON_A_CARD,
        math.ceil(trials / sum(node["GPU"] for node in nodes)),
        max(int(node.get("CPU", 0) / (cpus or 1) / node["GPU"]) for node in nodes),
        int(card_gib / _GIB_PER_TRIAL) if card_gib else _ON_AN_UNKNOWN_CARD,
    )
    return math.floor(100 / max(1, on_a_card)) / 100
