"""Whether a comparison's packs can be tested on as it asks."""

from collections.abc import Mapping

from ...models.errors import InputError, listing
from ..data.episodes import require_fit
from ..data.names import Split, folded
from ..data.pack import Pack, SplitImages, file_checksums
from ..training.config import TrialConfig
from ..training.evaluation import final_task

_MET: tuple[Split, ...] = ("train", "val")


def require_distinct(packs: Mapping[str, Pack]) -> None:
    names: dict[str, str] = {}
    for name, pack in packs.items():
        if (first := names.setdefault(pack.manifest.digest, name)) != name:
            raise InputError(f"The packs {first!r} and {name!r} are the same. Keep one.")


def require_testable(config: TrialConfig, name: str, pack: Pack) -> None:
    if not pack.manifest.splits["test"].classes:
        raise InputError(f"The pack {name!r} has no test classes. Pack it with other --splits.")
    SplitImages(pack, "test")  # which checks the shards, and shows no model an image
    shape, _ = final_task(config.task, config.recipe.protocol, pack)
    require_fit(pack, "test", shape)
    config.method.require_way(shape.way)


def require_transferable(packs: Mapping[str, Pack], source: str, target: str) -> None:
    """The target's test classes must be new to a model trained and chosen on the source."""
    ours, theirs = packs[source], packs[target]
    pair = f"The transfer from {source!r} to {target!r} is refused"
    met = {folded(name) for split in _MET for name in ours.manifest.splits[split].classes}
    tested = theirs.manifest.splits["test"].classes
    if shared := [name for name in tested if folded(name) in met]:
        raise InputError(
            f"{pair}: the first is trained or validated on {len(shared)} of the second's test "
            f"classes, which the two share ({listing(shared, 3)})."
        )
    files = {checksum for split in _MET for checksum in file_checksums(ours, split)}
    if count := sum(checksum in files for checksum in file_checksums(theirs, "test")):
        raise InputError(
            f"{pair}: the first is trained or validated on {count:,} of the second's test images, "
            "which are shared files under other class names."
        )
    if theirs.manifest.size < ours.manifest.size:
        raise InputError(
            f"{pair}: its models take {ours.manifest.size} px images, and the second was packed at "
            f"{theirs.manifest.size}. Pack both with one --size."
        )
