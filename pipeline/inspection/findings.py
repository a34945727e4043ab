"""Encoding a pack's images, and gathering what an inspection finds in them."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from ...models.checkpoint import Card, Model
from ...models.errors import InputError
from ...models.images import stored_size
from ...models.methods.prototypes import Prototypes
from ...models.network import Network
from ...models.preprocessing import Preprocessing
from ...models.pretrained.names import pretrained_name
from ..data.fixes import DROP, KEEP, RELABEL, Fix
from ..data.names import SPLITS, Split
from ..data.pack import Pack, file_checksums, open_shard, shard_pixels
from ..data.plan import Plan
from ..data.progress import ProgressCallback
from ..training.config import warn_of_encoders
from ..training.encoder_store import EncoderStore
from ..training.scoring import encode
from ..training.training_record import trained_on
from .near_copies import grey_pictures, near_copies
from .wrong_labels import LabelFit, fit_labels

log = logging.getLogger(__name__)


MAX_SHOWN = 200  # suspects, and as many sets of copies
_EXAMPLES = 2  # of each class, beside a suspect
_UNJUDGED = (math.inf, "")  # the score and the rival class of a copy that `pack` left out


@dataclass(frozen=True)
class Embedder:
    """A network that gives one vector for each of a pack's images."""

    network: Network
    preprocessing: Preprocessing
    card: Card | None = None

    @classmethod
    def of_model(cls, model: Model) -> Self:
        return cls(model.network, model.card.preprocessing, model.card)

    @classmethod
    def pretrained(cls, name: str, size: int, crop: bool, device: torch.device) -> Self:
        """Open a pretrained encoder. It sees whole images, and shares the preset's features."""
        if pretrained_name(name) is None:
            raise InputError(
                f"--encoder {name} is not pretrained. Give one such as timm:resnet18.a1_in1k, or a "
                "trained model with --model."
            )
        network = Network(Prototypes.parse({"encoder": name}), size).to(device).eval()
        return cls(
            network,
            Preprocessing(size=size, stored_size=stored_size(size), view="resize", crop=crop),
        )

    @property
    def pretrained_name(self) -> str | None:
        return self.network.pretrained.name if self.network.pretrained else None

    @torch.no_grad()
    def embed(self, pack: Pack, cache: Path, progress: ProgressCallback) -> Tensor:
        """Encode the pack a shard at a time, as [images, channels] in the order of its splits."""
        if self.network.pretrained and not self.card:
            warn_of_encoders(pack, [self.network.pretrained.identity])
        checksums = (checksum for split in SPLITS for checksum in file_checksums(pack, split))
        if self.card and (seen := len(trained_on(self.card, checksums))):
            message = "The model trained on %s of these images, and may have learned wrong labels."
            log.warning(message, f"{seen:,}")
        return torch.cat([rows for s in SPLITS for rows in self._shards(pack, s, cache, progress)])

    def _shards(
        self, pack: Pack, split: Split, cache: Path, progress: ProgressCallback
    ) -> Iterator[Tensor]:
        network, contents = self.network, pack.manifest.splits[split]
        if encoder := network.frozen_encoder:
            store = EncoderStore(encoder, self.preprocessing, pack, cache, network.device)
            for stage in store.fill(split, [0]) if contents.shards else ():
                progress(*stage)
            shards = store.rows(split).shards
            while shards:
                yield torch.from_numpy(shards.pop(0).mean((1, 2)))
            return
        done, step = 0, self.preprocessing.batch_size
        for pixels in (shard_pixels(pack, shard) for shard in contents.shards):
            for start in range(0, len(pixels), step):
                batch = pixels[start : start + step].copy()
                yield encode(network, self.preprocessing, batch).mean((2, 3)).cpu()
                done += len(batch)
                progress(f"Encoding the {split} images", done, sum(contents.counts))


class Photo(NamedTuple):
    name: str  # its path from the images' folder
    label: str
    split: Split
    file: Path


@dataclass(frozen=True)
class Suspect:
    image: str
    label: str
    suggested: str
    score: float  # the log odds of the suggested class against the label
    action: str  # what the CSV suggests doing


class Evidence(NamedTuple):
    """A suspect, and its nearest examples of the two classes."""

    photo: Photo
    suggested: list[Photo]
    labelled: list[Photo]


@dataclass(frozen=True)
class Findings:
    images: int
    classes: list[str]  # those that an image can be moved to
    suspects: list[Suspect]  # the worst first
    evidence: list[Evidence]  # for the first of them
    near_copies: list[list[Photo]]  # Leaks come first. In each set, so does the best fit.
    spare: set[str]  # the names of the copies to drop
    earlier: dict[str, Fix]  # the fixes that it was inspected with, by name

    @property
    def leaks(self) -> int:
        return sum(len({photo.split for photo in copies}) > 1 for copies in self.near_copies)


def inspect_pack(
    plan: Plan, pack: Pack, embedder: Embedder, cache: Path, progress: ProgressCallback
) -> Findings:
    """Find a pack's doubtful labels and near-copies, and suggest what to do with each."""
    embeddings = embedder.embed(pack, cache, progress)
    progress("Looking for wrong labels and copies", 0, 1)
    named = {
        (name := plan.relative(e.image.path)): Photo(name, e.image.label, e.split, e.image.path)
        for e in plan.entries
    }
    shards = (shard for split in SPLITS for shard in pack.manifest.splits[split].shards)
    photos = [
        named[name] for s in shards for name in open_shard(pack.folder, s)["path"].to_pylist()
    ]
    classes = list(dict.fromkeys(photo.label for photo in photos))
    places = {label: place for place, label in enumerate(classes)}
    labels = torch.tensor([places[photo.label] for photo in photos])
    fit = fit_labels(embeddings, labels)
    scores = fit.scores.tolist()

    earlier = {plan.relative(fix.file): fix for fix in plan.fixes}
    judged = {
        photo.name: (score, classes[rival])
        for photo, score, rival in zip(photos, scores, fit.rivals.tolist(), strict=True)
    }
    sets = [[photos[place] for place in s] for s in near_copies(embeddings, grey_pictures(pack))]
    copies = _with_identical(sets, pack, named)
    for each in copies:
        each.sort(key=lambda photo: judged.get(photo.name, _UNJUDGED)[0])
    spare = {photo.name for each in copies for photo in _spare(each, judged, fit.sure_score)}
    spare -= earlier.keys()
    worst = sorted((p for p, score in enumerate(scores) if score > 0), key=lambda p: -scores[p])
    suspects = []
    for place in worst:
        (name, label, *_), score = photos[place], scores[place]
        action = DROP if name in spare else RELABEL if score > fit.sure_score else KEEP
        if name in earlier:  # the user has looked at it
            action = KEEP
        suspects.append(Suspect(name, label, classes[fit.rivals[place]], round(score, 3), action))
    features = F.normalize(embeddings - embeddings.mean(0))
    evidence = [_evidence(place, photos, features, labels, fit) for place in worst[:MAX_SHOWN]]
    every_class = sorted(name for names in plan.classes.values() for name in names)
    return Findings(len(photos), every_class, suspects, evidence, copies, spare, earlier)


def _spare(
    copies: list[Photo], judged: dict[str, tuple[float, str]], sure_score: float
) -> list[Photo]:
    """Choose which copies of one photograph to drop. The first is the best fit to its label.

    Across classes, it is kept only if it fits its own class and the others surely belong there too.
    `judged` has the score and the likeliest other class of each image that was packed.
    """
    label = copies[0].label
    own, _ = judged.get(copies[0].name, _UNJUDGED)
    others = [judged.get(photo.name, _UNJUDGED) for photo in copies if photo.label != label]
    fits = -math.inf < own < 0  # an image that is alone in its class has no finite score
    is_sure = all(fits and score > sure_score and rival == label for score, rival in others)
    return copies[1:] if is_sure else copies


def _with_identical(
    sets: list[list[Photo]], pack: Pack, named: dict[str, Photo]
) -> list[list[Photo]]:
    """Add the identical files to the sets of copies. `pack` left them out, so none was compared."""
    audit = pack.manifest.audit
    holders = {photo.name: each for each in sets for photo in each}
    for names in (
        audit.copies_across_splits + audit.copies_across_classes + audit.copies_within_a_class
    ):
        held = next((holders[name] for name in names if name in holders), [])
        if not held:
            sets.append(held)
        held += [named[name] for name in names if name not in holders]

    def spread(copies: list[Photo]) -> tuple[bool, bool]:
        return len({each.split for each in copies}) > 1, len({each.label for each in copies}) > 1

    return sorted(sets, key=spread, reverse=True)


def _evidence(
    place: int, photos: list[Photo], features: Tensor, labels: Tensor, fit: LabelFit
) -> Evidence:
    def nearest(label: Tensor) -> list[Photo]:
        others = [each for each in (labels == label).nonzero()[:, 0].tolist() if each != place]
        # Another suspect is a poor example of its class.
        merit = features[others] @ features[place] - 2 * (fit.scores[others] > 0)
        return [photos[others[n]] for n in merit.argsort(descending=True)[:_EXAMPLES].tolist()]

    return Evidence(photos[place], nearest(fit.rivals[place]), nearest(labels[place]))
