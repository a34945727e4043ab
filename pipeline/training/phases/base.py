"""What a phase of training says of itself, and what the trainer asks of it."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from ....models.errors import InputError
from ....models.methods.base import Method
from ....models.network import Network
from ....models.pretrained.names import is_pretrained
from ...data.progress import Stage
from ..batches import BatchLoader
from ..encoder_store import EncoderStore

if TYPE_CHECKING:  # both are put together from the phases' settings
    from ..config import TrialConfig
    from . import Recipe


class TrialParts(NamedTuple):
    """What each phase is built from."""

    config: "TrialConfig"
    network: Network
    loader: BatchLoader
    store: EncoderStore | None  # None unless the network has a pretrained encoder
    pack_digest: str
    cache: Path


class Phase:
    """One stage of a trial's training. The trainer validates, saves and resumes it.

    A phase that is fitted in one go has no episodes, and needs only `prepare` or `begin`.
    """

    episodes: int = 0  # its length
    episodes_per_step: int = 1
    is_in_weights = False  # whether a checkpoint holds all that `prepare` did, so a resume skips it

    def __init__(self, parts: TrialParts) -> None:
        """Set up the phase, and leave any long work to `prepare`."""

    @staticmethod
    def runs(recipe: "Recipe") -> bool:
        """Whether a trial with this recipe has the phase."""
        return True

    @staticmethod
    def check(method: Method) -> None:
        """Raise InputError if the phase cannot train this method."""

    @staticmethod
    def unused(recipe: "Recipe", method: Method, given: Collection[str]) -> Iterator[str]:
        """Yield a note on any of the `given` keys that have no effect."""
        return iter(())

    def prepare(self) -> Iterator[Stage]:
        """Do long work that later phases need, even in a trial that resumes after this one."""
        return iter(())

    def begin(self) -> None:
        """Start the phase. It is not called when a trial resumes within the phase or after it."""

    def step(self, episodes: range) -> Tensor:
        """Update the network once, and return the sum of those episodes' losses.

        They are counted from the start of the phase. It must not wait for the device.
        """
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        """Return what the phase needs in order to resume, besides the network's own state."""
        return {}

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Resume within the phase. It is called in place of `begin`."""


def require_pretrained(key: str, method: Method) -> None:
    """Refuse a phase that `key` has switched on, unless the method's encoder is pretrained."""
    if not is_pretrained(method.encoder):
        raise InputError(
            f"{key} needs a pretrained encoder, and {method.encoder} is not one. Leave it at 0, "
            "or set an encoder such as timm:resnet18.a1_in1k."
        )
