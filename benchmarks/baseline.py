"""What users run today: a DataLoader over the image files, and float32 PyTorch as it comes.

Nothing of fewsweep is imported here, so none of its settings reaches these processes.
"""

import itertools
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from .measuring import WAY, Data, Gauge, Timing, Workload, pace
from .textbook import NETWORKS, Textbook


class Photographs(Dataset[Tensor]):
    def __init__(self, files: list[Path], data: Data, augment: bool) -> None:
        self.files = files
        random_view = [transforms.RandomCrop(data.size), transforms.RandomHorizontalFlip()]
        self.transform = transforms.Compose(
            [
                transforms.Resize((data.stored_size, data.stored_size)),
                *(random_view if augment else [transforms.CenterCrop(data.size)]),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.5] * 3),
            ]
        )

    def __getitem__(self, index: int) -> Tensor:
        return self.transform(Image.open(self.files[index]).convert("RGB"))


def _loader(
    photographs: Photographs, batches: Iterable[list[int]], workers: int, pin: bool = False
) -> DataLoader[Tensor]:
    return DataLoader(
        photographs,
        batch_sampler=batches,
        num_workers=workers,
        pin_memory=pin,
        multiprocessing_context="fork" if workers else None,
    )


def _best_pace(job: Workload, use: Callable[[Tensor], object]) -> Timing:
    """At whichever count of workers is quickest. They may use cores beyond the job's threads."""
    torch.set_num_threads(job.threads)
    torch.backends.cudnn.benchmark = True
    photographs = Photographs(job.data.files[job.split], job.data, augment=job.split == "train")
    gauge, order = Gauge(job.device), job.episodes.tolist()

    def with_workers(workers: int) -> float:
        # Endless, so that the workers are still decoding ahead when the round ends.
        loader = _loader(photographs, itertools.cycle(order), workers, job.device == "cuda")
        episodes = iter(loader)

        def step() -> None:
            use(next(episodes).to(job.device, non_blocking=True))

        if job.device == "cuda":
            # Until the episodes that were decoded during the slow first step are used up.
            for _ in range(1 + 2 * workers):
                step()
        elif workers == job.workers[0]:
            step()
        else:
            next(episodes)  # the network is warm, and this waits for the workers to start
        return pace(step, job.seconds, job.device)

    return gauge.timing(*min((with_workers(workers), workers) for workers in job.workers))


def _network(job: Workload) -> tuple[Textbook, Tensor]:
    labels = torch.arange(WAY * job.queries, device=job.device) // job.queries
    return NETWORKS[job.method](job.shot, job.data.size).to(job.device), labels


def train(job: Workload) -> Timing:
    network, labels = _network(job)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)

    def update(images: Tensor) -> None:
        for objective in network.objectives():
            optimiser.zero_grad()
            objective(images, labels).backward()
            optimiser.step()

    return _best_pace(job, update)


@torch.no_grad()
def score(job: Workload) -> Timing:
    """Every episode costs the same, so only the first few are timed."""
    network, labels = _network(job)
    network.eval()
    return _best_pace(job, lambda images: (network(images).argmax(1) == labels).sum().item())


def decode_all(data: Data, workers: tuple[int, ...]) -> Timing:
    """Every image once, kept nowhere."""
    files = [file for split in data.files.values() for file in split]
    photographs, gauge = Photographs(files, data, augment=False), Gauge("cpu")
    batches = [batch.tolist() for batch in torch.arange(len(files)).split(32)]

    def with_workers(count: int) -> float:
        began = time.perf_counter()
        assert sum(map(len, _loader(photographs, batches, count))) == len(files)
        return time.perf_counter() - began

    return gauge.timing(*min((with_workers(count), count) for count in workers))
