"""What a network is given of a pack: pixels, or a frozen encoder's features."""

from pathlib import Path

from ...models.checkpoint import Model
from ...models.errors import InputError
from ...models.network import Network
from ...models.preprocessing import Preprocessing, View
from ..data.names import Split
from ..data.pack import Pack, ShrunkImages, SplitImages, SplitRows
from ..data.progress import ProgressCallback, no_progress
from .encoder_store import EncoderStore


def pack_preprocessing(pack: Pack, view: View) -> Preprocessing:
    manifest = pack.manifest
    return Preprocessing(
        size=manifest.size, stored_size=manifest.stored_size, view=view, crop=manifest.crop
    )


def network_inputs(
    network: Network,
    preprocessing: Preprocessing,
    pack: Pack,
    split: Split,
    cache: Path,
    progress: ProgressCallback = no_progress,
) -> SplitRows:
    """Return a split's pixels or, for a frozen encoder, its features [GRID, GRID, channels]."""
    if network.frozen_encoder is None:
        return SplitImages(pack, split)
    store = EncoderStore(network.frozen_encoder, preprocessing, pack, cache, network.device)
    for stage in store.fill(split, [0]):
        progress(*stage)
    return store.rows(split)


def model_inputs(
    model: Model, pack: Pack, split: Split, cache: Path, progress: ProgressCallback = no_progress
) -> SplitRows:
    """Return a split's inputs for a stored model. Images may be shrunk, but are never enlarged."""
    preprocessing = model.card.preprocessing
    if pack.manifest.stored_size < preprocessing.stored_size:
        raise InputError(
            f"The model takes {preprocessing.size} px images, and {pack.folder} was packed at "
            f"{pack.manifest.size}. Pack the images with --size {preprocessing.size}."
        )
    if pack.manifest.stored_size > preprocessing.stored_size:
        return ShrunkImages(pack, split, preprocessing.stored_size)
    return network_inputs(model.network, preprocessing, pack, split, cache, progress)
