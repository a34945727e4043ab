"""Dividing classes into train, val and test."""

import csv
import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, get_args

from ...models.errors import InputError, listing, suggest
from .sources.folders import class_name

log = logging.getLogger(__name__)

Split = Literal["train", "val", "test"]
Splits = dict[Split, list[str]]

SPLITS: tuple[Split, ...] = get_args(Split)
SPELLINGS: dict[str, Split] = {
    **{split: split for split in SPLITS},
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}

_NAMED = Path(__file__).parent / "named_splits"
_SHARES = re.compile(r"[\d.%\s]+(/[\d.%\s]+)+")
# The default keeps enough classes in val and test for 5-way episodes, when it can.
_USUAL_WAY = 5


def split_classes(classes: Sequence[str], spec: str | None, seed: int) -> Splits:
    """`spec` is a CSV file, a published split's name, A/B/C, or None for about 60/20/20%."""
    if spec is None:
        held = max(round(len(classes) / 5), min(_USUAL_WAY, len(classes) // 3))
        return _draw(classes, [len(classes) - 2 * held, held, held], seed)
    if Path(spec).is_file():
        return _from_file(classes, Path(spec))
    if _SHARES.fullmatch(spec):
        return _draw(classes, _counts(spec, len(classes)), seed)
    named = {path.stem: path for path in _NAMED.glob("*.csv")}
    if (name := spec.lower().removesuffix(".csv")) in named:
        return _from_file(classes, named[name])
    raise InputError(
        f"--splits {spec} is not a file, nor counts such as 130/20/50, nor percentages such as "
        f"60/20/20%, nor a published split ({listing(sorted(named))})."
    )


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
        return [max(0, total - val - test), val, test]
    if sum(shares) != total or not all(share.is_integer() for share in shares):
        raise InputError(
            f"--splits {spec} counts {sum(shares):g} classes, and there are {total}. Give whole "
            f"counts that add up to {total}, or percentages such as 60/20/20%."
        )
    return [int(share) for share in shares]


def _draw(classes: Sequence[str], counts: Sequence[int], seed: int) -> Splits:
    # A hash orders them, so that no library's random stream can change a split.
    order = sorted(classes, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
    train, val = counts[0], counts[0] + counts[1]
    parts = order[:train], order[train:val], order[val:]
    return {split: sorted(part) for split, part in zip(SPLITS, parts, strict=True)}


def _from_file(classes: Sequence[str], path: Path) -> Splits:
    assigned: dict[str, Split] = {}
    for line, name, word in _rows(path):
        where = f"{path}, line {line}"
        label = _match(name, classes, where)
        if word.lower() not in SPELLINGS:
            raise InputError(f"{where}: the split of {name!r} is {word!r}. Use train, val or test.")
        split = SPELLINGS[word.lower()]
        if assigned.setdefault(label, split) != split:
            raise InputError(
                f"{where}: {name!r} is in both {assigned[label]} and {split}. Keep it in one."
            )
    if not assigned:
        raise InputError(f"{path} lists no classes. Add a row of class,split for each.")
    if unlisted := [name for name in classes if name not in assigned]:
        log.warning(
            "%d classes are not in %s, so left out: %s.",
            len(unlisted),
            path.name,
            listing(unlisted),
        )
    return {split: sorted(c for c in assigned if assigned[c] == split) for split in SPLITS}


def _match(name: str, classes: Sequence[str], where: str) -> str:
    if name in classes:
        return name
    alike = [label for label in classes if label.casefold() == name.casefold()]
    if len(alike) != 1:
        raise InputError(f"{where}: there are no images of {name!r}. {suggest(name, classes)}")
    return alike[0]


def _rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """Line number, class and split. The header, wherever it is, shows the separator."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    for start, line in enumerate(lines, 1):
        for separator in ",;\t|":
            header = [cell.strip().lower() for cell in next(_reader([line], separator))]
            if "class" not in header or "split" not in header:
                continue
            for number, row in enumerate(_reader(lines[start:], separator), start + 1):
                cells = dict(zip(header, map(class_name, row), strict=False))
                if cells.get("class") or cells.get("split"):
                    yield number, cells.get("class", ""), cells.get("split", "")
            return
    raise InputError(f"{path} has no header. Its first row must name the columns class,split.")


def _reader(lines: list[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)
