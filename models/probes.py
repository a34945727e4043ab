"""Finding out, by running it, what a user's own `build_encoder` does."""

import weakref
from unittest.mock import patch

import torch
from torch import Tensor, nn

from .errors import InputError
from .methods.base import Method


def builds_own_encoder(kind: type[Method]) -> bool:
    return not kind.build_encoder.__module__.startswith(f"{__package__}.")


def read_for_encoder(method: Method) -> dict[str, str]:
    """Find the settings and other members of a method that its encoder depends on, as text."""
    kind, names = type(method), set[str]()

    def noting(self: Method, name: str) -> object:
        names.add(name)
        return object.__getattribute__(self, name)

    watched = type(kind.__name__, (kind,), {"__getattribute__": noting, "__module__": __name__})
    spy = watched.model_construct(**dict(method))  # type: ignore[attr-defined]
    names.clear()
    with torch.random.fork_rng(devices=[]):
        encoder = spy.build_encoder()
    kept = weakref.ref(spy)
    del spy
    # An encoder that keeps the method may read any setting later, and so may a dump of it.
    if kept() is not None or names & {"__dict__", "model_dump"}:
        names.update(kind.model_fields)
    del encoder
    values = {name: getattr(method, name, None) for name in names if not name.startswith("__")}
    return {name: getattr(each, "__qualname__", repr(each)) for name, each in values.items()}


def ignores_encoder_setting(method: Method) -> bool:
    """Say whether the method builds its encoder without reading its `encoder` setting."""
    return builds_own_encoder(type(method)) and "encoder" not in read_for_encoder(method)


def require_encoder_is_read(method: Method) -> None:
    """Refuse an `encoder` setting that a user gave, if the method would ignore it."""
    if ignores_encoder_setting(method):
        raise InputError(
            f"{method.name} builds its own encoder, so it would ignore encoder={method.encoder}. "
            "Do not give it that setting."
        )


def loads_weights(method: Method) -> bool:
    """Say whether the method's own encoder starts from stored weights, which no seed changes.

    If the method has a setting `pretrained`, that answers instead.
    """
    if not builds_own_encoder(type(method)):
        return False
    if isinstance(declared := getattr(method, "pretrained", None), bool):
        return declared
    load = nn.Module.load_state_dict
    with patch.object(nn.Module, "load_state_dict", autospec=True, side_effect=load) as loading:
        (one, drawn), (other, drawn_too) = (_built(method, seed) for seed in (0, 1))
    if drawn == drawn_too:  # it sets a seed of its own, so equal weights show nothing
        return bool(loading.called)
    pairs = zip(one, other, strict=True)
    stored = sum(a.numel() for a, b in pairs if a.equal(b) and a.unique().numel() > 2)
    # A few fixed filters are no pretraining.
    return stored > sum(weights.numel() for weights in one) / 10


def _built(method: Method, seed: int) -> tuple[list[Tensor], float]:
    """Build the encoder under a seed. Return its weight matrices, and the next random number."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        weights = [each.detach() for each in method.build_encoder().parameters() if each.ndim > 1]
        return weights, torch.rand(()).item()
