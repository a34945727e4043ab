"""The phases of training, and which of them a trial has."""

from ....models.network import Network
from ..batches import BatchLoader
from ..config import TrialConfig
from ..encoder_store import EncoderStore
from .base import Phase
from .episodic import EpisodicPhase
from .tuning import TuningPhase
from .whitening import WhiteningPhase


def build_phases(
    network: Network, loader: BatchLoader, config: TrialConfig, store: EncoderStore | None
) -> list[Phase]:
    """In order. The last must train on at least one episode, so that the result is saved."""
    recipe = config.recipe
    tuning = [TuningPhase(store, config)] if store and recipe.tune_blocks else []
    whitening = [WhiteningPhase(network, loader, recipe.whitening)] if recipe.whitening else []
    return [*tuning, *whitening, EpisodicPhase(network, loader, recipe, config.runtime)]
