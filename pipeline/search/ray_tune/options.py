"""Which Ray a sweep uses, and what each trial asks of it."""

import os
from dataclasses import dataclass
from typing import Self

from ....models.errors import InputError


@dataclass(frozen=True)
class ClusterOptions:
    address: str | None = None
    cpus_per_trial: float | None = None
    gpus_per_trial: float | None = None

    @classmethod
    def of(cls, address: str | None, cpus: float | None, gpus: float | None) -> Self:
        """Without an address, it is the one that the environment names, if any."""
        return cls(os.environ.get("RAY_ADDRESS") if address is None else address, cpus, gpus)

    def __post_init__(self) -> None:
        cpus, gpus = self.cpus_per_trial, self.gpus_per_trial
        if gpus and not 0.01 <= gpus <= 1:
            raise InputError("A trial uses one GPU at most: --gpus-per-trial is 0, or 0.01 to 1.")
        if cpus is not None and not (0.01 <= cpus <= 1 or (cpus > 1 and cpus % 1 == 0)):
            raise InputError("--cpus-per-trial must be a whole number, or from 0.01 to 1.")

    @property
    def is_private(self) -> bool:
        return self.address in (None, "", "local")
