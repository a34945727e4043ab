"""What models and sweeps record of a pretrained encoder. Importing this loads no PyTorch."""

import hashlib

from pydantic import BaseModel


class Colours(BaseModel, frozen=True):
    """How RGB in [0, 1] becomes a network's input: its channels' order, mean and deviation."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    is_bgr: bool = False
    is_guess: bool = False  # only in what 0.1.0 stored, for an encoder that stated none


class PretrainedIdentity(BaseModel, frozen=True):
    name: str
    digest: str  # of its files
    # None if the model was made before colours were recorded. Its encoder then takes images as it
    # did in training, even where that was wrong.
    colours: Colours | None = None

    @property
    def features_digest(self) -> str:
        """A checksum of all that the encoder's features depend on."""
        if self.colours is None:
            return self.digest
        what = self.digest + self.colours.model_dump_json(exclude={"is_guess"})
        return hashlib.sha256(what.encode()).hexdigest()
