"""Rebuilding a user's encoder when the weights file that its code reads has gone.

A saved model has all of its weights, so those in the file would be overwritten anyway. The file
may have shaped the encoder in other ways, so a model also keeps a sample of its encoder's output.
"""

import copy
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any
from unittest.mock import patch

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.modules.module import _IncompatibleKeys

from .methods.base import Method

_PATCHING = threading.Lock()
_SAMPLED, _TOLERANCE = 16, 1e-4


class _Absent(dict[str, Any]):
    """Stands for the contents of a missing file, and for each entry of them."""

    def _itself(self, *key: Any) -> Any:
        return self

    __getitem__ = __delitem__ = get = pop = _itself


def rebuilt_encoder(method: Method, size: int) -> tuple[nn.Module, OSError | None]:
    """Build an encoder whose weights will be replaced. If a file was missing, return that error."""
    try:
        return method.build_encoder(), None
    except OSError as missing:
        if method.method_code:
            with suppress(Exception):  # the code needs more of the file than its weights
                encoder = _without_files(method)
                encoder.eval()(torch.zeros(1, 3, size, size))
                return encoder, missing
        raise


def output_sample(encoder: nn.Module, weights: Mapping[str, Tensor], size: int) -> list[float]:
    """Summarise what an encoder makes of a fixed image, given its whole network's weights."""
    own = {k.partition(".")[2]: each for k, each in weights.items() if k.startswith("encoder.")}
    with suppress(Exception), torch.no_grad():  # then the model goes on needing its files
        encoder = copy.deepcopy(encoder).cpu().eval()
        encoder.load_state_dict(own)
        output = encoder(_waves(1, 3 * size**2).view(1, 3, size, size)).flatten()
        sample = _waves(_SAMPLED, len(output)) @ output
        return sample.tolist() if sample.isfinite().all() else []
    return []


def is_same_output(one: Sequence[float], other: Sequence[float]) -> bool:
    first, second = torch.tensor(one), torch.tensor(other)
    return len(one) == len(other) > 0 and bool((first - second).norm() <= _TOLERANCE * first.norm())


def _waves(rows: int, length: int) -> Tensor:
    """Make fixed numbers that look random, without a generator that a release could change."""
    return torch.arange(rows * length).double().pow(1.3).sin().float().view(rows, length)


def _without_files(method: Method) -> nn.Module:
    own, readers = sys.modules[type(method).__module__], (torch.load, safetensors.torch.load_file)
    places: list[tuple[object, str]] = [
        (torch, "load"),
        (torch.hub, "download_url_to_file"),
        (safetensors.torch, "load_file"),
        *((own, name) for name, value in vars(own).items() if any(value is r for r in readers)),
    ]
    with _PATCHING, ExitStack() as stack:
        for owner, name in places:
            stack.enter_context(_skipped(owner, name, _Absent))
        stack.enter_context(
            _skipped(nn.Module, "load_state_dict", lambda: _IncompatibleKeys([], []))
        )
        return method.build_encoder()


def _skipped(owner: object, name: str, result: Callable[[], object]) -> Any:
    """Skip a function in this thread only, since a server's other threads may be loading models."""
    original, thread = getattr(owner, name), threading.get_ident()

    def either(*arguments: Any, **options: Any) -> Any:
        return result() if threading.get_ident() == thread else original(*arguments, **options)

    return patch.object(owner, name, either)
