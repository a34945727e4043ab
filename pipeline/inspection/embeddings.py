"""One vector for each of a pack's images. A shard at a time, so that memory stays flat."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from ...models.checkpoint import Card, Model
from ...models.errors import InputError
from ...models.images import stored_size
from ...models.methods.prototypes import Prototypes
from ...models.network import Network
from ...models.preprocessing import Preprocessing
from ...models.pretrained.names import pretrained_name
from ..data.names import SPLITS, Split
from ..data.pack import Pack, file_checksums, shard_pixels
from ..data.progress import ProgressCallback
from ..training.data_overlap import files_trained_on
from ..training.encoder_store import EncoderStore
from ..training.pack_checks import warn_of_encoders
from ..training.scoring import encode

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Embedder:
    """A network that gives one vector for each of a pack's images."""

    network: Network
    preprocessing: Preprocessing
    card: Card | None = None

    @classmethod
    def of_model(cls, model: Model) -> Self:
        return cls(model.network, model.card.preprocessing, model.card)

    @classmethod
    def pretrained(cls, name: str, size: int, crop: bool, device: torch.device) -> Self:
        """Open a pretrained encoder. It sees whole images, and shares the preset's features."""
        if pretrained_name(name) is None:
            raise InputError(
                f"--encoder {name} is not pretrained. Give one such as timm:resnet18.a1_in1k, or a "
                "trained model with --model."
            )
        network = Network(Prototypes.parse({"encoder": name}), size).to(device).eval()
        return cls(
            network,
            Preprocessing(size=size, stored_size=stored_size(size), view="resize", crop=crop),
        )

    @property
    def pretrained_name(self) -> str | None:
        return self.network.pretrained.name if self.network.pretrained else None

    @torch.no_grad()
    def embed(self, pack: Pack, cache: Path, progress: ProgressCallback) -> Tensor:
        """Encode the pack a shard at a time, as [images, channels] in the order of its splits."""
        if self.network.pretrained and not self.card:
            warn_of_encoders(pack, [self.network.pretrained.identity])
        checksums = (checksum for split in SPLITS for checksum in file_checksums(pack, split))
        if self.card and (seen := files_trained_on(self.card, checksums)):
            message = "The model trained on %s of these images, and may have learned wrong labels."
            log.warning(message, f"{seen:,}")
        return torch.cat([rows for s in SPLITS for rows in self._shards(pack, s, cache, progress)])

    def _shards(
        self, pack: Pack, split: Split, cache: Path, progress: ProgressCallback
    ) -> Iterator[Tensor]:
        network, contents = self.network, pack.manifest.splits[split]
        if encoder := network.frozen_encoder:
            store = EncoderStore(encoder, self.preprocessing, pack, cache, network.device)
            for stage in store.fill(split, [0]) if contents.shards else ():
                progress(*stage)
            shards = store.rows(split).shards
            while shards:
                yield torch.from_numpy(shards.pop(0).mean((1, 2)))
            return
        done, step = 0, self.preprocessing.batch_size
        for pixels in (shard_pixels(pack, shard) for shard in contents.shards):
            for start in range(0, len(pixels), step):
                batch = pixels[start : start + step].copy()
                yield encode(network, self.preprocessing, batch).mean((2, 3)).cpu()
                done += len(batch)
                progress(f"Encoding the {split} images", done, sum(contents.counts))
