"""Dividing classes into train, val and test."""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from ...models.errors import InputError, listing
from .manifest import MANIFEST, Manifest, SplitOrigin, read_manifest
from .names import SPLITS, Split, Splits, folded
from .sampling import DEFAULT_SHAPE
from .sources.base import Dataset
from .split_files import read_split_file
from .storage import explain_storage_errors, open_folder

log = logging.getLogger(__name__)

_PUBLISHED = Path(__file__).parent / "named_splits"
_DESCRIPTIONS = {
    "cub-dn4": "cub-dn4, which DN4's authors added in 2023 for CUB-200-2011, and not their paper's",
    "cub-dn4-2019": "cub-dn4-2019, as published with DN4 in 2019, for CUB's 2010 edition",
    "cub-chen": "cub-chen, as published by Chen et al. (2019)",
    "cub-frn": "cub-frn, as published with FRN (Wertheimer et al., 2021)",
    "cub-bifrn": "cub-bifrn, as published with BiFRN (Wu et al., 2023)",
    "aircraft-frn": "aircraft-frn, as published with FRN (Wertheimer et al., 2021)",
    "miniimagenet": "miniimagenet, as published by Ravi and Larochelle (2017)",
}
_SHARES = re.compile(r"[\d.%\s]+(/[\d.%\s]+)+")
# The default keeps enough classes in val and test for 5-way episodes, when it can.
_DEFAULT_WAY = DEFAULT_SHAPE.way
# Images that a class needs for the usual episodes at five shots and at one, and for small ones.
_USEFUL_SIZES = (20, 16, 6, 2)


class _Counts(NamedTuple):
    """A split of which a paper gives only the sizes."""

    train: int
    val: int
    test: int
    held_out: bool = False  # the paper has no val classes: ours are a tenth of its train classes


_COUNTED = {
    "cub-lrpabn": _Counts(120, 30, 50),
    "nabirds-lrpabn": _Counts(350, 66, 139),
    "cub-pcm": _Counts(135, 15, 50, held_out=True),
    "dogs-pcm": _Counts(81, 9, 30, held_out=True),
    "cars-pcm": _Counts(132, 15, 49, held_out=True),
    "nabirds-pcm": _Counts(374, 42, 139, held_out=True),
}


class EarlierSplit(NamedTuple):
    """The split of an earlier pack, which data that has grown since can keep."""

    digest: str
    classes: Splits
    origin: SplitOrigin | None = None

    @classmethod
    def of(cls, pack: Manifest) -> Self:
        # A class that lost all of its images is only in the audit.
        emptied = pack.audit.small_classes
        classes = {s: sorted({*pack.splits[s].classes, *emptied.get(s, ())}) for s in SPLITS}
        return cls(pack.digest, classes, pack.split_origin)

    def places(self, splits: Sequence[Split] = SPLITS) -> dict[str, Split]:
        """Map the folded name of each class of those splits to its split."""
        return {folded(name): split for split in splits for name in self.classes[split]}

    def suits(self, classes: Sequence[str]) -> bool:
        """Whether it has all three splits, and any of these classes."""
        return all(self.classes.values()) and bool(self.places().keys() & map(folded, classes))


def split_classes(
    source: Dataset, spec: str | None, seed: int, earlier: EarlierSplit | None = None
) -> tuple[Splits, SplitOrigin]:
    """Divide a source's classes into splits, and say where the division came from.

    `spec` is a CSV, a pack, a split's name, or shares such as 60/20/20%. With None, the source's
    own splits are used. Whatever those leave open follows `earlier`, or else those shares.
    """
    classes = source.classes
    drawn = f"drawn with seed {seed}"
    if spec is None:
        if source.split_doubt:
            raise InputError(source.split_doubt)
        earlier = earlier if earlier and earlier.suits(classes) else None
        if source.folders and len(source.folders["train"]) < len(classes):
            return _from_folders(source, seed, earlier)
        if earlier:
            return _from_earlier(earlier, classes, seed)
        if source.folders:
            drawn += f", since the {source.parts} divide images and not classes"
        return _draw_evenly(source, _default_counts(len(classes)), seed), _ours(drawn)
    if Path(spec).is_file():
        splits = read_split_file(Path(spec), classes, source.ids)
        return splits, _ours(f"from {Path(spec).name}")
    if (Path(spec) / MANIFEST).is_file() or "://" in spec:
        return _from_pack(spec, source, seed)
    if _SHARES.fullmatch(spec):
        return _draw_evenly(source, _counts(spec, len(classes)), seed), _ours(drawn)
    name = spec.lower().removesuffix(".csv").replace("_", "-").replace("mini-", "mini")
    published = {path.stem: path for path in _PUBLISHED.glob("*.csv")}
    if name in published:
        return _from_published(published[name], source)
    if name in _COUNTED:
        return _from_counts(name, classes, seed)
    raise InputError(
        f"--splits {spec} is not a file, nor a pack, nor counts such as 130/20/50, nor percentages "
        f"such as 60/20/20%, nor a split's name ({listing(sorted([*published, *_COUNTED]), 40)})."
    )


def _ours(description: str) -> SplitOrigin:
    return SplitOrigin(description=description, official=False)


def _default_counts(total: int) -> list[int]:
    held = max(round(total / 5), min(_DEFAULT_WAY, total // 3))
    return [total - 2 * held, held, held]


def _from_published(path: Path, source: Dataset) -> tuple[Splits, SplitOrigin]:
    # Counted first, because other data sets number their classes as Cars does.
    total = len(path.read_text().splitlines()) - 1
    if total == len(source.classes):
        with suppress(InputError):
            splits = read_split_file(path, source.classes, source.ids)
            description = _DESCRIPTIONS.get(path.stem, f"{path.stem}, as published with DN4")
            return splits, SplitOrigin(description=description, official=True)
    raise InputError(
        f"The split {path.stem} is for {total} classes, which are not the {len(source.classes)} of "
        f"{source.root}. Give the whole data set that it is for, or a split file of your own."
    )


def _from_pack(spec: str, source: Dataset, seed: int) -> tuple[Splits, SplitOrigin]:
    with explain_storage_errors(folder := open_folder(spec)):
        earlier = EarlierSplit.of(read_manifest(folder))
    if earlier.places().keys().isdisjoint(map(folded, source.classes)):
        raise InputError(f"The pack {spec} has none of the classes of {source.root}.")
    return _from_earlier(earlier, source.classes, seed)


def _from_earlier(
    earlier: EarlierSplit, classes: Sequence[str], seed: int
) -> tuple[Splits, SplitOrigin]:
    was = earlier.places()
    splits, new = _extended(was, classes, seed), sum(folded(name) not in was for name in classes)
    if earlier.origin and not new and len(classes) == len(was):
        return splits, earlier.origin
    description = f"that of the pack {earlier.digest[:12]}"
    if new:
        description += f", with {new:,} new classes drawn by seed {seed}"
    return splits, _ours(description)


def _extended(was: Mapping[str, Split], classes: Sequence[str], seed: int) -> Splits:
    """Keep classes where they were. Each new one goes to the split furthest below its share."""
    splits: Splits = {s: [c for c in classes if was.get(folded(c)) == s] for s in SPLITS}
    new = [name for name in classes if folded(name) not in was]
    shares, counts = Counter(was.values()), dict.fromkeys(SPLITS, 0)
    for _ in new:
        counts[min(shares, key=lambda s: (len(splits[s]) + counts[s] + 0.5) / shares[s])] += 1
    dealt = _draw(new, list(counts.values()), seed)
    return {split: sorted(splits[split] + dealt[split]) for split in SPLITS}


def _from_counts(name: str, classes: Sequence[str], seed: int) -> tuple[Splits, SplitOrigin]:
    train, val, test, held_out = _COUNTED[name]
    if (total := train + val + test) != len(classes):
        raise InputError(
            f"The split {name} is for {total} classes, and there are {len(classes)}. Give the "
            "whole data set that it is for, or counts of your own."
        )
    description = f"{name}, unofficial: the paper's counts, with classes drawn by seed {seed}"
    if held_out:
        description += f"; it has no val classes, so {val} of its {train + val} train classes serve"
    return _draw(classes, [train, val, test], seed), _ours(description)


def _from_folders(
    source: Dataset, seed: int, earlier: EarlierSplit | None
) -> tuple[Splits, SplitOrigin]:
    folders, classes, own = source.folders, source.classes, f"the {source.parts}' own"
    places = Counter(name for names in folders.values() for name in names)
    if shared := [name for name, count in places.items() if count > 1]:
        raise InputError(
            f"{source.root} has some classes in more than one of train, val and test: "
            f"{listing(shared)}. Keep each in one, or divide all classes anew with --splits."
        )
    if unlisted := [name for name in classes if name not in places]:
        log.warning("These classes are in no split, so they are left out: %s.", listing(unlisted))
    if len(folders) == len(SPLITS):
        return folders, _ours(own)
    (missing,) = set(SPLITS) - folders.keys()
    if earlier:
        parts = _extended(earlier.places(["train", missing]), folders["train"], seed)
        held, how = parts[missing], f"that follow the pack {earlier.digest[:12]}"
    else:
        total = len(folders["train"])
        count = max(round(total / 10), min(_DEFAULT_WAY, total // 2))
        parts = _draw(folders["train"], [total - count, count, 0], seed)
        held, how = parts["val"], f"drawn by seed {seed}"
    splits: Splits = {**folders, "train": parts["train"], missing: held}
    if earlier and earlier.origin and splits == earlier.classes:
        return splits, earlier.origin
    return splits, _ours(f"{own}, with {len(held)} train classes {how} to serve as {missing}")


def _counts(spec: str, total: int) -> list[int]:
    try:
        shares = [float(part.replace("%", "")) for part in spec.split("/")]
    except ValueError:
        shares = []
    if len(shares) != len(SPLITS):
        raise InputError(f"--splits {spec} needs three numbers, for train/val/test.")
    if "%" in spec:
        if abs(sum(shares) - 100) > 0.5:
            raise InputError(f"--splits {spec} adds up to {sum(shares):g}%. Make it 100%.")
        val, test = (round(total * share / 100) for share in shares[1:])
        test = min(test, total - val)
        return [total - val - test, val, test]
    if sum(shares) != total or not all(share.is_integer() for share in shares):
        raise InputError(
            f"--splits {spec} counts {sum(shares):g} classes, and there are {total}. Give whole "
            f"counts that add up to {total}, or percentages such as 60/20/20%."
        )
    return [int(share) for share in shares]


def _draw_evenly(source: Dataset, counts: Sequence[int], seed: int) -> Splits:
    """Draw splits so that none is left with only classes too small for an episode.

    From the largest classes down, each split in turn gets enough for an episode. The rest are
    divided in proportion.
    """
    sizes = Counter(image.label for image in source.images)
    tiers: dict[int, list[str]] = defaultdict(list)
    for name, size in sizes.items():
        tiers[sum(size < useful for useful in _USEFUL_SIZES)].append(name)
    turns = sorted(
        (
            min(place, _DEFAULT_WAY),
            (place - _DEFAULT_WAY + 0.5) / max(count - _DEFAULT_WAY, 1),
            split,
        )
        for split, count in zip(SPLITS, counts, strict=True)
        for place in range(count)
    )
    places = (split for *_, split in turns)
    splits: Splits = {split: [] for split in SPLITS}
    for _, names in sorted(tiers.items()):
        dealt = Counter(islice(places, len(names)))
        for split, drawn in _draw(names, [dealt[split] for split in SPLITS], seed).items():
            splits[split] = sorted(splits[split] + drawn)
    return splits


def _draw(classes: Sequence[str], counts: Sequence[int], seed: int) -> Splits:
    # A hash orders them, so that no library's random stream can change a split.
    order = sorted(classes, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
    train, val = counts[0], counts[0] + counts[1]
    parts = order[:train], order[train:val], order[val:]
    return {split: sorted(part) for split, part in zip(SPLITS, parts, strict=True)}
