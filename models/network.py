"""An encoder and a head, joined."""

import torch
from torch import Tensor, nn

from .errors import InputError
from .heads.base import FeatureShape, Support
from .method_files import describe_failure
from .methods.base import Method


class Network(nn.Module):
    """A method's network for square images of one size."""

    def __init__(self, method: Method, size: int) -> None:
        super().__init__()
        self.encoder = method.build_encoder()
        with torch.no_grad():
            probe = self.encoder.eval()(torch.zeros(1, 3, size, size))
        self.head = method.build_head(FeatureShape(*probe.shape[1:]))
        self.to(memory_format=torch.channels_last)
        self.train()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self.parameters() if weight.requires_grad)

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(images.contiguous(memory_format=torch.channels_last))

    def encode_episode(self, images: Tensor, counts: tuple[int, ...]) -> tuple[Support, Tensor]:
        """Encode the support images, class after class, and the queries that follow them."""
        support, queries = self.encode(images).tensor_split([sum(counts)])
        return Support(support, counts), queries

    def forward(self, images: Tensor, counts: tuple[int, ...]) -> Tensor:
        """Logits [queries, way]."""
        return self.head(*self.encode_episode(images, counts))


def checked_network(method: Method, size: int, way: int) -> Network:
    """A user's own method is also tried on a small episode, so that its faults cost no trial."""
    if (code := method.method_code) is None:
        return Network(method, size)
    queries = way + 1
    try:
        network = Network(method, size)
        with torch.no_grad():
            logits = network.eval()(torch.rand(way + queries, 3, size, size), (1,) * way)
        shape = tuple(logits.shape)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{code.file} fails with {describe_failure(error, code.file)}") from None
    if shape != (queries, way):
        raise InputError(
            f"The head in {code.file} gave scores of shape {shape} for {queries} queries and {way} "
            "classes. It must give a row for each query, and a column for each class."
        )
    return network
