"""The arithmetic limit: a job's matrix products, at the machine's best rate for a large one.

Convolutions count as direct ones, and the neighbour search as one table with no gradient.
"""

import time

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from fewsweep.models.heads.base import Support
from fewsweep.models.network import Network
from fewsweep.models.registry import METHODS

from .measuring import WAY, Job

_NOWHERE = torch.device("meta")  # shapes without numbers, which take PyTorch's own forms


def peak_rate(device: str, threads: int) -> float:
    """Operations a second: float32 on a CPU, and bf16 on a GPU."""
    torch.set_num_threads(threads)
    dtype, sides = (torch.bfloat16, [8192]) if device == "cuda" else (torch.float32, [1024, 2048])
    best = 0.0
    for side in sides:
        left, right, out = (torch.randn(side, side, dtype=dtype, device=device) for _ in range(3))
        # For long enough to meet a moment when a shared machine is not slowed by others.
        end = time.perf_counter() + (1 if device == "cuda" else 8)
        while (began := time.perf_counter()) < end:
            torch.mm(left, right, out=out)[0, 0].item()
            best = max(best, 2 * side**3 / (time.perf_counter() - began))
    return best


def operations(job: Job) -> float:
    """For each episode. Scoring encodes and prepares each image once."""
    size, counts = job.data.size, (job.shot,) * WAY
    network = Network(METHODS[job.method](), size).to(_NOWHERE)
    head = network.head
    images = torch.empty(WAY * (job.shot + job.queries), 3, size, size, device=_NOWHERE)
    if job.split == "train":
        labels = torch.zeros(WAY * job.queries, dtype=torch.long, device=_NOWHERE)
        with FlopCounterMode(display=False) as step:
            for objective in head.objectives():
                objective(*network.encode_episode(images, counts), labels).backward()
        return step.get_total_flops()
    network.eval().requires_grad_(False)
    with FlopCounterMode(display=False) as once:
        features = network.encode(images)
        queries = head.prepare_queries(features)[sum(counts) :]
    with FlopCounterMode(display=False) as each:
        head.compare(head.prepare_support(Support(features[: sum(counts)], counts)), queries)
    encoded = len(np.unique(job.episodes)) / len(job.episodes) / len(images)
    return once.get_total_flops() * encoded + each.get_total_flops()
