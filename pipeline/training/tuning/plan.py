"""Which depths are fine-tuned from a store, and which from pixels."""

from collections.abc import Iterable

from ....models.pretrained.blocks import Depth
from ...data.names import Split
from ..cache_space import has_space
from ..encoder_store import EncoderStore

# Fine-tuning reads the mirror images. The validation images' store makes encoding them again quick.
VIEWS: tuple[tuple[Split, bool], ...] = (("train", False), ("val", False), ("train", True))


def stored_depths(store: EncoderStore, depths: Iterable[Depth]) -> list[int]:
    """Choose those of `depths` that there is room to store, in order. A GPU needs no store."""
    chosen: list[int] = []
    if store.device.type != "cpu":
        return chosen
    for depth in dict.fromkeys(store.blocks.limited(each) for each in depths if each):
        if depth != "all" and store.blocks.can_resume(depth):
            missing = sum(store.missing_bytes(s, [*chosen, depth], mirror) for s, mirror in VIEWS)
            if has_space(store.cache, store_bytes(store, [*chosen, depth]), missing):
                chosen.append(depth)
    return chosen


def store_bytes(store: EncoderStore, depths: list[int]) -> int:
    images = sum(sum(store.pack.manifest.splits[split].counts) for split, _ in VIEWS)
    return images * store.row_bytes(depths)
