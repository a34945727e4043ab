import random

import pytest

from fewsweep.models.errors import InputError
from fewsweep.pipeline.data.splits import split_classes

CLASSES = ["Gull", "Tern, Arctic", "Wren"]
EXPECTED = {"train": ["Gull"], "val": ["Tern, Arctic"], "test": ["Wren"]}


def names(count):
    return [f"class{number}" for number in range(count)]


def test_drawn_splits_are_a_partition_whatever_the_order():
    chance = random.Random(0)
    for _ in range(100):
        classes, seed = names(chance.randint(1, 80)), chance.randrange(99)
        spec = chance.choice([None, "50/25/25%", "70%/10%/20%"])
        splits = split_classes(classes, spec, seed)
        assert sorted(name for part in splits.values() for name in part) == sorted(classes)
        assert split_classes(chance.sample(classes, len(classes)), spec, seed) == splits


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
    assert [len(part) for part in split_classes(names(total), spec, 0).values()] == sizes


def test_the_seed_changes_the_draw():
    assert split_classes(names(30), None, 0) != split_classes(names(30), None, 1)


@pytest.mark.parametrize(
    ("spec", "message"),
    [("5/5/5", "there are 20"), ("5/15", "three numbers"), ("50/20/20%", "90%"), ("x", "cub-dn4")],
)
def test_bad_specs(spec, message):
    with pytest.raises(InputError, match=message):
        split_classes(names(20), spec, 0)


@pytest.mark.parametrize(
    "text",
    [
        'class,split\nGull,train\n"Tern, Arctic",val\nWren,test\n',
        "\ufeffClass;Split\r\nGull;Train\r\nTern, Arctic;validation\r\n;\r\nWren;TEST\r\n",
        "My split\n\nsplit\tnote\tclass\ntrain\tx\t gull \nvalid\t\tTern, Arctic\ntest\t\tWren",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "s.csv").write_bytes(text.encode())
    assert split_classes(CLASSES, "s.csv", 0) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Gull,train\n", "no header"),
        ("class,split\n", "no classes"),
        ("class,split\nGul,train\n", "line 2.*Did you mean 'Gull'"),
        ("class,split\nGull,dev\n", "line 2.*'dev'"),
        ("class,split\nGull,train\nGull,test\n", "line 3.*both train and test"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        split_classes(CLASSES, "s.csv", 0)
