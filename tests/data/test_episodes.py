import random
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fewsweep.models.errors import InputError
from fewsweep.pipeline.data.episodes import Episodes, is_grouped
from fewsweep.pipeline.data.manifest import SplitContents
from fewsweep.pipeline.data.sampling import BLOCK, BlockKey, EpisodeShape, draw_block
from fewsweep.pipeline.training.settings import episode_shape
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


def sides(shape, classes):
    """Draws from classes given as their images' groups. Each result is [episodes, way, images]."""
    groups = [group for own in classes for group in own]
    block = draw_block(BlockKey("val", shape, 0, 0), list(map(len, classes)), groups)
    parts = [p.reshape(BLOCK, shape.way, -1) for p in np.hsplit(block, [shape.way * shape.shot])]
    return parts, [np.array(groups)[part] for part in parts]


def test_support_and_queries_share_no_group_whatever_the_groups_sizes():
    chance = random.Random(0)
    for _ in range(20):
        shape = EpisodeShape(2, chance.randint(1, 5), chance.randint(1, 6))
        classes = [[*chance.choices(range(5), [9, 5, 1, 1, 1], k=15), 5] for _ in range(3)]
        (support, queries), (ours, theirs) = sides(shape, classes)
        assert (ours[..., None] != theirs[:, :, None]).all()
        assert (support[..., :1] // 16 == np.concatenate([support, queries], 2) // 16).all()
        assert np.diff(np.sort(support)).all(), "an example is drawn twice"
        assert set(queries.flat) | set(support.flat) == set(range(48))


def test_shared_groups_take_one_side_for_all_classes_and_few_queries_are_repeated():
    (_, queries), (ours, _) = sides(EpisodeShape(3, 2, 6), [[7] * 4 + [3] * 9] * 4)
    assert (ours == ours[:, :1, :1]).all() and 0.45 < (ours == 7).mean() < 0.55
    distinct = 1 + np.count_nonzero(np.diff(np.sort(queries)), axis=2)
    assert np.array_equal(distinct, np.where(ours[..., 0] == 7, 6, 4))


@pytest.mark.parametrize(("single", "drawn"), [(2, 4), (4, 6)])
def test_classes_of_one_group_are_left_out_unless_too_few_would_remain(pack, single, drawn):
    groups = [0] * 4 * single + [0, 0, 1, 1] * (6 - single)
    val = SplitContents(classes=[*"abcdef"], counts=[4] * 6, shards=[], groups=groups)
    changes = {"splits": {"val": val}, "knows_visits": True}
    pack = replace(pack, manifest=pack.manifest.model_copy(update=changes))
    shape = episode_shape("all", 1, 2, pack, "val")
    assert (shape.way, is_grouped(pack, "val", shape)) == (drawn, drawn < 6)
    block = draw_block(BlockKey("val", EpisodeShape(2, 1, 2), 0, 0), val.counts, groups)
    assert set(block.ravel() // 4) == set(range(6 - drawn, 6))


def test_each_grouping_of_one_digest_has_episodes_of_its_own(pack, tmp_path):
    def episodes(groups):
        val = pack.manifest.splits["val"].model_copy(update={"groups": groups})
        manifest = pack.manifest.model_copy(update={"splits": {"val": val}})
        return Episodes(replace(pack, manifest=manifest), "val", SHAPE, 0, tmp_path).first(9)

    found = [episodes(each).tobytes() for each in (None, [0, 1] * 20, [0, 0, 1, 1] * 10)]
    assert len(set(found)) == 3
    shutil.rmtree(tmp_path / "episodes")
    assert episodes([9, 4] * 20).tobytes() == found[1]
