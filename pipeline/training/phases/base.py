"""What the trainer asks of a phase."""

from collections.abc import Iterator

from torch import Tensor

from ...data.progress import Stage


class Phase:
    """One stage of a trial's training. The trainer validates, saves and resumes it.

    A phase that is fitted in one go has no episodes, and only `begin`.
    """

    episodes: int = 0  # its length
    episodes_per_step: int = 1

    def prepare(self) -> Iterator[Stage]:
        """Long work that the later phases need, even in a trial that resumes after this one."""
        return iter(())

    def begin(self) -> None:
        """Called when the phase starts, and not when a trial resumes within it or after it."""

    def step(self, episodes: range) -> Tensor:
        """Update the network once, and return the sum of those episodes' losses.

        They are counted from the start of the phase. It must not wait for the device.
        """
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        """What it needs in order to resume, besides the network's own state."""
        return {}

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Called in place of `begin` when a trial resumes within the phase."""
