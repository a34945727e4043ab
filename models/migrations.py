"""The steps that bring stored JSON from one version of its format to the next.

`parse_versioned` applies them, so that the rest of the code sees only today's formats. A field that
was only added needs no step: its default says what held before it. That is all that the versions of
models and galleries have changed, so those keep the `version` that they were written with.

Some upgrades need more than the JSON, and so are elsewhere. A pretrained encoder with no `colours`
runs as it did then (`pretrained/colours.py` and `backbones.py`). A sweep that did not record its
encoders or its defaults gets them from its trials (`pipeline/search/upgrade.py`).
"""

from collections.abc import Callable, Mapping
from typing import Any

Fields = dict[str, Any]
# A format's steps, by the version that each starts from. A step changes the fields in place.
Steps = Mapping[int, Callable[[Fields], None]]

ANY_PRESET = "?"  # a space's `preset`, if its sweep did not record whether it had one


def migrate(fields: Fields, steps: Steps) -> None:
    """Apply each step from the fields' own version onwards."""
    while step := steps.get(fields["version"]):
        step(fields)
        fields["version"] += 1


def _pack_1_to_2(manifest: Fields) -> None:
    """Correct the origin of a split that version 1 could credit to the wrong source."""
    origin = manifest["split_origin"]
    if origin["description"] == "cub-dn4, as published with DN4":
        origin["description"] = (
            "cub-dn4, which DN4's authors added in 2023 for CUB-200-2011, and not their paper's"
        )


def _sweep_1_to_2(record: Fields) -> None:
    """Infer the command that gave the sweep's space, which version 1 did not record.

    Any value that the space fixes may have come from `--set`, except a budget, since the presets'
    budgets have changed. A grid needs no preset's name, since those presets have not changed.
    """
    space = record["space"]
    fixed = {
        key
        for own in space["methods"].values()
        for key, domain in (space["settings"] | own).items()
        if not isinstance(domain, list | dict)
    }
    space["preset"] = None if space["sampler"] == "grid" else ANY_PRESET
    space["set_keys"] = sorted(fixed - {"episodes", "images"})
    if space["preset"] and list(space["methods"]) == ["lrpabn", "ndpnet"]:
        space["preset"] = "joint"  # the only preset with these two, which has since gained a third
    else:
        space["set_keys"].insert(0, "method")


PACK_STEPS: Steps = {1: _pack_1_to_2}
SWEEP_STEPS: Steps = {1: _sweep_1_to_2}
