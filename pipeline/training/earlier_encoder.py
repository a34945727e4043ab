"""Starting a trial from the encoder of a trained model, which `encoder_from` names."""

from pathlib import Path

import safetensors.torch

from ...models.checkpoint import WEIGHTS, Card, read_card, require_weights
from ...models.errors import InputError, listing
from ...models.network import Network
from ...models.probes import builds_own_encoder
from ..data.names import Split
from ..data.pack import Pack
from .config import TrialConfig
from .phases import Recipe
from .training_record import overlap

_PREFIX = "encoder."


def load_earlier_encoder(config: TrialConfig, network: Network) -> Card | None:
    """Copy that model's encoder into the network, and return its card. None of its code runs."""
    recipe = config.recipe
    if (card := _card(recipe)) is None:
        return None
    if card.pretrained or network.pretrained:
        raise InputError("encoder_from works only if both models train their encoder from scratch.")
    theirs, is_own = card.settings["encoder"], builds_own_encoder(type(config.method))
    if not (is_own or card.encoder_output) and theirs != config.method.encoder:
        raise InputError(
            f"The model in {_folder(recipe)} has another encoder. Set encoder={theirs}."
        )
    path = _folder(recipe) / WEIGHTS
    weights = safetensors.torch.load(
        require_weights(card, path.read_bytes() if path.is_file() else None, path)
    )
    own = {k.removeprefix(_PREFIX): each for k, each in weights.items() if k.startswith(_PREFIX)}
    try:
        network.encoder.load_state_dict(own)
    except RuntimeError:
        raise InputError(
            f"The weights of the encoder in {path.parent} do not fit that of {config.method.name}."
        ) from None
    return card


def require_unseen(recipe: Recipe, pack: Pack, *splits: Split) -> None:
    """Refuse a model that has met the classes which the trial will be scored on."""
    if (card := _card(recipe)) is None:
        return
    for split in splits:
        classes, images = overlap(card, pack, split)
        if classes or images:
            met = f"classes ({listing(classes, 3)})" if classes else "images"
            raise InputError(
                f"The model in {_folder(recipe)} was trained or chosen on some of the {split} "
                f"{met} of {pack.folder}, so scores on them would be too high. Start from another "
                "model, or pack with the same --splits as its pack."
            )


def _folder(recipe: Recipe) -> Path:
    return Path(recipe.encoder_from.rpartition("@")[0])


def _card(recipe: Recipe) -> Card | None:
    if recipe.encoder_from == "none":
        return None
    try:
        card = read_card(_folder(recipe))
    except InputError:
        card = None
    if not card or not card.digest.startswith(recipe.encoder_from.rpartition("@")[2]):
        raise InputError(
            f"{_folder(recipe).resolve()} does not hold the model that encoder_from named. "
            "Put that model there, on each machine that trains."
        )
    return card
