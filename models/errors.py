"""Errors that reach the user as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class FewsweepError(Exception):
    """The work failed for a reason that the message explains."""


class InputError(FewsweepError):
    """Bad input. The message names the file, key or class, and the remedy."""


class StorageError(FewsweepError):
    """Something cannot be saved or fetched, through no fault of the work itself."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {listing(choices, 40)}."


def listing(names: Iterable[str], most: int = 8) -> str:
    """The first few names, and a count of the rest."""
    items = list(names)
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
