"""The names of classes and of splits, as people spell them."""

import unicodedata
from typing import Literal, get_args

Split = Literal["train", "val", "test"]
Splits = dict[Split, list[str]]

SPLITS: tuple[Split, ...] = get_args(Split)
SPELLINGS: dict[str, Split] = {
    **{split: split for split in SPLITS},
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
    "base": "train",
    "novel": "test",
}


def class_name(text: str) -> str:
    """One spelling for a name, whether or not the file system composes its accents."""
    return unicodedata.normalize("NFC", text).strip()
