"""Errors that reach the user as a message, without a traceback."""

import difflib
import errno
import re
from collections.abc import Iterable
from typing import Any

# The errors of the system that mean a wrong path, which is bad input.
PATH_ERRORS = (
    FileNotFoundError,
    FileExistsError,
    NotADirectoryError,
    IsADirectoryError,
    PermissionError,
)
_REFUSALS = ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED")  # as MLflow has them
FREE_SPACE = "What was saved before is intact. Free some space, and run the same command again."


class FewsweepError(Exception):
    """A failure whose message explains it."""

    result: Any = None  # what the command had to show by then, such as a sweep's failed trials


class InputError(FewsweepError):
    """Bad input. The message names the file, key or class, and the remedy."""


class TooSmall(InputError):
    """The data cannot fill the episodes. `settings` has any lower ones with which it would."""

    def __init__(self, message: str, settings: dict[str, int] | None = None) -> None:
        super().__init__(message)
        self.settings = settings


class Damaged(InputError):
    """A stored file is not as it was written."""


class Replaced(InputError):
    """A pack or a pretrained encoder is not the one that the work began with."""


class StorageError(FewsweepError):
    """Something cannot be saved or fetched, through no fault of the work itself."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Write a sentence that offers the nearest known word, or else lists them all."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {listing(choices, 40)}."


def listing(names: Iterable[str], most: int = 8) -> str:
    """Join the first few names with commas, and count the rest."""
    items = list(names)
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def is_full_disk(error: BaseException | None) -> bool:
    """Whether a full disk is behind an error, however many libraries have wrapped it."""
    while error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        # Libraries that keep only the text: SQLite's wrappers, shutil's copytree, safetensors.
        if "database or disk is full" in str(error) or "No space left on device" in str(error):
            return True
        error = error.__cause__ or error.__context__
    return False


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error means that memory ran out. On a CPU, PyTorch raises a plain RuntimeError."""
    is_hosts = isinstance(error, MemoryError) or "can't allocate memory" in str(error)
    return is_hosts or is_out_of_gpu_memory(error)


def is_out_of_gpu_memory(error: BaseException) -> bool:
    """Whether a GPU's memory ran out, be it for PyTorch, CUDA's start, cuBLAS or cuDNN."""
    signs = r"CUDA (\w+ )?(error: )?out of memory|CU[A-Z]+_STATUS_\w*ALLOC(ATION)?_FAILED"
    is_said = isinstance(error, RuntimeError) and bool(re.search(signs, str(error)))
    return is_said or type(error).__name__ == "OutOfMemoryError"


def mlflow_refusal(error: BaseException | None) -> str | None:
    """Say what to do, if an MLflow server's answer of 401 or 403 is behind an error."""
    while error:
        if getattr(error, "error_code", None) in _REFUSALS:
            return (
                "The MLflow server refuses access. Set MLFLOW_TRACKING_TOKEN, or "
                "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, for an account that has "
                "permission."
            )
        error = error.__cause__ or error.__context__
    return None
