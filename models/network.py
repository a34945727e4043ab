"""An encoder and a head, joined."""

from pathlib import Path

import torch
from torch import Tensor, nn

from .errors import InputError
from .heads.base import FeatureShape, Head, Support
from .method_files import describe_failure
from .methods.base import Method
from .pretrained.frozen import Frozen


class Network(nn.Module):
    """A method's network for square images of one size."""

    _place: Tensor

    def __init__(self, method: Method, size: int, encoder_folder: Path | None = None) -> None:
        """`encoder_folder` holds a pretrained encoder's files, if they came with the model."""
        super().__init__()
        # For `device`: on a frozen encoder, a network may have no weights.
        self.register_buffer("_place", torch.empty(0), persistent=False)
        self.encoder = method.build_encoder()
        if self.pretrained and encoder_folder:
            self.pretrained.folder = encoder_folder
        with torch.no_grad():
            probe = self.encoder.eval()(torch.zeros(1, 3, size, size))
        if probe.ndim != 4:
            raise InputError(
                f"The encoder of {method.name} gave the shape {tuple(probe.shape)} for one image. "
                "It must give maps [n, channels, h, w], where h and w may be 1."
            )
        self.head = method.build_head(FeatureShape(*probe.shape[1:]))
        if not isinstance(self.head, Head):
            raise InputError(f"build_head of {method.name} must return an instance of Head.")
        self.to(memory_format=torch.channels_last)
        self.train()

    @property
    def device(self) -> torch.device:
        return self._place.device

    @property
    def pretrained(self) -> Frozen | None:
        """The pretrained encoder, even if a user's method has put layers of its own after it."""
        return next((part for part in self.modules() if isinstance(part, Frozen)), None)

    @property
    def frozen(self) -> Frozen | None:
        """The encoder, if all of it is frozen, so that its features can be stored."""
        return self.encoder if isinstance(self.encoder, Frozen) else None

    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self.parameters() if weight.requires_grad)

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(images.contiguous(memory_format=torch.channels_last))

    def encode_episode(self, images: Tensor, counts: tuple[int, ...]) -> tuple[Support, Tensor]:
        return split_episode(self.encode(images), counts)

    def forward(self, images: Tensor, counts: tuple[int, ...]) -> Tensor:
        """Logits [queries, way]."""
        return self.head(*self.encode_episode(images, counts))


def split_episode(features: Tensor, counts: tuple[int, ...]) -> tuple[Support, Tensor]:
    """The support set, class after class, and the queries that follow it."""
    # Unlike two slices, `split` has a gradient that is one channels-last copy.
    support, queries = features.split([sum(counts), len(features) - sum(counts)])
    return Support(support, counts), queries


def checked_network(method: Method, size: int, way: int) -> Network:
    """A user's own method is also tried on a small episode, so that its faults cost no trial."""
    if (code := method.method_code) is None:
        return Network(method, size)
    try:
        network = Network(method, size)
        _try_out(network, size, way, code.file)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{code.file} fails with {describe_failure(error, code.file)}") from None
    return network


def _try_out(network: Network, size: int, way: int, file: str) -> None:
    """With more than one shot, since `evaluate` and `predict` may use any."""
    head, queries = network.head, 3 * way
    if type(head).compare is Head.compare:
        raise InputError(f"The head in {file} needs compare(support, queries), not forward.")
    for shot in (1, 2):
        images, counts = torch.rand(way * shot + queries, 3, size, size), (shot,) * way
        support, features = network.encode_episode(images, counts)
        logits = head.compare(head.prepare_support(support), head.prepare_queries(features))
        if logits.shape != (queries, way):
            raise InputError(
                f"The head in {file} gave scores of shape {tuple(logits.shape)} for {queries} "
                f"queries and {way} classes at shot={shot}. It must give a row for each query, and "
                "a column for each class."
            )
        for objective in head.objectives():
            labels = torch.arange(queries) // 3
            loss = objective(*network.encode_episode(images, counts), labels)
            if loss.requires_grad or not network.frozen:
                loss.backward()
    with torch.no_grad():
        for value in head.curves().values():
            float(value)
