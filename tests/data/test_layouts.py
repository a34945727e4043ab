"""Labels wherever they are. Each layout gives a clean folder's pack, or a command that does."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import layouts
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from fewsweep.pipeline.data.sources import index
from helpers import noise_folders
from layouts import CLASSES, SPLIT, write

PACK = ("pack", "my data", "pack", "--size", 32, "--json")
ROOT = Path("my data")


@pytest.fixture
def rows():
    clean = noise_folders(Path("clean"), dict.fromkeys(CLASSES, 4))
    return [(name, n, clean / name / f"{n}.png") for name in CLASSES for n in range(4)]


def digest(splits=None):
    return plan_pack(Path("clean"), PackOptions(32, splits)).contents_digest({})


def offered(cli, said):
    """The digest that each printed command gives."""
    commands = [shlex.split(line) for line in said.splitlines() if line.startswith("    fewsweep")]
    return [cli(*words[1:], "--json").json()["digest"] for words in commands]


@pytest.mark.parametrize("layout", layouts.WHOLE)
def test_a_layout_gives_the_clean_pack(cli, rows, layout):
    layout(rows, ROOT)
    packed = cli(*PACK)
    assert packed.code == 0, packed.err
    assert packed.json()["digest"] == digest()


@pytest.mark.parametrize("layout", layouts.DIVIDED)
def test_a_layouts_own_split_is_kept_unless_another_is_given(cli, rows, layout):
    layout(rows, ROOT)
    assert cli(*PACK).json()["splits"] == SPLIT
    assert cli(*PACK, "--splits", "2/2/2").json()["digest"] == digest("2/2/2")


@pytest.mark.parametrize("archive", [False, True])
@pytest.mark.parametrize("layout", layouts.ASKED)
def test_a_doubt_is_refused_with_commands_to_paste(cli, rows, layout, archive):
    layout(rows, ROOT)
    source = shutil.make_archive("a b", "zip", ".", ROOT) if archive else ROOT
    refused = cli("pack", source, "pack", "--size", 32)
    assert refused.code == 2 and not Path("pack").exists() and ": 6 classes" in refused.err
    first, *others = offered(cli, refused.err)
    assert first == digest() and len({first, *others}) == len(others) + 1 > 1


def test_deeper_classes_of_one_name_are_told_apart(cli):
    noise_folders(
        ROOT, {f"{script}/character{n}": 1 for script in ("Greek", "Runes") for n in "12"}
    )
    assert (
        "Greek/character1"
        in cli(*PACK, "--depth", 2, "--splits", "4/0/0").json()["splits"]["train"]
    )
    assert "no images in folders at --depth 3" in cli(*PACK, "--depth", 3).err


def test_any_column_can_be_named(cli, rows):
    layouts.folders_beside_other_metadata(rows, ROOT)
    assert "'photographer'" in cli(*PACK, "--label-column", "photograper").err
    assert cli(*PACK, "--label-column", "Photographer").json()["classes"] == 2


def test_cocos_largest_box_is_cropped_to(rows):
    layouts.coco(rows, ROOT)
    entries = plan_pack(ROOT, PackOptions(32, crop=True)).entries
    assert {entry.image.box for entry in entries} == {(1, 1, 9, 9)}


def test_a_container_is_no_class_but_a_train_may_be(cli):
    noise_folders(ROOT, {"train": 2, "test": 2, "images": 2})
    refused = cli(*PACK)
    assert refused.code == 2 and len(offered(cli, refused.err)) == 1
    shutil.rmtree(ROOT)
    noise_folders(ROOT, {"bus": 2, "car": 2, "train": 2})
    assert cli(*PACK).json()["classes"] == 3


def test_faults_in_new_kinds_of_file_are_named(cli, rows):
    layouts.one_hot(rows, ROOT)
    sheet = ROOT / "train/_classes.csv"
    sheet.write_text(sheet.read_text().replace("1.0, 0.0", "1.0, 1.0", 1))
    assert "line 2 marks several classes: Arctic Tern and Brant" in cli(*PACK).err
    sheet.write_text(sheet.read_text().replace("1.0, 1.0", "1e0, n/a", 1))
    assert "line 2 has 'n/a' under 'Brant'" in cli(*PACK).err
    sheet.unlink()
    write(ROOT / "labels.jsonl", '{"file": "000.png", "label": "a"}', '{"file": ')
    assert "on line 2" in cli(*PACK).err
    shutil.rmtree(ROOT)
    layouts.parquet_of_images(rows, ROOT)
    shard = ROOT / "data/train-00001-of-00002.parquet"
    shard.write_bytes(shard.read_bytes()[:-100])
    assert f"{shard} is damaged or cut short" in cli(*PACK).err


def test_two_splits_are_not_chosen_between(cli, rows):
    layouts.lists_of_classes(rows, ROOT)
    write(ROOT / "other.json", json.dumps({"train": CLASSES[:4], "test": CLASSES[4:]}))
    assert "has several splits" in cli(*PACK).err
    assert cli(*PACK, "--splits", "2/2/2").code == 0


@pytest.mark.parametrize("row", ["{0}/{1}.png,{0}", "{1}.png,{0}", "/data/{0}/{1},{0}"])
def test_names_that_repeat_across_folders_take_linear_work(row, monkeypatch):
    noise_folders(ROOT, {f"c{n}": 2 for n in range(100)})
    lines = [row.format(f"c{n}", i) for n in range(100) for i in range(2)]
    write(ROOT / "labels.csv", "filename,label", *lines)
    weighed, fit = [], index.ImageIndex._shared
    monkeypatch.setattr(
        index.ImageIndex, "_shared", lambda *given: weighed.append(1) or fit(*given)
    )
    entries = plan_pack(ROOT, PackOptions(32)).entries
    assert [entry.image.path.parent.name for entry in entries] == [e.image.label for e in entries]
    assert len(weighed) <= len(entries) == 200


def test_more_data_keeps_the_split(cli):
    noise_folders(Path("all"), {f"c{n:02}": 1 for n in range(40)})
    for n in range(20):
        shutil.copytree(f"all/c{n:02}", ROOT / f"C{n:02}")
    old = cli(*PACK, "--splits", "10/5/5").json()["splits"]
    grown = cli("pack", "all", "pack", "--size", 32, "--splits", "pack", "--json").json()
    for split, names in old.items():
        assert {name.lower() for name in names} < set(grown["splits"][split])
        assert len(grown["splits"][split]) == 2 * len(names)
    again = cli("pack", "all", "pack", "--size", 32, "--splits", "pack", "--seed", 1, "--json")
    assert again.json()["digest"] == grown["digest"]
    noise_folders(Path("other"), {"a": 1, "b": 1})
    assert "has none of the classes" in cli("pack", "other", "p", "--splits", "pack").err
