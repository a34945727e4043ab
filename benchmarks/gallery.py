"""A gallery's targets, for one model: `python -m benchmarks.gallery MODEL PACK IMAGES`."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import fewsweep
from fewsweep.models.checkpoint import Model
from fewsweep.models.devices import choose_device
from fewsweep.pipeline.data.names import Split
from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.data.sources.folders import image_files
from fewsweep.pipeline.deployment.class_files import read_rows, write_class
from fewsweep.pipeline.deployment.gallery import MANIFEST, read_manifest
from fewsweep.pipeline.deployment.inference import Examples, UnknownScorer
from fewsweep.pipeline.model_lookup import open_model
from fewsweep.pipeline.training.features import model_inputs
from fewsweep.pipeline.training.scores import half_interval
from fewsweep.pipeline.training.scoring import encoded_table
from fewsweep.pipeline.workspace import Workspace

_WAYS, _MOST_SHOTS, _QUERIES = (5, 10, 20), 10, 5
_LARGE, _SMALL, _EXAMPLES, _ROUNDS = 1000, 10, 10, 15


def class_features(model: Model, pack: Pack, split: Split, cache: Path) -> list[Tensor]:
    """Of the classes that have images enough."""
    images, counts = model_inputs(model, pack, split, cache), pack.manifest.splits[split].counts
    every = np.arange(len(images), dtype=np.int32)
    features = encoded_table(model.network, model.card.preprocessing, images, every)[:]
    return [each for each in features.split(counts) if len(each) >= _MOST_SHOTS + _QUERIES]


def drawn(classes: list[Tensor], way: int, count: int) -> Iterator[tuple[list[Examples], Tensor]]:
    """Galleries and their queries. Each class has from 1 to 10 examples."""
    random = np.random.default_rng([way, 0])
    for _ in range(count):
        chosen = [classes[place] for place in random.permutation(len(classes))[:way]]
        shuffled = [each[random.permutation(len(each))] for each in chosen]
        sizes = random.integers(1, _MOST_SHOTS + 1, way).tolist()
        examples = [Examples(each[:size]) for each, size in zip(shuffled, sizes, strict=True)]
        yield examples, torch.cat([each[-_QUERIES:] for each in shuffled])


def mixed(model: Model, classes: list[Tensor], way: int, count: int) -> list[str]:
    """Accuracy with the correction, and with subsets: on all classes, and on the smallest."""
    subsetting = replace(model, card=model.card.model_copy(update={"calibration": None}))
    found = []
    for examples, queries in drawn(classes, way, count):
        labels, sizes = torch.arange(way)[:, None], torch.tensor([len(each) for each in examples])
        best = [
            UnknownScorer(m, examples)(queries).probabilities.argmax(1) for m in (model, subsetting)
        ]
        right = torch.stack([(each.view(way, -1) == labels).double().mean(1) for each in best])
        found.append(torch.stack([right.mean(1), right[:, sizes == sizes.min()].mean(1)]))
    cells = []
    for ours, theirs in torch.stack(found).permute(1, 2, 0) * 100:
        gains = (ours - theirs).tolist()
        gain = f"{statistics.fmean(gains):+.1f} ± {half_interval(gains):.1f}"
        cells.append(f"{ours.mean():.1f}% against {theirs.mean():.1f}% ({gain})")
    return cells


def print_accuracies(model: Model, classes: list[Tensor], count: int) -> None:
    ways = [way for way in _WAYS if way <= len(classes)]
    print("Classes of 1 to 10 examples, against subsetting\n\n| Classes | All | The smallest |")
    for way in ways:
        print(f"| {way} |", " | ".join(mixed(model, classes, way, count)), "|")


def _grow(folder: Path, classes: int) -> None:
    """With its own classes again, under noise, which spares encoding 10,000 photographs."""
    manifest = read_manifest(folder)
    stored, own = dict(manifest.classes), list(manifest.classes)
    for number in range(len(own), classes):
        rows = read_rows(folder, own[number % len(own)], stored)
        noisy = [r._replace(features=r.features + torch.randn_like(r.features)) for r in rows]
        stored[f"copy {number}"] = write_class(folder, noisy)
    (folder / MANIFEST).write_text(
        manifest.model_copy(update={"classes": stored}).model_dump_json()
    )


def _medians(*works: Callable[[int], object], rounds: int) -> list[float]:
    """In milliseconds. They take turns, so that a slow spell of the machine falls on all."""
    times: list[list[float]] = [[] for _ in works]
    for number in range(rounds):
        for work, taken in zip(works, times, strict=True):
            began = time.perf_counter()
            work(number)
            taken.append(1000 * (time.perf_counter() - began))
    return [statistics.median(taken) for taken in times]


@torch.no_grad()
def print_times(reference: str, model: Model, images: Path) -> None:
    files = list(image_files(images))
    groups = [files[start : start + _EXAMPLES] for start in range(0, len(files), _EXAMPLES)]
    examples = {f"class {number}": group for number, group in enumerate(groups[:_SMALL])}
    with tempfile.TemporaryDirectory() as scratch:
        small = fewsweep.Gallery.build(reference, examples, Path(scratch, "small"))
        _grow(Path(fewsweep.Gallery.build(reference, small, Path(scratch, "large"))), _LARGE)
        large = fewsweep.Gallery.open(Path(scratch, "large"))
        pixels = torch.rand(1, 3, *[model.card.preprocessing.size] * 2, device=model.network.device)
        ours, encoder = _medians(
            lambda n: large.predict(files[n]),
            lambda _: model.network.encode(pixels).sum().item(),
            rounds=10 * _ROUNDS,
        )
        print(f"\nOne photograph against {_LARGE:,} classes: {ours:.1f} ms.", end=" ")
        print(f"The encoder alone: {encoder:.1f} ms. Ratio {ours / encoder:.2f}")
        _grow(
            Path(tenth := fewsweep.Gallery.build(reference, small, Path(scratch, "tenth"))),
            _LARGE // 10,
        )
        tenth = fewsweep.Gallery.open(tenth)
        slow, quick = _medians(lambda _: large.check(), lambda _: tenth.check(), rounds=3)
        print(f"Checking {_LARGE:,} classes: {slow:.0f} ms, and a tenth of them {quick:.0f} ms")
        for count, spare in ((_EXAMPLES, groups[_SMALL:]), (1, groups[_SMALL + _ROUNDS :])):
            new = [{f"new {count} {n}": group[:count]} for n, group in enumerate(spare[:_ROUNDS])]
            to_large, to_small = _medians(
                *(_adding(g, new) for g in (large, small)), rounds=_ROUNDS
            )
            print(f"Adding a class of {count}: {to_large:.0f} ms, and to {_SMALL} classes", end=" ")
            print(f"{to_small:.0f} ms. Ratio {to_large / to_small:.2f}")


def _adding(gallery: fewsweep.Gallery, new: list[dict[str, list[Path]]]) -> Callable[[int], object]:
    return lambda number: gallery.add(new[number])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="A calibrated model's folder or URI.")
    parser.add_argument("pack", type=Path)
    parser.add_argument("images", type=Path, nargs="?", help="400 or more, for the timings.")
    parser.add_argument("--test", action="store_true", help="Read the test classes.")
    parser.add_argument("--galleries", type=int, default=600, help="Drawn for each figure.")
    given, workspace = parser.parse_args(), Workspace.at(None)
    model = open_model(workspace, given.model, choose_device())
    if not model.card.calibration:
        parser.error("The model has no calibration. Give one that `promote` or `train` wrote.")
    split: Split = "test" if given.test else "val"
    classes = class_features(model, Pack.open(given.pack), split, workspace.cache)
    print_accuracies(model, classes, given.galleries)
    if given.images:
        print_times(given.model, model, given.images)


if __name__ == "__main__":
    main()
