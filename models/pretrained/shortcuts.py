"""Making a transformer's last blocks cheap to train, when only its embedding is wanted."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .blocks import Blocks, all_agree, forwards_replaced


class QuickEmbedder:
    """A function from what enters a block to the embedding, with the shortcuts that work for it."""

    @torch.no_grad()
    def __init__(self, blocks: Blocks, depth: int) -> None:
        self._blocks, self._depth = blocks, depth
        self._first_token_only: list[nn.Module] = []
        entering = blocks.entering(depth, blocks.probe)
        whole = blocks.resume(depth, entering)
        self.tokens = entering.shape[1]
        # How many tokens at the end are patches that can be left out. 0 if their order matters.
        self.patches = 0
        if entering.ndim != 3:
            return
        patches = whole[1].shape[2:].numel()
        moved = torch.cat([entering[:, :-patches], entering[:, -patches:].roll(1, 1)], 1)
        if all_agree(lambda: (self(moved),), whole) and all_agree(self._runs_short(entering), ()):
            self.patches = patches
        for part in self._parts(blocks.blocks[-1]):
            self._first_token_only.append(part)
            # With NaN for the other tokens, even the faintest use of them shows.
            if not all_agree(lambda: (self(entering, filler=torch.nan),), whole):
                self._first_token_only.pop()

    def __call__(self, entering: Tensor, filler: float = 0.0) -> Tensor:
        dropped = self.tokens - entering.shape[1]
        forwards = {part: _on_first_token(part, filler) for part in self._first_token_only}
        with forwards_replaced(forwards):
            return self._blocks.resume(self._depth, entering, dropped)[0]

    def _runs_short(self, entering: Tensor) -> Callable[[], tuple[Tensor]]:
        return lambda: (self(entering[:, :-1]),)

    def _parts(self, module: nn.Module) -> Iterator[nn.Module]:
        """Yield the parts with linear layers, outer first, but none inside one that was taken.

        In the last block, a class token needs every token's key and value, and nothing else.
        """
        for part in module.children():
            if any(isinstance(each, nn.Linear) for each in part.modules()):
                yield part
                if part not in self._first_token_only:
                    yield from self._parts(part)


def _on_first_token(module: nn.Module, filler: float) -> Callable[..., Tensor]:
    def forward(tokens: Tensor, *more: object, **options: object) -> Tensor:
        first = type(module).forward(module, tokens[:, :1], *more, **options)
        return F.pad(first, (0, 0, 0, tokens.shape[1] - 1), value=filler)

    return forward
