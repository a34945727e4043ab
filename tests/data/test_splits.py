import random
from pathlib import Path

import pytest

from fewsweep.models.errors import InputError
from fewsweep.pipeline.data import splits
from fewsweep.pipeline.data.sources.base import Dataset, LabelledImage
from fewsweep.pipeline.data.splits import split_classes

CLASSES = ["Gull", "Tern, Arctic", "Wren"]
EXPECTED = {"train": ["Gull"], "val": ["Tern, Arctic"], "test": ["Wren"]}


def names(count):
    return [f"class{number}" for number in range(count)]


def source(classes):
    return Dataset(Path("data"), "test", [LabelledImage(Path("x"), name) for name in classes])


def divide(classes, spec, seed):
    return split_classes(source(classes), spec, seed)[0]


@pytest.mark.parametrize(
    ("name", "paper"),
    [
        ("cub-lrpabn", [120, 30, 50]),
        ("nabirds-lrpabn", [350, 66, 139]),
        ("cub-pcm", [150, 50]),
        ("dogs-pcm", [90, 30]),
        ("cars-pcm", [147, 49]),
        ("nabirds-pcm", [416, 139]),
    ],
)
def test_splits_known_by_their_counts_are_marked_unofficial(name, paper):
    splits, origin = split_classes(source(names(sum(paper))), name, 3)
    train, val, test = map(len, splits.values())
    assert paper in ([train, val, test], [train + val, test])
    assert val >= 5
    assert not origin.official
    assert "unofficial" in origin.description and "seed 3" in origin.description
    assert ("no val classes" in origin.description) == (len(paper) == 2)


def test_drawn_splits_are_a_partition_whatever_the_order():
    chance = random.Random(0)
    for _ in range(100):
        classes, seed = names(chance.randint(1, 80)), chance.randrange(99)
        spec = chance.choice([None, "50/25/25%", "70%/10%/20%"])
        splits = divide(classes, spec, seed)
        assert sorted(name for part in splits.values() for name in part) == sorted(classes)
        assert divide(chance.sample(classes, len(classes)), spec, seed) == splits


@pytest.mark.parametrize(
    ("total", "spec", "sizes"),
    [
        (200, None, [120, 40, 40]),
        (16, None, [6, 5, 5]),
        (20, "10/4/6", [10, 4, 6]),
        (20, "50/20/30%", [10, 4, 6]),
    ],
)
def test_sizes(total, spec, sizes):
    assert [len(part) for part in divide(names(total), spec, 0).values()] == sizes


def test_drawn_splits_keep_their_counts_and_share_out_the_large_classes():
    chance = random.Random(0)
    for _ in range(100):
        counts = [chance.randint(0, 30) for _ in range(3)]
        sizes = {name: chance.choice([1, 2, 3, 7, 16, 40]) for name in names(sum(counts))}
        images = [name for name, size in sizes.items() for _ in range(size)]
        splits = divide(images, "/".join(map(str, counts)), 0)
        assert [len(part) for part in splits.values()] == counts
        assert sorted(name for part in splits.values() for name in part) == sorted(sizes)
        assert divide(chance.sample(images, len(images)), "/".join(map(str, counts)), 0) == splits
        large = [sum(sizes[name] >= 16 for name in part) for part in splits.values()]
        if sum(large) >= 15:
            assert all(n >= min(count, 5) for n, count in zip(large, counts, strict=True))


def test_a_class_number_may_have_lost_its_zeros():
    Path("s.csv").write_text("class,split\n7,train\n0,val\n70,test")
    assert divide(["000", "007", "070"], "s.csv", 0) == {
        "train": ["007"],
        "val": ["000"],
        "test": ["070"],
    }


def test_the_seed_changes_the_draw():
    assert divide(names(30), None, 0) != divide(names(30), None, 1)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("5/5/5", "there are 20"),
        ("5/15", "three numbers"),
        ("50/20/20%", "90%"),
        ("x", "cub-dn4"),
        ("cub-pcm", "for 200 classes"),
        ("dogs-dn4", "120 classes, which are not the 20 of data"),
    ],
)
def test_bad_specs(spec, message):
    with pytest.raises(InputError, match=message):
        divide(names(20), spec, 0)


@pytest.mark.parametrize(
    "text",
    [
        'class,split\nGull,train\n"Tern, Arctic",val\nWren,test\n',
        "\ufeffClass;Split\r\nGull;Train\r\nTern, Arctic;validation\r\n;\r\nWren;TEST\r\n",
        "My split\n\nsplit\tnote\tclass\ntrain\tx\t gull \nvalid\t\tTern, Arctic\ntest\t\tWren",
        'sep=,\rclass , split,\rGull ,training,\r\rclass,split,\r "Tern, Arctic", Valid\rWren,test',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "s.csv").write_bytes(text.encode())
    assert divide(CLASSES, "s.csv", 0) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Gull,train\n", "no header"),
        ("class,split\n", "no classes"),
        ("class,split\nGul,train\n", "line 2.*Did you mean 'Gull'"),
        ("class,split\nGull,held\n", "line 2.*'held'"),
        ("class,split\nGull,train\nGull,test\n", "line 3.*both train and test"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        divide(CLASSES, "s.csv", 0)


def test_the_fields_splits_of_cub_follow_their_rules():
    listed = Path(splits.__file__).with_name("named_splits") / "cub-dn4.csv"
    birds = sorted(line.split(",")[0] for line in listed.read_text().splitlines()[1:])
    chen, frn, bifrn = (
        {split: {int(name[:3]) for name in own} for split, own in divide(birds, spec, 0).items()}
        for spec in ("cub-chen", "cub-frn", "cub-bifrn")
    )
    assert (chen["val"], chen["test"]) == ({*range(2, 201, 4)}, {*range(4, 201, 4)})
    assert (frn["val"], frn["test"]) == ({*range(1, 201, 4)}, {*range(3, 201, 4)})
    assert [len(each["train"]) for each in (chen, frn, bifrn)] == [100, 100, 130]
    assert bifrn["test"] == frn["test"] and len(bifrn["val"]) == 20


def listed(name):
    rows = (Path(splits.__file__).with_name("named_splits") / f"{name}.csv").read_text().split("\n")
    return sorted(row.split(",")[0] for row in rows[1:-1])


@pytest.mark.parametrize("slash", ["/", "-", "_", ""])
def test_aircraft_follows_frns_rule_however_folders_spell_a_slash(slash):
    variants = [name.replace("/", slash) for name in listed("aircraft-frn")]
    rule = {"train": variants[::2], "val": variants[1::4], "test": variants[3::4]}
    assert divide(variants, "aircraft-frn", 0) == {s: sorted(own) for s, own in rule.items()}


@pytest.mark.parametrize("spelling", ["miniImageNet", "mini-ImageNet", "mini_imagenet"])
def test_mini_imagenet_has_ravis_classes(spelling):
    made = divide(listed("miniimagenet"), spelling, 0)
    assert [len(each) for each in made.values()] == [64, 16, 20]
    assert [each[0] for each in made.values()] == ["n01532829", "n01855672", "n01930112"]
