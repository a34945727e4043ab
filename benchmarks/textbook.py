"""The baseline's networks: each method's default settings in plain PyTorch.

A test gives them fewsweep's weights, and checks that the losses and gradients agree.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .measuring import WAY

Objective = Callable[[Tensor, Tensor], Tensor]  # from an episode's images and its query labels


def block(
    inputs: int, pool: bool, leaky: bool, padding: int = 1, bias: bool = False
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, 64, 3, padding=padding, bias=bias),
        nn.BatchNorm2d(64),
        nn.LeakyReLU(0.2, inplace=True) if leaky else nn.ReLU(inplace=True),
        nn.MaxPool2d(2) if pool else nn.Identity(),
    )


def conv4() -> nn.Sequential:
    return nn.Sequential(*(block(inputs, True, False) for inputs in (3, 64, 64, 64)), nn.Flatten())


def conv64f() -> nn.Sequential:
    return nn.Sequential(*(block(64 if n else 3, n < 2, True) for n in range(4)))


def mean_nearest(support: Tensor, queries: Tensor, k: int) -> Tensor:
    """[queries, way], from descriptors [n, positions, channels]. One class's table at a time."""
    classes = support.reshape(WAY, -1, support.shape[2])
    return torch.stack([(queries @ c.T).topk(k).values.mean((1, 2)) for c in classes], 1)


class Textbook(nn.Module):
    """From an episode's images, the support first, to logits."""

    def __init__(self, shot: int) -> None:
        super().__init__()
        self.examples = WAY * shot

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self(images), labels)

    def objectives(self) -> list[Objective]:
        return [self.loss]


class DN4(Textbook):
    def __init__(self, shot: int, size: int) -> None:
        super().__init__(shot)
        self.encoder = conv64f()

    def forward(self, images: Tensor) -> Tensor:
        rows = F.normalize(self.encoder(images).flatten(2).mT, dim=2)
        return 30 * mean_nearest(rows[: self.examples], rows[self.examples :], 3)


class NDPNet(Textbook):
    def __init__(self, shot: int, size: int) -> None:
        super().__init__(shot)
        self.blocks, self.smooth = conv64f(), block(64, True, True)
        self.head = nn.ParameterList(torch.tensor(value) for value in (0.0, 0.0, 10.0))

    def forward(self, images: Tensor) -> Tensor:
        maps = [images]
        for layer in self.blocks:
            maps.append(layer(maps[-1]))
        deep = F.interpolate(maps[2] + maps[3] + maps[4], maps[1].shape[2:], mode="bilinear")
        rows = F.layer_norm(self.smooth(maps[1] + deep).flatten(2).mT, [64])
        log_alpha, log_beta, scale = self.head
        support, queries = (
            side.sign() * (side.abs() + 1e-6) ** factor.exp()
            for side, factor in zip(
                rows.tensor_split([self.examples]), (log_beta, log_alpha), strict=True
            )
        )
        return scale / 64 * mean_nearest(support, queries, 1)


class LRPABN(Textbook):
    """Each image is projected once, and not once for each pair that it is in."""

    def __init__(self, shot: int, size: int) -> None:
        super().__init__(shot)
        positions = (((size - 2) // 2 - 2) // 2) ** 2
        self.encoder = nn.Sequential(
            *(block(64 if n else 3, n < 2, False, int(n >= 2), bias=True) for n in range(4))
        )
        self.by_position = nn.ParameterList([torch.eye(positions), torch.ones(positions)])
        self.of_queries, self.of_classes = (
            nn.Sequential(nn.Conv1d(64, 512, 1, bias=False), nn.BatchNorm1d(512), nn.ReLU())
            for _ in range(2)
        )
        self.comparator = nn.Sequential(nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 1))

    def aligned(self, images: Tensor) -> tuple[Tensor, Tensor]:
        support, queries = self.encoder(images).flatten(2).tensor_split([self.examples])
        return support.unflatten(0, (WAY, -1)).mean(1) @ self.by_position[0], queries

    def forward(self, images: Tensor) -> Tensor:
        classes, queries = self.aligned(images)
        classes = self.of_classes(classes) * self.by_position[1]
        pooled = (self.of_queries(queries)[:, None] * classes).mean(3)
        rooted = pooled.sign() * (pooled.abs() + 1e-8).sqrt()
        return self.comparator(F.normalize(rooted, dim=2)).squeeze(2)

    def misalignment(self, images: Tensor, labels: Tensor) -> Tensor:
        classes, queries = (F.normalize(side.sum(1)) for side in self.aligned(images))
        return (queries[:, None] - classes).square().mean()

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        matrix = self.by_position[0]
        penalty = (matrix @ matrix.T - torch.eye(len(matrix), device=matrix.device)).norm()
        targets = F.one_hot(labels, WAY).to(images.dtype)
        return F.mse_loss(self(images).sigmoid(), targets) + 1e-3 * penalty

    def objectives(self) -> list[Objective]:
        return [self.misalignment, self.loss]


class EasyProtoNet(Textbook):
    """EasyFSL's, called as its own training and evaluation loops call it."""

    def __init__(self, shot: int, size: int) -> None:
        from easyfsl.methods import PrototypicalNetworks

        super().__init__(shot)
        self.peer = PrototypicalNetworks(conv4())

    def forward(self, images: Tensor) -> Tensor:
        labels = torch.arange(self.examples, device=images.device) * WAY // self.examples
        self.peer.process_support_set(images[: self.examples], labels)
        return self.peer(images[self.examples :])


NETWORKS: dict[str, Callable[[int, int], Textbook]] = {
    "dn4": DN4,
    "ndpnet": NDPNet,
    "lrpabn": LRPABN,
    "protonet": EasyProtoNet,
}
