"""How much of what is planted `inspect` finds, and what it costs.

    python -m benchmarks.inspection IMAGES

IMAGES has a folder for each class. It needs the extra `pretrained` and, for its row, cleanlab.
"""

import argparse
import io
import random
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module, util
from multiprocessing import get_context
from pathlib import Path

import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from torch import Tensor

import fewsweep
from fewsweep.models.devices import choose_device
from fewsweep.pipeline.data.pack import Pack, open_shard
from fewsweep.pipeline.data.progress import no_progress
from fewsweep.pipeline.data.sources import read_source
from fewsweep.pipeline.environment import dedicated_process
from fewsweep.pipeline.inspection.findings import Embedder
from fewsweep.pipeline.inspection.wrong_labels import fit_labels

from .memory import resident

ENCODER, SIZE = "hf:facebook/dinov2-small", 224
WRONG, DRAWS, COPIES = 0.05, 5, 200


def near_copy(picture: Image.Image, chance: random.Random) -> Image.Image:
    """One or more of: cut by up to a tenth at each edge, resized, and saved at a lower quality."""
    kinds = chance.sample(["crop", "resize", "save"], chance.randint(1, 3))
    picture = picture.convert("RGB")
    if "crop" in kinds:
        left, top, right, bottom = (chance.uniform(0, 0.1) * side for side in picture.size * 2)
        picture = picture.crop((left, top, picture.width - right, picture.height - bottom))
    if "resize" in kinds:
        scale = chance.uniform(0.4, 1.5)
        picture = picture.resize((round(scale * picture.width), round(scale * picture.height)))
    quality = chance.randint(30, 80) if "save" in kinds else 95
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def plant(images: Path, folder: Path, every: int) -> set[frozenset[str]]:
    """Copy one class in `every`, with near-copies in classes that are drawn. Gives those pairs."""
    source, chance = read_source(images), random.Random(0)
    names = {name: str(place) for place, name in enumerate(source.classes[::every])}
    files = []
    for number, image in enumerate(i for i in source.images if i.label in names):
        files.append(f"{names[image.label]}/{number}{image.path.suffix}")
        (folder / files[-1]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(image.path, folder / files[-1])
    pairs = set()
    for number, file in enumerate(chance.sample(files, min(len(files), COPIES // every))):
        copy = f"{chance.choice([*names.values()])}/copy{number}.png"
        near_copy(Image.open(folder / file), chance).save(folder / copy, compress_level=1)
        pairs.add(frozenset([file, copy]))
    return pairs


def timed(folder: Path) -> tuple[float, int, list[list[str]]]:
    """Seconds, peak bytes and the near-copies."""
    inspect, began = fewsweep.inspect, time.perf_counter()
    with dedicated_process():
        found = inspect(folder / "images", out=folder / "out", workspace=folder)
    return time.perf_counter() - began, resident(), found.near_copies


def in_new_process(folder: Path) -> tuple[float, int, list[list[str]]]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(timed, folder).result()


def cleanlab_doubts(embeddings: Tensor, labels: Tensor) -> Tensor:
    """As its tutorial has it: a cross-validated logistic regression, and its quality scores."""
    given = embeddings.numpy(), labels.numpy()
    chances = cross_val_predict(LogisticRegression(max_iter=300), *given, method="predict_proba")
    return -torch.tensor(import_module("cleanlab.rank").get_label_quality_scores(given[1], chances))


def labels_found(embeddings: Tensor, labels: Tensor) -> dict[str, float]:
    """The share of changed labels among that many top suspects."""
    rankers = {"fewsweep": lambda given: fit_labels(embeddings, given).scores}
    if util.find_spec("cleanlab"):
        rankers["cleanlab"] = lambda given: cleanlab_doubts(embeddings, given)
    found: Counter[str] = Counter()
    count, classes = round(WRONG * len(labels)), int(labels.max()) + 1
    for seed in range(DRAWS):
        torch.manual_seed(seed)
        changed, given = torch.randperm(len(labels))[:count], labels.clone()
        given[changed] = (labels[changed] + torch.randint(1, classes, [count])) % classes
        for name, ranker in rankers.items():
            found[name] += int(torch.isin(ranker(given).topk(count).indices, changed).sum())
    return {name: hits / (DRAWS * count) for name, hits in found.items()}


def genuine(folder: Path) -> tuple[Tensor, Tensor]:
    """The stored embeddings and labels, without the planted copies."""
    (pack,) = map(Pack.open, folder.glob("cache/inspected/*/*"))
    embeddings = Embedder.pretrained(ENCODER, SIZE, False, choose_device()).embed(
        pack, folder / "cache", no_progress
    )
    shards = (shard for split in pack.manifest.splits.values() for shard in split.shards)
    paths = [p for shard in shards for p in open_shard(pack.folder, shard)["path"].to_pylist()]
    is_genuine = torch.tensor(["copy" not in path for path in paths])
    labels = torch.tensor([int(path.partition("/")[0]) for path in paths])
    return embeddings[is_genuine], labels[is_genuine]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--folder", type=Path, help="To keep the features in, between runs.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for every in (10, 1):
            folder = (given.folder or Path(scratch)) / str(every)
            planted = plant(given.images, folder / "images", every)
            whole, peak, sets = in_new_process(folder)
            shutil.rmtree(folder / "cache/inspected")  # so that only the encoding is spared
            rest, _, _ = in_new_process(folder)
            count = sum(1 for _ in folder.glob("images/*/*"))
            print(
                f"{count:,} images: {peak / 1e6:,.0f} MB; encoding {whole - rest:.0f} s, and the "
                f"rest {rest:.1f} s"
            )
        pairs = {frozenset([a, b]) for each in sets for a in each for b in each if a < b}
        print(f"Near-copies: {len(planted & pairs)} of {len(planted)} found. Other pairs:")
        print(*(f"  {' '.join(sorted(pair))}" for pair in pairs - planted), sep="\n")
        for name, share in labels_found(*genuine(folder)).items():
            print(f"{name}: {share:.1%} of the changed labels are on top")


if __name__ == "__main__":
    main()
