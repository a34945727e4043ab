import random
from collections import Counter

import numpy as np
import pytest

from fewsweep.models.errors import InputError
from fewsweep.pipeline.data.episodes import Episodes
from fewsweep.pipeline.data.sampling import BLOCK, BlockKey, EpisodeShape, draw_block
from helpers import make_pack, noise_folders

SHAPE = EpisodeShape(3, 1, 2)


def test_episodes_are_well_formed_for_any_class_sizes():
    chance = random.Random(0)
    for seed in range(25):
        shape = EpisodeShape(chance.randint(2, 6), chance.randint(1, 5), chance.randint(1, 6))
        sizes = [chance.randint(1, 20) for _ in range(8)] + [shape.images_per_class] * shape.way
        chance.shuffle(sizes)
        block = draw_block(BlockKey("train", shape, seed, 0), sizes)
        classes = np.repeat(np.arange(len(sizes)), sizes)[block]
        chosen = classes[:, : shape.way * shape.shot : shape.shot]
        layout = np.hstack([chosen.repeat(shape.shot, 1), chosen.repeat(shape.queries, 1)])
        assert np.array_equal(classes, layout)
        assert np.diff(np.sort(chosen)).all(), "a class is drawn twice"
        assert np.diff(np.sort(block)).all(), "an image is drawn twice"
        assert set(chosen.flat) == {c for c, n in enumerate(sizes) if n >= shape.images_per_class}


def test_every_ordering_is_equally_likely():
    key = BlockKey("train", EpisodeShape(2, 1, 1), 0, 0)
    rows = np.vstack([draw_block(key._replace(number=n), [3, 3]) for n in range(18)])
    counts = Counter(map(tuple, rows))
    assert len(counts) == 72
    assert min(counts.values()) > 420 and max(counts.values()) < 580


def test_version_1_of_the_sampler_never_changes():
    assert draw_block(BlockKey("val", SHAPE, 0, 0), [5, 6, 7, 8])[0].tolist() == [
        13,
        1,
        20,
        16,
        15,
        4,
        0,
        18,
        22,
    ]


def test_default_shapes_come_from_the_pack(tmp_path):
    source = noise_folders(tmp_path / "source", dict.fromkeys("abcde", 16))
    pack = make_pack(source, tmp_path / "pack", splits="5/0/0")
    assert {shard.file.split("-")[3] for shard in pack.manifest.episode_shards} == {"1shot"}
    episodes = Episodes(pack, "train", EpisodeShape(5, 1, 15), 0, tmp_path / "cache")
    assert sorted(episodes[19_999]) == list(range(80))
    assert not (tmp_path / "cache").exists()
    assert sorted(episodes[20_000]) == list(range(80))
    assert len(list((tmp_path / "cache").rglob("*.arrow"))) == 1


def test_the_cache_is_not_trusted_by_name(pack, tmp_path):
    def episodes(seed):
        return Episodes(pack, "val", SHAPE, seed, tmp_path / "cache").first(BLOCK + 1)

    expected = episodes(0)
    assert not np.array_equal(expected, episodes(1))
    first, second, other_seed, _ = sorted((tmp_path / "cache").rglob("*.arrow"))
    first.write_bytes(other_seed.read_bytes())
    second.write_bytes(b"cut short")
    assert np.array_equal(episodes(0), expected)


@pytest.mark.parametrize(
    ("shape", "remedy"),
    [((5, 1, 15), "queries=7"), ((9, 1, 2), "way=5"), ((5, 8, 2), "shot=7 and queries=1")],
)
def test_a_shape_that_does_not_fit_names_one_that_does(pack, tmp_path, shape, remedy):
    with pytest.raises(InputError, match=f"would fit with {remedy}"):
        Episodes(pack, "val", EpisodeShape(*shape), 0, tmp_path)
