"""A model with no search: a pretrained encoder, fitted to a gallery's own examples."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ...models.calibration import rough_calibration
from ...models.checkpoint import Card, Model, model_files, read_card
from ...models.files import write_whole
from ...models.images import require_size, stored_size
from ...models.methods.prototypes import Prototypes
from ...models.network import Network
from ...models.preprocessing import Preprocessing
from ..data.progress import ProgressCallback
from ..training.training_record import TrainingRecord, fingerprints_of, training_record
from .inference import Examples, agreement
from .leaving_out import folds, in_batches, scored_folds
from .thresholds import FEWEST_PHOTOGRAPHS, cautious_temperature

_WHITENING = 0.7
_TEMPERATURE = 0.5  # where no example can be left out


def plain_model(encoder: str, size: int, device: torch.device, folder: Path) -> Model:
    """Make cosine prototypes on a pretrained encoder, and write that model into a folder."""
    require_size(size)
    network = Network(Prototypes.parse({"encoder": encoder}), size).to(device).eval()
    images = Preprocessing(size=size, stored_size=stored_size(size), view="resize", crop=False)
    return _written(network, images, folder, _record(0, 0, []))


def is_plain(card: Card) -> bool:
    """Whether `plain_model` made it, and it has not been fitted yet."""
    return card.calibration is None and not training_record(card).pack_digest


def fitted_model(
    plain: Model, classes: Sequence[Examples], folder: Path, progress: ProgressCallback
) -> tuple[Model, list[Examples]]:
    """Fit a plain model's whitening and calibration to examples, and write it in its place.

    Returns it, with the examples as it encodes them.
    """
    encoder, device = plain.network.frozen_encoder, plain.network.device
    assert encoder
    means, strength, rate = [each.features.mean((2, 3)) for each in classes], 0.0, 0.0
    if any(len(each.unique(dim=0)) > 1 for each in means):
        rate = encoder.fit_whitening(torch.cat(means), [*map(len, means)], strength := _WHITENING)
        encoder.centre.zero_()  # the mean of a few classes would not suit those that are added
    whitened = [replace(e, features=encoder.whiten(e.features.to(device)).cpu()) for e in classes]
    record = _record(strength, rate, [checksum for e in classes for checksum in e.checksums])
    model = _written(plain.network, plain.card.preprocessing, folder, record)
    return _calibrated(model, whitened, progress), whitened


def _calibrated(model: Model, classes: Sequence[Examples], progress: ProgressCallback) -> Model:
    cosines = [
        (fold.rest[label].embeddings @ embedding).mean().item()
        for fold in folds(model, classes, progress)
        for label, embedding in zip(fold.labels, Examples(fold.queries).embeddings, strict=True)
    ]
    rough = rough_calibration(statistics.fmean(cosines) if cosines else agreement(classes))
    rule = rough.rule.model_copy(update={"scores": "head"})
    calibration = rough.model_copy(update={"correction": rule.correction, "rule": rule})
    model = replace(model, card=model.card.model_copy(update={"calibration": calibration}))
    if len(cosines) >= FEWEST_PHOTOGRAPHS:
        logits, labels = [], []
        for fold, scorer in scored_folds(model, classes, None, progress):
            logits.append(in_batches(model, scorer.logits, fold.queries))
            labels += fold.labels
        temperature = cautious_temperature(torch.cat(logits), labels)
        model = replace(model, card=model.card.model_copy(update={"temperature": temperature}))
    return model


def _record(whitening: float, rate: float, checksums: Sequence[str]) -> TrainingRecord:
    return TrainingRecord(
        settings={"whitening": whitening, "eval_view": "resize"},
        pack_digest="",
        train_classes=[],
        val_classes=[],
        parameters=0,
        history=[],
        train_images=fingerprints_of(checksums),
        whitening_rate=rate,
    )


def _written(
    network: Network, images: Preprocessing, folder: Path, record: TrainingRecord
) -> Model:
    assert network.pretrained
    method, identity = Prototypes(encoder=network.pretrained.name), network.pretrained.identity
    training = record.model_dump()
    files = model_files(network.state_dict(), method, images, training, identity, _TEMPERATURE)
    write_whole({folder / name: data for name, data in files.items()})
    return Model(network, read_card(folder))
