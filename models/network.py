"""An encoder and a head, joined."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

import torch
from torch import Tensor, nn

from .devices import CPU
from .errors import InputError, is_out_of_gpu_memory
from .heads.base import FeatureShape, Head, Support, TrainingBatch
from .method_files import describe_failure
from .methods.base import Method
from .pretrained.identity import PretrainedIdentity

if TYPE_CHECKING:
    from .pretrained.encoder import PretrainedEncoder

MAX_HEAD_PARAMETERS = 500_000_000  # 2 GB, and several times that to train


class Network(nn.Module):
    """A method's network for square images of one size."""

    _device_marker: Tensor

    def __init__(
        self,
        method: Method,
        size: int,
        pinned: PretrainedIdentity | None = None,
        encoder_folder: Path | None = None,
        encoder: nn.Module | None = None,
    ) -> None:
        """Build the method's head, and its encoder unless that is given.

        A pretrained encoder must be the `pinned` one, if a model or a sweep has recorded that.
        `encoder_folder` holds its files, if they came with the model.
        """
        super().__init__()
        # On a frozen encoder, a network may have no weights to tell its device by.
        self.register_buffer("_device_marker", torch.empty(0), persistent=False)
        self.is_users = method.method_code is not None
        self.transductive = getattr(method, "transductive", False) is True  # as its user declared
        self.encoder = method.build_encoder() if encoder is None else encoder
        if self.pretrained and encoder_folder:
            self.pretrained.folder = encoder_folder
        if self.pretrained and pinned:
            self.pretrained.pin(pinned)
        with torch.no_grad():
            probe = self.encoder.eval()(torch.zeros(1, 3, size, size))
        if probe.ndim != 4:
            raise InputError(
                f"The encoder of {method.name} gave the shape {tuple(probe.shape)} for one image. "
                "It must give maps [n, channels, h, w], where h and w may be 1."
            )
        shape = FeatureShape(*probe.shape[1:])
        self.channels = shape.channels
        _require_head_fits(method, shape, size)
        self.head = method.build_head(shape)
        if not isinstance(self.head, Head):
            raise InputError(f"build_head of {method.name} must return an instance of Head.")
        self.to(memory_format=torch.channels_last)
        self.train()

    @property
    def device(self) -> torch.device:
        return self._device_marker.device

    @property
    def pretrained(self) -> "PretrainedEncoder | None":
        """The pretrained encoder, even if a user's method has put layers of its own after it."""
        return next((part for part in self.modules() if _is_pretrained(part)), None)

    @property
    def frozen_encoder(self) -> "PretrainedEncoder | None":
        """The encoder, if episodes train none of it, so that its features can be stored."""
        encoder = self.encoder
        return encoder if _is_pretrained(encoder) else None

    @property
    def has_loss_on_batch(self) -> bool:
        return type(self.head).loss_on_batch is not Head.loss_on_batch

    def trial_loss_on_batch(self, images: Tensor, features: Tensor, way: int) -> Tensor:
        """Run the head's loss on a batch outside training, with made-up classes."""
        classes = torch.arange(len(images), device=self.device) % way
        halfway = features.new_full((), 0.5)
        return self.head.loss_on_batch(
            TrainingBatch(images, features, classes, halfway, self.encode)
        )

    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self.parameters() if weight.requires_grad)

    def total_parameters(self) -> int:
        """Count the parameters as a paper would, with those that are frozen."""
        own = sum(weight.numel() for weight in self.parameters())
        return own + (self.pretrained.shared_backbone.parameter_count if self.pretrained else 0)

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(images.contiguous(memory_format=torch.channels_last))

    def encode_episode(self, images: Tensor, counts: tuple[int, ...]) -> tuple[Support, Tensor]:
        return split_episode(self.encode(images), counts)

    def forward(self, images: Tensor, counts: tuple[int, ...]) -> Tensor:
        """Score an episode's queries: [queries, way]. `counts` has each class's examples."""
        return self.head(*self.encode_episode(images, counts))


def _is_pretrained(module: nn.Module) -> "TypeGuard[PretrainedEncoder]":
    """Whether it is a `PretrainedEncoder`, whose file an export of another encoder lacks."""
    return hasattr(type(module), "shared_backbone")


def _require_head_fits(method: Method, shape: FeatureShape, size: int) -> None:
    """Refuse a head that is too large, before it takes any memory.

    Some heads grow with the fourth power of the images' size.
    """
    if method.method_code:
        return  # a user's code may not run on such tensors
    with torch.device("meta"):
        count = sum(weight.numel() for weight in method.build_head(shape).parameters())
    if count > MAX_HEAD_PARAMETERS:
        raise InputError(
            f"At {size} px, the head of {method.name} would have {count:,} parameters, and the "
            f"limit is {MAX_HEAD_PARAMETERS:,}. Use a smaller --size, or smaller settings."
        )


def split_episode(features: Tensor, counts: tuple[int, ...]) -> tuple[Support, Tensor]:
    """Split an episode into its support set, class after class, and the queries that follow it."""
    # Unlike two slices, `split` has a gradient that is one channels-last copy.
    support, queries = features.split([sum(counts), len(features) - sum(counts)])
    return Support(support, counts), queries


def checked_network(
    method: Method,
    size: int,
    way: int,
    pinned: PretrainedIdentity | None = None,
    device: torch.device = CPU,
) -> Network:
    """Build a network. Try a user's method on `device`, so that its faults cost no trial."""
    if (code := method.method_code) is None:
        return Network(method, size, pinned)
    try:
        network = Network(method, size, pinned).to(device)
        _try_out(network, size, way, code.file)
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_gpu_memory(error):
            raise
        raise InputError(f"{code.file} fails with {describe_failure(error, code.file)}") from None
    return network


def _try_out(network: Network, size: int, way: int, file: str) -> None:
    """Run the head and its losses at two shots, since `evaluate` and `predict` may use any."""
    head, queries = network.head, 3 * way
    if type(head).compare is Head.compare:
        raise InputError(f"The head in {file} needs compare(support, queries), not forward.")
    for shot in (1, 2):
        images = torch.rand(way * shot + queries, 3, size, size, device=network.device)
        counts = (shot,) * way
        support, features = network.encode_episode(images, counts)
        logits = head.compare(head.prepare_support(support), head.prepare_queries(features))
        if logits.shape != (queries, way):
            raise InputError(
                f"The head in {file} gave scores of shape {tuple(logits.shape)} for {queries} "
                f"queries and {way} classes at shot={shot}. It must give a row for each query, and "
                "a column for each class."
            )
        for objective in head.objectives():
            labels = torch.arange(queries, device=network.device) // 3
            loss = objective(*network.encode_episode(images, counts), labels)
            if loss.requires_grad or not network.frozen_encoder:
                loss.backward()
    if network.has_loss_on_batch:
        _try_loss_on_batch(network, images, way, file)
    with torch.no_grad():
        for value in head.curves().values():
            float(value)


def _try_loss_on_batch(network: Network, images: Tensor, way: int, file: str) -> None:
    if network.frozen_encoder:
        raise InputError(
            f"The head in {file} has loss_on_batch, which needs the images. A pretrained encoder's "
            "features are stored, so training has none. Use an encoder that trains from scratch."
        )
    loss = network.trial_loss_on_batch(images, network.encode(images), way)
    if not isinstance(loss, Tensor) or loss.ndim:
        raise InputError(f"loss_on_batch in {file} must return a tensor of one number.")
    if loss.requires_grad:
        loss.backward()
