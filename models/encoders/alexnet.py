"""The encoder of LRPABN's Table VI."""

from torch import nn


def alexnet() -> nn.Module:
    """Build an untrained AlexNet to its last ReLU: 256×13×13 at 224 px, and 256×27×27 at 448."""
    from torchvision.models import AlexNet  # slow to import, and nothing else needs it

    layers = AlexNet(num_classes=1).features[:-1]
    # With no batch norm, PyTorch's default start would shrink the signal at every layer.
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layers
