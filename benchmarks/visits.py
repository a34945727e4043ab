"""Whether a model's test score holds on another visit.

`python -m benchmarks.visits PACK MODEL...` takes a pack of images that lay in `train/` and `test/`.
On its test classes, it scores each model as a card does, with and without groups. It then scores
galleries whose examples are from `train/` and whose queries are all of `test/`.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from fewsweep.models.checkpoint import Model
from fewsweep.pipeline.data.names import Split
from fewsweep.pipeline.data.pack import Pack, open_shard
from fewsweep.pipeline.data.sampling import EpisodeShape
from fewsweep.pipeline.deployment.inference import Examples, UnknownScorer
from fewsweep.pipeline.model_lookup import open_model
from fewsweep.pipeline.training.evaluation import evaluate
from fewsweep.pipeline.training.features import model_inputs
from fewsweep.pipeline.training.scoring import encoded_table
from fewsweep.pipeline.workspace import Workspace

GALLERIES = 300


@torch.no_grad()
def in_the_field(model: Model, pack: Pack, split: Split, shape: EpisodeShape, cache: Path) -> float:
    """Average the accuracy of random galleries. It reads the files' paths, and not the groups."""
    contents, images = pack.manifest.splits[split], model_inputs(model, pack, split, cache)
    every = np.arange(len(images), dtype=np.int32)
    features = encoded_table(model.network, model.card.preprocessing, images, every)[:]
    shards = (open_shard(pack.folder, shard) for shard in contents.shards)
    is_query = np.array([p.startswith("test/") for s in shards for p in s["path"].to_pylist()])
    classes = np.split(every, np.cumsum(contents.counts)[:-1])
    random, accuracies = np.random.default_rng(0), []
    for _ in range(GALLERIES):
        chosen = [classes[place] for place in random.permutation(len(classes))[: shape.way]]
        support = [random.permutation(own[~is_query[own]])[: shape.shot] for own in chosen]
        scorer = UnknownScorer(model, [Examples(features[own]) for own in support])
        queries = [own[is_query[own]] for own in chosen]
        given = scorer(features[np.concatenate(queries)]).probabilities.argmax(1)
        for label, own in enumerate(given.split([len(each) for each in queries])):
            accuracies.append((own == label).double().mean().item())
    return float(np.mean(accuracies))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--split", default="test")
    parser.add_argument("--workspace")
    given = parser.parse_args()
    pack, workspace, split = Pack.open(given.pack), Workspace.at(given.workspace), given.split
    print("| Model | Way | Shot | Without groups | Across groups | From train/ to test/ |")
    for name in given.models:
        model = open_model(workspace, name, torch.device("cpu"))
        for way in (5, len(pack.manifest.splits[split].classes)):
            for shape in (EpisodeShape(way, shot, 15) for shot in (1, 5)):
                within, across = (
                    evaluate(model, each, split, shape, episodes=600, seed=0, cache=workspace.cache)
                    for each in (pack.grouped_as(None), pack)
                )
                field = in_the_field(model, pack, split, shape, workspace.cache)
                cells = f"{within.brief} | {across.brief} | {field:.1%}"
                print(f"| {name} | {way} | {shape.shot} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
