"""The names of classes and of splits, as people spell them."""

import os
import unicodedata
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


def class_name(text: str) -> str:
    """One spelling for a name, whether or not the file system composes its accents."""
    return unicodedata.normalize("NFC", as_text(text)).strip()


def as_text(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which no manifest could store."""
    return os.fsencode(name).decode(errors="backslashreplace")


def split_named(word: str, where: str) -> Split:
    if word.lower() not in SPELLINGS:
        raise InputError(f"{where}: the split is {word!r}. Use train, val or test.")
    return SPELLINGS[word.lower()]
