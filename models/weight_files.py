"""Rebuilding a user's network when the weights files that its code reads have gone.

A saved model has all of its weights, so whatever those files held would be overwritten anyway.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any
from unittest.mock import patch

import safetensors.torch
import torch
from torch import nn
from torch.nn.modules.module import _IncompatibleKeys

from .methods.base import Method
from .network import Network

_PATCHING = threading.Lock()


class _Absent(dict[str, Any]):
    """Stands for a missing file, and for each entry of it. Using it as a value raises an error."""

    def _itself(self, *key: Any) -> Any:
        return self

    __getitem__ = __delitem__ = get = pop = _itself

    def __contains__(self, key: object) -> bool:
        return True


def rebuilt(method: Method, build: Callable[[], Network]) -> Network:
    """Build a network whose weights will be replaced, even if its weights files are missing."""
    try:
        return build()
    except OSError:
        if method.method_code:
            with suppress(Exception):  # the code needs more of the file than its weights
                network, skipped = _without_files(method, build)
                # A module that is hidden from the network was not saved with it.
                saved = set(network.parameters())
                if all(not saved.isdisjoint(module.parameters()) for module in skipped):
                    return network
        raise


def _without_files(method: Method, build: Callable[[], Network]) -> tuple[Network, list[nn.Module]]:
    """Build the network with no file read, and list the modules that were to be loaded."""
    skipped: list[nn.Module] = []

    def skip(module: nn.Module, *arguments: Any, **options: Any) -> _IncompatibleKeys:
        skipped.append(module)
        return _IncompatibleKeys([], [])

    own, readers = sys.modules[type(method).__module__], (torch.load, safetensors.torch.load_file)
    places: list[tuple[object, str]] = [
        (torch, "load"),
        (torch.hub, "download_url_to_file"),
        (safetensors.torch, "load_file"),
        *((own, name) for name, value in vars(own).items() if any(value is r for r in readers)),
    ]
    with _PATCHING, ExitStack() as stack:
        for owner, name in places:
            stack.enter_context(_in_this_thread(owner, name, lambda *_, **__: _Absent()))
        stack.enter_context(_in_this_thread(nn.Module, "load_state_dict", skip))
        return build(), skipped


def _in_this_thread(owner: object, name: str, stand_in: Callable[..., Any]) -> Any:
    """Replace a function for this thread only, since a server's others may be loading models."""
    original, thread = getattr(owner, name), threading.get_ident()

    def either(*arguments: Any, **options: Any) -> Any:
        return (stand_in if threading.get_ident() == thread else original)(*arguments, **options)

    return patch.object(owner, name, either)
