"""Reading a CSV file of `class,split`."""

import csv
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...models.errors import InputError, listing, suggest
from .names import SPELLINGS, SPLITS, Split, Splits, class_name

log = logging.getLogger(__name__)


def read_split_file(path: Path, classes: Sequence[str], ids: Mapping[str, str]) -> Splits:
    """A row names its class, or gives the id that the data set has for it."""
    assigned: dict[str, Split] = {}
    for line, name, word in _rows(path):
        where = f"{path}, line {line}"
        label = _match(name if name in classes else ids.get(name, name), classes, where)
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
