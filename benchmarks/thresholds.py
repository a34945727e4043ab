"""How well galleries keep their promise: `python -m benchmarks.thresholds MODEL PACK...`.

MODEL has a frozen encoder and a calibration. Galleries are drawn from the packs' classes that it
did not train on, and are also built on its encoder with no search. Where a pack's images lie under
`train/` and `test/`, the examples come from the first, and the second is the field.
"""

import argparse
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewsweep.models.calibration import KEEP_KNOWN, GalleryFit
from fewsweep.models.checkpoint import Model
from fewsweep.models.devices import CPU
from fewsweep.models.images import thumbnail
from fewsweep.pipeline.data.groups import Origin
from fewsweep.pipeline.data.names import SPLITS, Split
from fewsweep.pipeline.data.pack import Pack, SplitImages, file_checksums, open_shard
from fewsweep.pipeline.data.progress import no_progress
from fewsweep.pipeline.deployment.encoder_model import fitted_model, plain_model
from fewsweep.pipeline.deployment.inference import Examples, UnknownScorer
from fewsweep.pipeline.deployment.leaving_out import with_groups
from fewsweep.pipeline.deployment.strangers import auroc
from fewsweep.pipeline.deployment.thresholds import fit_on_examples, fit_on_field
from fewsweep.pipeline.model_lookup import open_model
from fewsweep.pipeline.training.features import model_inputs
from fewsweep.pipeline.training.training_record import overlap, training_record
from fewsweep.pipeline.workspace import Workspace

_QUERIES, _STRANGERS, _FIELD = 5, 10, 100  # of each class; classes; to calibrate on


class Halves(NamedTuple):
    """One class, with its features as they are before any whitening."""

    home: Examples
    field: Examples


def rows_of(examples: Examples, rows: Sequence[int]) -> Examples:
    return Examples(
        examples.features[list(rows)],
        pictures=[examples.pictures[row] for row in rows],
        checksums=[examples.checksums[row] for row in rows],
        origins=[Origin()] * len(rows),
    )


def new_classes(model: Model, pack: Pack, split: Split, cache: Path) -> Iterator[Halves]:
    contents, seen = pack.manifest.splits[split], overlap(model.card, pack, split).classes
    every = np.arange(sum(contents.counts), dtype=np.int32)
    features = torch.from_numpy(model_inputs(model, pack, split, cache).take(every))
    pictures = [thumbnail(row) for shard in SplitImages(pack, split).shards for row in shard]
    whole = Examples(features.permute(0, 3, 1, 2), (), pictures, file_checksums(pack, split))
    paths = [p for s in contents.shards for p in open_shard(pack.folder, s)["path"].to_pylist()]
    is_field = np.array([path.startswith("test/") for path in paths])
    for name, rows in zip(
        contents.classes, np.split(every, np.cumsum(contents.counts)), strict=False
    ):
        if name not in seen:
            yield Halves(*(rows_of(whole, rows[is_field[rows] == f].tolist()) for f in (0, 1)))


def whitened(model: Model, examples: Examples) -> Examples:
    assert model.network.frozen_encoder
    return replace(examples, features=model.network.frozen_encoder.whiten(examples.features))


def figures(
    model: Model, examples: list[Examples], fit: GalleryFit | None, queries: list[Tensor]
) -> list[float]:
    """Give the accuracy, the known photographs accepted, the strangers refused, and the AUROC.

    `queries` has each class's features. Classes beyond those of `examples` are strangers.
    """
    features = whitened(model, Examples(torch.cat(queries))).features
    verdicts = UnknownScorer(model, examples, None, fit)(features)
    labels = torch.repeat_interleave(torch.tensor([len(each) for each in queries]))
    is_ours, is_known = labels < len(examples), verdicts.known(KEEP_KNOWN)
    right = verdicts.probabilities.argmax(1) == labels
    shares = (right[is_ours], is_known[is_ours], ~is_known[~is_ours])
    ours, theirs = verdicts.familiarity[is_ours], verdicts.familiarity[~is_ours]
    area = auroc(ours, theirs) if len(theirs) else math.nan
    return [*(each.double().mean().item() for each in shares), area]


def one_gallery(
    searched: Model, plain: Model, drawn: list[Halves], way: int, shot: int, folder: Path
) -> dict[str, list[float]]:
    """Score one gallery under each way to fit it. The classes after `way` are strangers."""
    given = [with_groups(rows_of(each.home, range(shot))) for each in drawn[:way]]
    queries = [each.home.features[shot : shot + _QUERIES] for each in drawn]
    own = [whitened(searched, each) for each in given]
    found = {"the model's calibration": figures(searched, own, None, queries)}
    galleries = {"searched": (searched, own)}
    galleries["no search"] = fitted_model(plain, given, folder, no_progress)
    for name, (model, examples) in galleries.items():
        fit = fit_on_examples(model, examples, no_progress)
        found[name] = figures(model, examples, fit, queries)
        turns = [(n, c) for n in range(_FIELD) for c in range(way) if n < len(drawn[c].field)]
        if not all(len(each.field) for each in drawn) or len(turns) < 1.5 * _FIELD:
            continue
        field = {c: [n for n, label in turns[:_FIELD] if label == c] for _, c in turns[:_FIELD]}
        calibrated = fit_on_field(
            model,
            {str(c): each for c, each in enumerate(examples)},
            {str(c): whitened(model, rows_of(drawn[c].field, rows)) for c, rows in field.items()},
        )
        rest = [each.field.features[len(field.get(c, ())) :] for c, each in enumerate(drawn)]
        found[f"{name}, other half"] = figures(model, examples, fit, rest)
        found[f"{name}, calibrated there"] = figures(model, examples, calibrated, rest)
    return found


@torch.no_grad()
def main(given: argparse.Namespace, folder: Path) -> None:
    workspace = Workspace.at(None)
    model, random = open_model(workspace, given.model, CPU), np.random.default_rng(0)
    if not model.card.pretrained or training_record(model.card).recipe.fine_tunes:
        raise SystemExit("Give a model whose encoder is pretrained and was not fine-tuned.")
    plain = plain_model(model.card.pretrained.name, model.card.preprocessing.size, CPU, folder)
    packs = [Pack.open(path) for path in given.packs]
    classes = [
        c for p in packs for s in given.splits for c in new_classes(model, p, s, workspace.cache)
    ]
    print("Accuracy, known accepted, strangers refused and AUROC, with 95% intervals over draws")
    for way, shot in ((way, shot) for way in given.ways for shot in given.shots):
        usable, results = [each for each in classes if len(each.home) >= shot], []
        for _ in range(max(3, given.classes // way) if way <= len(usable) else 0):
            chosen = (usable[n] for n in random.permutation(len(usable))[: way + _STRANGERS])
            drawn = [
                Halves(*(rows_of(h, random.permutation(len(h)).tolist()) for h in c))
                for c in chosen
            ]
            results.append(one_gallery(model, plain, drawn, way, shot, folder))
        for name in dict.fromkeys(name for each in results for name in each):
            rows = np.array([each[name] for each in results if name in each])
            halves = 1.96 * rows.std(0, ddof=1) / len(rows) ** 0.5
            cells = (f"{m:.1f} ± {h:.1f}" for m, h in 100 * np.stack([rows.mean(0), halves], 1))
            print(f"{way} classes of {shot}, {name}:", ", ".join(cells))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("packs", type=Path, nargs="+")
    parser.add_argument("--splits", nargs="+", default=SPLITS)
    parser.add_argument("--ways", type=int, nargs="+", default=[5, 20, 50, 200])
    parser.add_argument("--shots", type=int, nargs="+", default=[2, 5])
    parser.add_argument("--classes", type=int, default=500, help="in all of a figure's galleries")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
