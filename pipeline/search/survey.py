"""Looking over the connected cluster: what it has, can grow to, and whether it is fit to train."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...models.errors import InputError
from . import node
from .cluster import ClusterOptions
from .resources import Resources, Share, planned_nodes, share_out

_HEAD = "node:__internal_head__"
_ANSWER_SECONDS = 120.0
_RECOUNT_SECONDS = 5.0


def live_nodes() -> dict[str, Resources]:
    return {each["NodeID"]: each["Resources"] for each in ray.nodes() if each["Alive"]}


class Survey:
    """It raises if no trial could run, or if a node that would run one is unfit."""

    def __init__(
        self,
        options: ClusterOptions,
        needs: node.Needs,
        trials: int,
        should_stop: Callable[[], bool],
    ) -> None:
        self._should_stop, self.is_private = should_stop, options.is_private
        self._planned: list[Resources] = []
        self._counted = (-_RECOUNT_SECONDS, 0)
        nodes = live_nodes()
        if options.is_private:
            self.share: Share = share_out(list(nodes.values()), options, trials, node.card_gib())
            return
        session = ray.get_runtime_context().get_session_name()
        head = [key for key in nodes if _HEAD in nodes[key]]
        for config in self._ask(head, node.autoscaler_config, session):
            self._planned = planned_nodes(config)
        cards = self._ask([key for key in nodes if nodes[key].get("GPU")], node.card_gib)
        smallest = min(filter(None, cards), default=None)
        self.share = share_out(self._planned or list(nodes.values()), options, trials, smallest)
        training = [key for key in nodes if self.share.room([nodes[key]])]
        for fault in filter(None, self._ask(training, node.fault, needs)):
            raise InputError(fault)

    def at_once(self) -> int:
        """How many trials to have out. Those that wait are what makes an autoscaler add nodes."""
        when, count = self._counted
        if time.monotonic() - when >= _RECOUNT_SECONDS:
            count = self.share.room(list(live_nodes().values()))
            if self._planned:
                count = max(count, self.share.room(self._planned))
            elif not self.is_private:
                count += 1  # for an autoscaler that we cannot see, such as KubeRay's
            self._counted = time.monotonic(), count
        return count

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
