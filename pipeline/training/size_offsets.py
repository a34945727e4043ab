"""Fitting the offsets that let classes of different sizes compete fairly."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .temperature import fit_temperature

# In logits, for each unit of a size's logarithm.
_TILTS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_HOTTEST = 2.0  # times the spread of a query's logits


class MixedEpisodes:
    """From a `ScoreTable`'s logits: each query at each size, against rivals of random sizes."""

    def __init__(self, logits: Tensor) -> None:
        self._logits, sizes = logits, len(logits)
        self._drawn = torch.randint(sizes, logits.shape, generator=torch.Generator().manual_seed(0))
        self._drawn[..., 0] = torch.arange(sizes)[:, None]
        self._mixed = logits.gather(0, self._drawn)

    @torch.enable_grad()
    def fit(self) -> tuple[Tensor, float]:
        """The offsets of least cross-entropy, and its temperature."""
        mixed, drawn = self._mixed.flatten(0, 1), self._drawn.flatten(0, 1)
        own, first_guess = torch.zeros(len(mixed), dtype=torch.long), self._logits[..., 0].mean(1)
        # At chance, a temperature grows without bound, and offsets would grow with it.
        highest = _HOTTEST * self._logits.std(2).mean().item() or 1.0
        temperature = min(fit_temperature(mixed - first_guess[drawn], own), highest)
        scaled = (first_guess / temperature).requires_grad_()
        optimiser = torch.optim.LBFGS([scaled], max_iter=30, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            value = F.cross_entropy(mixed / temperature - scaled[drawn], own)
            value.backward()
            return value

        optimiser.step(loss)
        return (scaled - scaled[0]).detach() * temperature, temperature

    def tilted(self, offsets: Tensor, step: Tensor, by_subsets: Tensor) -> Tensor:
        """The likeliest offsets gain at the smallest classes' cost, so they are moved along `step`.

        They go as far as makes most of the lesser gain over subsets: in all, or at the least size.
        """
        baseline = self._recalls(by_subsets.gather(0, self._drawn))

        def lesser_gain(candidate: Tensor) -> float:
            gains = self._recalls(self._mixed - candidate[self._drawn]) - baseline
            return min(gains.mean().item(), gains[0].item())

        return max((offsets + tilt * step for tilt in _TILTS), key=lesser_gain)

    @staticmethod
    def _recalls(mixed: Tensor) -> Tensor:
        return (mixed.argmax(2) == 0).double().mean(1)
