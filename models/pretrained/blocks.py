"""A backbone as a row of blocks, and shortcuts that make its last ones cheap to train.

Nothing here knows a family of networks. The blocks are found by running it once, and each shortcut
is used only if it gives what the whole network gives.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .backbones import Backbone

Depth = int | Literal["all"]  # counts blocks from the end; `all` includes what comes before them

_CONTAINERS = (nn.ModuleList, nn.Sequential)
_LAYERS = (nn.Linear, nn.Conv2d)


class _Reached(Exception):
    """An exception that ends a forward pass early."""


class Blocks:
    """A backbone's blocks. The backbone is changed while it runs, so it must be a private copy."""

    def __init__(self, backbone: Backbone, size: int) -> None:
        self.backbone = backbone
        generator = torch.Generator().manual_seed(0)
        self.probe = (2 * torch.rand(2, 3, size, size, generator=generator) - 1).to(backbone.mean)
        self._called: dict[nn.Module, None] = {}  # in order
        self._outputs: dict[nn.Module, Any] = {}  # each block's, for the first probe
        found = _find_blocks(backbone)
        with ExitStack() as hooks, torch.no_grad():
            for module in backbone.modules():
                hooks.enter_context(module.register_forward_pre_hook(self._note_call))
            for block in found:
                hooks.enter_context(block.register_forward_hook(self._note_output))
            backbone(self.probe[:1])
        self.blocks = [module for module in self._called if module in found]

    def _note_call(self, module: nn.Module, arguments: object) -> None:
        self._called.setdefault(module)

    def _note_output(self, module: nn.Module, arguments: object, output: object) -> None:
        self._outputs[module] = output

    def limited(self, depth: Depth) -> Depth:
        """Limit a depth to the number of blocks that there are."""
        return depth if depth == "all" else min(depth, len(self.blocks))

    def weights(self, depth: Depth) -> dict[str, nn.Parameter]:
        """Return the weights of the last blocks, and of whatever runs between and after them."""
        called = list(self._called)
        modules = called if depth == "all" else called[called.index(self.blocks[-depth]) :]
        chosen = {w for m in modules for w in m.parameters(recurse=m in self._outputs)}
        return {name: each for name, each in self.backbone.named_parameters() if each in chosen}

    @contextmanager
    def recording(self, depths: Collection[int], stop: bool) -> Iterator[dict[int, Tensor]]:
        """Record what enters those blocks in the next pass, which may `stop` at the last one."""
        entering: dict[int, Tensor] = {}

        def recorder(depth: int) -> Callable[[nn.Module, Any], None]:
            def record(module: nn.Module, arguments: Any) -> None:
                entering[depth] = arguments[0].clone()  # a block may work in place
                if stop and len(entering) == len(depths):
                    raise _Reached

            return record

        with ExitStack() as hooks, suppress(_Reached):
            for depth in depths:
                hooks.enter_context(self.blocks[-depth].register_forward_pre_hook(recorder(depth)))
            yield entering

    @torch.no_grad()
    def entering(self, depth: int, images: Tensor) -> Tensor:
        with self.recording([depth], stop=True) as found:
            self.backbone(images)
        return found[depth]

    def resume(self, depth: int, entering: Tensor, dropped: int = 0) -> tuple[Tensor, Tensor]:
        """Compute the backbone's output from what enters a block, less `dropped` patches.

        The network runs on one stand-in image, and its earlier blocks answer from memory.
        """
        stubs = {block: _constant(self._outputs[block]) for block in self.blocks[:-depth]}
        first = self.blocks[-depth]
        with (
            forwards_replaced(stubs),
            first.register_forward_pre_hook(lambda _, given: (entering, *given[1:])),
        ):
            return self.backbone(self.probe[:1], dropped)

    @torch.no_grad()
    def can_resume(self, depth: Depth) -> bool:
        """Whether the network can start at that block, from the one tensor that enters it."""
        if depth == "all":
            return False
        whole = self.backbone(self.probe)
        return all_agree(lambda: self.resume(depth, self.entering(depth, self.probe)), whole)


def all_agree(shortcut: Callable[[], tuple[Tensor, ...]], expected: tuple[Tensor, ...]) -> bool:
    """Whether a shortcut runs, and gives the expected tensors."""
    try:
        found = shortcut()
    except Exception:  # each family fails in a way of its own
        return False
    return all(
        ours.shape == theirs.shape and (ours - theirs).norm() <= 1e-4 * theirs.norm()
        for ours, theirs in zip(found, expected, strict=False)
    )


@contextmanager
def forwards_replaced(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    for module, forward in forwards.items():
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for module in forwards:
            del vars(module)["forward"]


def _constant(output: object) -> Callable[..., object]:
    return lambda *arguments, **options: output


def _find_blocks(network: nn.Module) -> set[nn.Module]:
    """Find the innermost list members that have two layers or more, or else the single layers."""
    members = {
        member
        for container in network.modules()
        if isinstance(container, _CONTAINERS)
        for member in container
        if not isinstance(member, _CONTAINERS)
        and sum(isinstance(part, _LAYERS) for part in member.modules()) >= 2
    }
    innermost = {m for m in members if len(members.intersection(m.modules())) == 1}
    return innermost or {module for module in network.modules() if isinstance(module, _LAYERS)}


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
