"""The names of classes and of splits, as people spell them."""

import os
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal, get_args

from ...models.errors import InputError

Split = Literal["train", "val", "test"]
Splits = dict[Split, list[str]]

SPLITS: tuple[Split, ...] = get_args(Split)
SPELLINGS: dict[str, Split] = {
    **{split: split for split in SPLITS},
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
    "base": "train",
    "novel": "test",
}
# Such as `seq_id` or `Camera site`, made plain. A `seq` may count a burst's frames.
GROUP_HEADING = re.compile(
    "sequence(id)?|seqid|(camera|photo|image)?(burst|visit|session|site|location|station|scene"
    "|group|deployment|encounter|event|observation|occasion|trip|video|clip)"
    "(id|name|no|number|code)?"
)
# These go by their exact spelling, since `na` and `none` may be classes.
_NULLS = {"", "-1", "-1.0", "?", "NA", "<NA>", "NaN", "nan", "None", "NULL", "null", "\\N"}
_NO_CLASS = {"unknown", "unidentified", "unlabeled", "unlabelled", "n/a", "tbd", "-", "???"}
_NO_CLASS |= {"#n/a", "#nv", "#ref!", "#value!", "#name?", "#null!", "#num!", "#div/0!", "#error!"}


def class_name(text: str) -> str:
    """Give a name one spelling, whether or not the file system composes its accents."""
    return unicodedata.normalize("NFC", as_text(text)).strip()


def folded(name: str) -> str:
    """Give one form for `Herring Gull`, `herring_gull`, `Herring-Gull` and `HerringGull`."""
    apart = " ".join(re.sub(r"_|(?<=\w)-(?=\w)", " ", name.casefold()).split())
    return re.sub(r"(?<=[^\W\d]) (?=[^\W\d])", "", apart)


def require_distinct(names: Iterable[str], where: object) -> None:
    """Refuse names that may be one class, which could then land in two splits."""
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(folded(name), name)) != name:
            raise InputError(
                f"{where} has the classes {first!r} and {name!r}, which differ only in case or "
                "spaces, or in underscores or hyphens. Spell them alike if they are one class, or "
                "else rename one."
            )


def as_text(name: str) -> str:
    """Escape any bytes of a file's name that are not UTF-8, which no manifest could store."""
    return os.fsencode(name).decode(errors="backslashreplace")


def is_placeholder(label: str) -> bool:
    """Whether a label stands for no class, as `unknown` and a spreadsheet's `#N/A` do."""
    return label in _NULLS or label.lower() in _NO_CLASS


def words(name: str) -> list[str]:
    """Split a name into lower-case words, even a name such as `trainLabels` or `testset`."""
    return re.findall("[a-z]+", spaced(name))


def spaced(name: str) -> str:
    """Put a name in lower case, with underscores between words that ran together."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return re.sub(r"(train|val|test)(?=set|data|class|im(g|age)|label|list)", r"\1_", apart)


def split_in(name: str) -> Split | None:
    """Find the one split that a name mentions, as `val2017` and `birds_val` do."""
    named = {SPELLINGS.get(word) for word in words(name)} - {None}
    return named.pop() if len(named) == 1 else None


def split_named(word: str, where: str) -> Split:
    if word.lower() not in SPELLINGS:
        raise InputError(f"{where}: the split is {word!r}. Use train, val or test.")
    return SPELLINGS[word.lower()]
