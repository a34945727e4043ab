"""The phases of training, and the recipe that their settings make up.

To add a phase, write a file with its settings and its `Phase`, and enter the two below. Its
defaults must switch it off, because stored models and sweeps lack its keys.
"""

from pydantic import Field

from ..settings import MAX_SEED, StartSettings, ViewSettings
from .base import Phase
from .classifying import ClassifyingPhase, ClassifyingSettings
from .episodic import EpisodicPhase, EpisodicSettings
from .tuning import FineTuningPhase, FineTuningSettings
from .whitening import WhiteningPhase, WhiteningSettings

# In the order that they run. The last trains on at least one episode, so the result is saved.
PHASES: tuple[type[Phase], ...] = (ClassifyingPhase, FineTuningPhase, WhiteningPhase, EpisodicPhase)


class Recipe(
    WhiteningSettings,
    FineTuningSettings,
    ClassifyingSettings,
    StartSettings,
    ViewSettings,
    EpisodicSettings,
):
    """How a model is trained.

    Records list the keys of the last base first, and `seed` last.
    """

    # Seeds the weights, the training episodes, the augmentation and a sweep's sampler.
    seed: int = Field(0, ge=0, le=MAX_SEED)

    @property
    def phases(self) -> list[type[Phase]]:
        """The phases that a trial with this recipe runs."""
        return [phase for phase in PHASES if phase.runs(self)]
