"""Probing the connected cluster: what it has, can grow to, and whether it is fit to train."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ....models.devices import best_device, gpu_problem
from ....models.errors import InputError, listing
from .node_info import GpuInfo, autoscaler_config, gpu_info, gpu_memory_gib
from .node_requirements import NodeRequirements, check_node
from .options import ClusterOptions
from .resources import Resources, TrialResources, plan_resources, planned_nodes

log = logging.getLogger(__name__)

_HEAD = "node:__internal_head__"
_ANSWER_SECONDS = 120.0
_RECOUNT_SECONDS = 5.0


def live_nodes() -> dict[str, Resources]:
    return {each["NodeID"]: each["Resources"] for each in ray.nodes() if each["Alive"]}


class ClusterProbe:
    """Plans each trial's resources. It raises if no trial could run, or if a node is unfit."""

    def __init__(
        self,
        options: ClusterOptions,
        requirements: Sequence[NodeRequirements],
        trials: int,
        should_stop: Callable[[], bool],
    ) -> None:
        self._should_stop, self.is_private = should_stop, options.is_private
        self._planned: list[Resources] = []
        self._counted = (-_RECOUNT_SECONDS, 0)
        self.gpu_problems: set[str] = set()  # that the user has been told of
        nodes = live_nodes()
        if options.is_private:
            if options.gpus_per_trial != 0 and best_device().type != "cuda":
                self.gpu_problems = {*filter(None, [gpu_problem()])}  # `best_device` has said it
            if options.gpus_per_trial is None and best_device().type != "cuda":
                options = replace(options, gpus_per_trial=0)
            self.resources: TrialResources = plan_resources(
                list(nodes.values()), options, trials, gpu_memory_gib()
            )
            return
        session = ray.get_runtime_context().get_session_name()
        head = [key for key in nodes if _HEAD in nodes[key]]
        for config in self._ask(head, autoscaler_config, session):
            self._planned = planned_nodes(config)
        with_gpus = [key for key in nodes if nodes[key].get("GPU") and options.gpus_per_trial != 0]
        gpus: list[GpuInfo] = self._ask(with_gpus, gpu_info)
        self.gpu_problems = {gpu.problem for gpu in gpus if gpu.problem}
        for problem in sorted(self.gpu_problems):
            hosts = sorted({gpu.host for gpu in gpus if gpu.problem == problem})
            log.warning("On %s: %s", listing(hosts), problem)
        if gpus and all(g.is_apple or g.problem for g in gpus) and not options.gpus_per_trial:
            options = replace(options, gpus_per_trial=0)
        smallest = min(filter(None, (gpu.memory_gib for gpu in gpus)), default=None)
        self.resources = plan_resources(
            self._planned or list(nodes.values()), options, trials, smallest
        )
        training = [key for key in nodes if self.resources.capacity([nodes[key]])]
        for each in requirements:
            for problem in filter(None, self._ask(training, check_node, each)):
                raise InputError(problem)

    def workers(self) -> int:
        """How many trials can run at once, on the nodes that are up or planned."""
        when, count = self._counted
        if time.monotonic() - when >= _RECOUNT_SECONDS:
            count = self.resources.capacity(list(live_nodes().values()))
            count = max(count, self.resources.capacity(self._planned))
            self._counted = time.monotonic(), count
        return count

    def max_concurrent(self) -> int:
        """How many trials to hand out. Trials that wait for a node make an autoscaler add one."""
        may_grow_unseen = not self.is_private and not self._planned  # as under KubeRay
        return self.workers() + may_grow_unseen

    def _ask(self, nodes: Iterable[str], question: Callable[..., Any], *given: Any) -> list[Any]:
        remote: Any = ray.remote(question)
        waiting = {
            remote.options(
                num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(key, soft=False)
            ).remote(*given): key
            for key in nodes
        }
        answers, deadline = [], time.monotonic() + _ANSWER_SECONDS
        while waiting and not self._should_stop():
            if time.monotonic() > deadline:
                raise InputError("A node does not answer. Check that all nodes reach each other.")
            for answer in ray.wait(list(waiting), timeout=0.2)[0]:
                key = waiting.pop(answer)
                try:
                    answers.append(ray.get(answer))
                except RayError as error:
                    # A spot machine may go at any time.
                    if key in live_nodes():
                        raise InputError(f"A node cannot run fewsweep: {error}") from None
        return answers
