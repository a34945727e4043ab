"""Fitting the whitening of a frozen encoder's features to the training classes."""

from pydantic import Field

from ....models.errors import InputError
from ....models.methods.base import Method
from ....models.settings import Settings
from ..encoder_store import mean_features
from .base import Phase, TrialParts, require_pretrained


class WhiteningSettings(Settings):
    # How strongly a pretrained encoder's features are whitened. With 0, they are not.
    whitening: float = Field(0.0, ge=0, lt=1)


class WhiteningPhase(Phase):
    def __init__(self, parts: TrialParts) -> None:
        if parts.network.frozen_encoder is None:
            raise InputError(
                "whitening needs a frozen, pretrained encoder with no layers after it."
            )
        self._encoder, self._loader = parts.network.frozen_encoder, parts.loader
        self._strength = parts.config.recipe.whitening

    @staticmethod
    def runs(recipe: WhiteningSettings) -> bool:
        return recipe.whitening > 0

    @staticmethod
    def check(method: Method) -> None:
        require_pretrained("whitening", method)

    def begin(self) -> None:
        embeddings = mean_features(self._loader.rows)
        self._encoder.fit_whitening(embeddings, self._loader.class_sizes, self._strength)
