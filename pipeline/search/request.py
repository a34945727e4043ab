"""What a sweep is asked to do. Importing this loads no PyTorch."""

from dataclasses import dataclass, field
from typing import Any

from ...search_spaces.space import Space
from .ray_tune.options import ClusterOptions


@dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """A sweep as the user asked for it. `resolve_request` reads it, and fills in each None."""

    name: str
    space: Space | str | None  # as text, a file or a preset
    settings: dict[str, Any] = field(default_factory=dict)  # for a space that is still to be read
    pack: str | None
    pack_digest: str | None = None  # if the caller has opened that pack already
    trials: int | None
    storage: str | None
    keep: int | None
    cluster: ClusterOptions
    start_from: str | None = None  # another sweep
    deadline: float | None = None  # by time.monotonic
