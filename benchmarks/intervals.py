"""How often a score's interval covers the score on other classes.

`python -m benchmarks.intervals MODEL PACK [--splits val test]` draws a few classes of those splits,
scores them as `evaluate` does, and scores all of the other classes. The model must not have trained
on any of them.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from fewsweep.models.heads.base import Support
from fewsweep.pipeline.data.names import Split
from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.data.sampling import BlockKey, EpisodeShape, draw_block
from fewsweep.pipeline.model_lookup import open_model
from fewsweep.pipeline.training.features import model_inputs
from fewsweep.pipeline.training.scores import Score
from fewsweep.pipeline.training.scoring import encoded_table, score_of
from fewsweep.pipeline.training.training_record import overlap
from fewsweep.pipeline.workspace import Workspace

DRAWS, EPISODES = 100, 600
TASKS = ((5, 5), (10, 5), (20, 5), (10, 10), (20, 20))  # the classes that are drawn, and the way


class Classes:
    """A pack's classes, with each photograph's one-shot score against each other one.

    That suits a head which scores a class without regard to its rivals.
    """

    @torch.no_grad()
    def __init__(
        self, model_folder: str, pack: Pack, splits: list[Split], workspace: Workspace
    ) -> None:
        model, features = open_model(workspace, model_folder, torch.device("cpu")), []
        for split in splits:
            assert not overlap(model.card, pack, split).classes
            images = model_inputs(model, pack, split, workspace.cache)
            every = np.arange(len(images), dtype=np.int32)
            features.append(
                encoded_table(model.network, model.card.preprocessing, images, every)[:]
            )
        head, joined = model.network.head, torch.cat(features)
        support = head.prepare_support(Support(joined, (1,) * len(joined)))
        self.logits = head.compare(support, head.prepare_queries(joined)).numpy()
        contents = [pack.manifest.splits[split] for split in splits]
        self.groups = np.array([group for each in contents for group in each.groups or ()])
        sizes = [size for each in contents for size in each.counts]
        self.images = np.split(np.arange(len(joined)), np.cumsum(sizes)[:-1])

    def score(self, classes: np.ndarray, way: int, seed: int) -> Score:
        images = np.concatenate([self.images[each] for each in classes])
        shape, sizes = EpisodeShape(way, 1, 15), [len(self.images[each]) for each in classes]
        groups = self.groups[images].tolist() if len(self.groups) else None
        rows = draw_block(BlockKey("test", shape, seed, 0), sizes, groups)[: EPISODES * 5 // way]
        support, queries = np.hsplit(images[rows], [way])
        given = self.logits[queries[:, :, None], support[:, None]].argmax(2)
        hits = (given.reshape(len(rows), way, -1) == np.arange(way)[:, None]).sum(2)
        return score_of(hits, rows, shape, sizes, grouped=bool(groups))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pack", type=Path)
    parser.add_argument("--splits", nargs="+", default=["val"])
    parser.add_argument("--workspace")
    given = parser.parse_args()
    pool = Classes(given.model, Pack.open(given.pack), given.splits, Workspace.at(given.workspace))
    print("| Classes | Way | Accuracy | Covered | By ci95 | Width | Width needed |")
    for count, way in TASKS:
        random, rows = np.random.default_rng([count, way]), []
        for draw in range(DRAWS):
            ours, others = np.split(random.permutation(len(pool.images)), [count])
            score, truth = pool.score(ours, way, draw), pool.score(others, way, draw).accuracy
            assert score.interval
            (low, high), error = score.interval, score.accuracy - truth
            rows.append([truth, low <= truth <= high, abs(error) <= score.ci95, high - low, error])
        *means, width, _ = np.mean(rows, axis=0)
        needed = 2 * np.quantile(np.abs(rows)[:, -1], 0.95)
        cells = [*(f"{mean:.0%}" for mean in means), f"{width * 100:.0f}", f"{needed * 100:.0f}"]
        print(f"| {count} | {way} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
