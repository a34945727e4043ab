"""A source is packed in the one way that it can be read, or else the user is asked."""

import json
import shlex
import shutil
from pathlib import Path

import openpyxl
import pytest

import fewsweep
from fewsweep.pipeline.data import csv_tables
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from helpers import noise_folders
from layouts import write

ROOT = Path("my data")
PACK = ("pack", ROOT, "pack", "--size", 32)


def counts(packed):
    assert packed.code == 0, packed.err
    return {c: n for split in packed.json()["counts"].values() for c, n in split.items()}


@pytest.fixture
def classes(cli):
    return lambda *options: counts(cli(*PACK, *options, "--json"))


@pytest.fixture
def refused(cli):
    def run(*options):
        shutil.rmtree("refused", ignore_errors=True)
        result = cli("pack", ROOT, "refused", "--size", 32, *options)
        assert (result.code, Path("refused").exists()) == (2, False), result.err
        return result.err

    return run


def commands(said):
    return [shlex.split(line)[1:] for line in said.splitlines() if line.startswith("    fewsweep")]


@pytest.fixture
def offered(cli, refused):
    """The classes that each command in the question gives."""
    return lambda: [counts(cli(*words, "--json")) for words in commands(refused())]


def flat(count, folder="images"):
    noise_folders(ROOT, {folder: count})
    return [f"{n}.png" for n in range(count)]


def test_folders_at_uneven_depths_are_all_offered(offered):
    sizes = {"Apple/Granny-Smith": 3, "Apple/Pink-Lady": 3, "Banana": 2, "Kiwi": 2}
    noise_folders(ROOT / "Fruit", sizes)
    assert offered() == [
        {"Granny-Smith": 3, "Pink-Lady": 3, "Banana": 2, "Kiwi": 2},
        {"Apple": 6, "Banana": 2, "Kiwi": 2},
        {"Granny-Smith": 3, "Pink-Lady": 3},
    ]


def test_one_divided_folder_among_many_is_enough_for_a_question(offered):
    noise_folders(ROOT, {"Apple/Gala": 2, "Apple/Fuji": 2} | {f"fruit {n}": 2 for n in range(9)})
    assert [len(each) for each in offered()] == [11, 10]


def test_a_label_file_and_folders_that_disagree(offered, classes):
    noise_folders(ROOT, {"2023": 6, "2024": 6})
    rows = [f"{year}/{n}.png,{'abc'[n % 3]}" for year in (2023, 2024) for n in range(6)]
    for name, header in (("labels.csv", "filename,label"), ("vögel.csv", "Datei,Art")):
        write(ROOT / name, header, *rows)
        assert offered() == [dict.fromkeys("abc", 4), {"2023": 6, "2024": 6}]
        (ROOT / name).unlink()
    write(ROOT / "labels.csv", "filename,label", *(f"{row[:-2]},year {row[:4]}" for row in rows))
    assert classes() == {"year 2023": 6, "year 2024": 6}


@pytest.mark.parametrize("finer", ["identity", "animal", "animal_id"])
def test_two_columns_that_look_like_classes(offered, classes, finer):
    rows = [f"{file},{n % 6},{'ab'[n % 2]}" for n, file in enumerate(flat(12))]
    if finer == "animal":
        rows = [row.replace(",", ",lynx ", 1) for row in rows]
    write(ROOT / "metadata.csv", f"path,{finer},species", *rows)
    assert [len(each) for each in offered()] == ([6, 2] if finer == "identity" else [2, 6])
    write(ROOT / "metadata.csv", f"path,{finer},Label", *rows)
    assert classes() == {"a": 6, "b": 6}


@pytest.mark.parametrize("heading", ["age_class", "type", "colour"])
def test_a_heading_that_is_not_sure_does_not_decide(offered, heading):
    rows = (f"{file},{'ab'[n % 2]},{'xyz'[n % 3]}" for n, file in enumerate(flat(12)))
    write(ROOT / "metadata.csv", f"path,bird,{heading}", *rows)
    assert [len(each) for each in offered()] == [3, 2]


@pytest.mark.parametrize("rest", [None, "unknown"])
def test_a_partial_sheet_is_not_lost_to_folders_of_days(offered, rest):
    noise_folders(ROOT, {"day1": 8, "day2": 8})
    labels = [*("abc" if rest is None else "aab"), *([rest] * 5 if rest else [])]
    rows = (f"day{d}/{n}.png,{label}" for d in (1, 2) for n, label in enumerate(labels))
    write(ROOT / "labels.csv", "filename,label", *rows)
    assert "a" in offered()[0]


def test_two_peoples_sheets_are_offered_together(offered):
    rows = [f"{file},{'ab'[n % 2]}" for n, file in enumerate(flat(12))]
    write(ROOT / "alice.csv", "filename,label", *rows[:8])
    write(ROOT / "bob.csv", "filename,label", *rows[8:])
    assert offered() == [{"a": 6, "b": 6}, {"a": 4, "b": 4}]


def test_a_flat_test_folder_with_a_sheet_beside_class_folders(classes, offered):
    noise_folders(ROOT, {"train/a": 3, "train/b": 3, "test": 4})
    train = [f"train/{c}/{n}.png,{c}" for c in "ab" for n in range(3)]
    write(ROOT / "all.csv", "id,breed", *train, *(f"test/{n}.png,{'ab'[n % 2]}" for n in range(4)))
    assert classes() == {"a": 5, "b": 5}
    write(ROOT / "all.csv", "id,breed", *(f"test/{n}.png,{'yz'[n % 2]}" for n in range(4)))
    assert {"a": 3, "b": 3, "y": 2, "z": 2} in offered()


@pytest.mark.parametrize("other", ["test", "masks"])
def test_a_missing_image_is_not_its_namesake_in_a_folder_that_is_never_meant(refused, other):
    noise_folders(ROOT, {"train": 3, other: 4})
    write(ROOT / "train.csv", "id,label", *(f"{n}.png,{'ab'[n % 2]}" for n in range(4)))
    assert "3.png (No such file" in refused()


def test_columns_that_describe_the_photographs_raise_no_question(classes):
    rows = (
        f"{file},{'abc'[n % 3]},{'sun' if n < 6 else 'rain'},{n // 2},S{n // 2},{n % 2}"
        for n, file in enumerate(flat(12))
    )
    write(ROOT / "birds.csv", "file,species,weather,weight,site,checked", *rows)
    write(ROOT / "captions.txt", *(f"{n}.png bird number {n}" for n in range(12)))
    assert classes() == dict.fromkeys("abc", 4)


def test_a_folder_of_queries_is_not_the_one_class(refused, classes):
    noise_folders(ROOT, {"image_train": 4, "image_test": 4, "query": 2})
    assert "no class folders" in refused()
    shutil.rmtree(ROOT)
    noise_folders(ROOT, {f"{part}/{c}": 2 for part in ("train", "query", "gallery") for c in "ab"})
    assert classes() == {"a": 6, "b": 6}


def test_a_reading_that_leaves_out_most_images_is_not_taken(refused, offered):
    write(ROOT / "labels.csv", "filename,label", *(f"{f},{f[0]}" for f in flat(9)[:2]))
    assert "Most of the images" in refused() and offered() == [{"0": 1, "1": 1}]


@pytest.mark.parametrize("name", ["masks", "Test", "unknown"])
def test_a_folder_that_may_or_may_not_be_a_class(offered, cli, model, name):
    noise_folders(ROOT, {"gloves": 2, "hats": 2, name: 2})
    both = [{"gloves": 2, "hats": 2, name: 2}, {"gloves": 2, "hats": 2}]
    assert offered() == both
    asked = cli("gallery", "build", model, ROOT, "gallery")
    assert asked.code == 2
    for words, expected in zip(commands(asked.err), both, strict=True):
        assert cli(*words, "--json").json()["counts"] == expected
        checking = cli("gallery", "check", "gallery", "--queries", ROOT)
        assert checking.code == 2 and cli(*commands(checking.err)[1]).code == 0
        shutil.rmtree("gallery")


def test_masks_inside_class_folders_are_not_photographs(classes):
    noise_folders(ROOT, {f"{c}/{part}": 2 for c in "ab" for part in ("images", "masks")})
    assert classes() == {"a": 2, "b": 2}


def test_predictions_are_not_labels(cli, model, images, classes, refused):
    for folder in sorted(filter(Path.is_dir, images.iterdir()))[:6]:
        shutil.copytree(folder, ROOT / folder.name)
    noise_folders(Path("examples"), {folder.name: 1 for folder in ROOT.iterdir()})
    gallery = fewsweep.Gallery.build(model, "examples", "gallery")
    before, truth = gallery.check(ROOT).accuracy, classes()
    (ROOT / "labels.csv").write_text(cli("predict", "gallery", ROOT, "--csv").out)
    (ROOT / "labels.json").write_text(cli("predict", "gallery", ROOT, "--json").out)
    assert gallery.check(ROOT).accuracy == before < 0.9 and classes() == truth
    assert gallery.check(ROOT, labels="labels.csv").accuracy == 1
    shutil.rmtree(ROOT)
    flat(4)
    (ROOT / "labels.csv").write_text(cli("predict", "gallery", ROOT, "--csv").out)
    assert "a model's predictions" in refused()


def test_what_fewsweep_wrote_inside_a_source_is_not_a_class(cli, model, classes):
    noise_folders(ROOT, {"a": 2, "b": 2, "fewsweep-workspace/demo": 2, "r/figures": 1})
    (ROOT / "r/report.html").touch()
    assert cli("gallery", "build", model, ROOT, ROOT / "shop").code == 0
    labelled = cli("predict", model, "--support", ROOT, ROOT / "a", "--json").json()
    assert list(labelled["predictions"][0]["scores"]) == list(classes()) == ["a", "b"]


def test_a_question_from_python_offers_commands_that_run():
    noise_folders(ROOT, {"Apple/Gala": 2, "Apple/Fuji": 2, "Kiwi": 2})
    with pytest.raises(fewsweep.InputError) as asked:
        fewsweep.run(ROOT, size=32, time_budget=3600, settings={"k": 3})
    expected = "run 'my data' --size 32 --set k=3 --time-budget 3600s --depth -1"
    assert commands(str(asked.value))[0] == shlex.split(expected)


def test_a_support_set_is_not_its_splits(cli, model):
    noise_folders(ROOT, {f"{part}/{c}": 1 for part in ("train", "test") for c in "ab"})
    assert cli("predict", model, "--support", ROOT, ROOT / "test").code == 2


@pytest.mark.parametrize("other", ["Herring_Gull", "herring-gull", "HerringGull"])
def test_two_spellings_of_a_class(refused, other):
    names = ["Herring Gull", other, "1-11", "11-1"]
    noise_folders(ROOT, dict.fromkeys(names, 1))
    assert "differ only in" in refused()
    shutil.rmtree(ROOT)
    write(ROOT / "l.csv", "file,label", *map(",".join, zip(flat(4), names, strict=True)))
    assert f"line 3: the labels 'Herring Gull' and {other!r}" in refused()


def test_labels_that_name_no_class(cli):
    labels = ["#N/A", "unknown", "Unknown", "NaN", "-1", "na", "none", *"aabb"]
    write(ROOT / "l.csv", "label,file", *map(",".join, zip(labels, flat(11), strict=True)))
    packed = cli(*PACK, "--json")
    assert counts(packed) == {"a": 2, "b": 2, "na": 1, "none": 1}
    assert "'#N/A', which names no class" in packed.json()["left_out"]["images/0.png"]


def test_plus_and_minus_one_are_not_packed_as_one_class(refused):
    write(ROOT / "l.csv", "file,label", *map(",".join, zip(flat(2), ("1", "-1"), strict=True)))
    assert "only the class '1'" in refused()


@pytest.mark.parametrize("prefix", ["", "photos/", "C:\\Photos\\"])
def test_a_row_never_labels_a_namesake_in_another_folder(refused, classes, prefix):
    rows = [f"{prefix}2023/{file},{'ab'[n % 2]}" for n, file in enumerate(flat(5, "2023")[:4])]
    write(ROOT / "labels.csv", "filename,label", *rows, f"{prefix}2024/4.png,c")
    assert "2024/4.png (No such file" in refused()
    assert classes("--skip-bad") == {"a": 2, "b": 2}


def test_addresses_from_label_studio(classes):
    address = "/data/local-files/?d=my%20images%5C"
    rows = (
        f"{100 + n},1,{'ab'[n % 2]},{address}{file}" for n, file in enumerate(flat(4, "my images"))
    )
    write(ROOT / "project-1.csv", "id,annotator,choice,image", *rows)
    assert classes() == classes("--label-column", "choice") == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("x_1,x_2,y_1,y_2", "1,9,2,7"),
        ("width,height,XMin,YMin,XMax,YMax", "12,12,1,2,9.0,7"),
        ("bbox_x,bbox_y,bbox_width,bbox_height", "1,2,8,5"),
    ],
)
def test_boxes_in_columns(headings, cells):
    rows = (f"{file},{'ab'[n % 2]},{cells}" for n, file in enumerate(flat(4)))
    write(ROOT / "df.csv", f"path,class,{headings}", *rows)
    entries = plan_pack(ROOT, PackOptions(32, crop=True)).entries
    assert [entry.image.box for entry in entries] == [(1, 2, 9, 7)] * 4


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_workbooks(cli, classes, refused):
    flat(6)
    rows = [[n, ["Tern,\nArctic", 7, "c"][n // 2], "two\nlines"] for n in range(6)]
    head = [["Birds of 2024"], [], ["Photo", "Species", "Notes"]]
    workbook(ROOT / "Birds.XLSX", about=[["Counted in May"]], birds=head + rows)
    (ROOT / "~$Birds.XLSX").write_text("Excel's lock")
    assert classes() == {"Tern, Arctic": 2, "7": 2, "c": 2}
    workbook(ROOT / "Birds.XLSX", train=head + rows[:2], val=head + rows[2:4], test=head + rows[4:])
    splits = {"train": ["Tern, Arctic"], "val": ["7"], "test": ["c"]}
    assert cli(*PACK, "--json").json()["splits"] == splits
    workbook(ROOT / "Birds.XLSX", new=head + rows, old=head + [[n, "ab"[n % 2]] for n in range(6)])
    assert "'new' and 'old'" in refused()
    (ROOT / "Birds.XLSX").write_text("not a workbook")
    assert "Birds.XLSX is damaged" in refused()


def test_quoted_cells_with_line_breaks(classes, refused):
    rows = [
        f'{file},"seen twice,\n\nby the ""pond""",{"ab"[n % 2]}' for n, file in enumerate(flat(4))
    ]
    write(ROOT / "labels.csv", 'file,"field\nnotes",species', *rows)
    assert classes() == {"a": 2, "b": 2}
    write(ROOT / "labels.csv", "file,notes,species", '0.png,"big,a', '1.png,5",b', *rows[2:])
    assert "line 2 has a quote that is not closed" in refused()


@pytest.mark.parametrize(
    ("name", "called"), [("tags.xml", "XML"), ("labels.ods", "OpenDocument"), ("a.pkl", "pickle")]
)
def test_a_format_that_is_not_read_is_named(refused, name, called):
    flat(2)
    (ROOT / name).write_text('<image name="0.png"/>')
    for said in (refused(), refused("--labels", name)):
        assert f"{name} is in the {called} format" in said


def test_a_label_file_that_cannot_be_read_is_not_passed_over(refused, classes):
    noise_folders(ROOT, {"a": 2, "b": 2})
    (ROOT / "notes.txt").write_text("0.png is a Mésange", "latin-1")
    (ROOT / "birds.csv").write_text("file,species\na/0.png,Mésange", "utf-16")
    assert "not UTF-8" in refused() and classes("--exclude", "birds.csv") == {"a": 2, "b": 2}


def test_splits_that_each_count_from_zero_are_not_pooled(refused):
    files = flat(10)
    write(ROOT / "train.txt", *(f"{file} {n % 3}" for n, file in enumerate(files[:6])))
    write(ROOT / "test.txt", *(f"{file} {n % 2}" for n, file in enumerate(files[6:])))
    assert "each number their classes from 0" in refused()


def test_labels_inside_batch_folders_are_found(offered):
    noise_folders(ROOT, {"jan": 4, "feb": 4})
    for month in ("jan", "feb"):
        write(ROOT / month / "labels.json", json.dumps({f"{n}.png": "ab"[n % 2] for n in range(4)}))
    assert offered() == [{"a": 4, "b": 4}, {"feb": 4, "jan": 4}]


@pytest.mark.parametrize("option", ["--fixes", "--splits", "--labels"])
def test_a_sheet_past_the_limit_is_refused_unread(refused, option):
    noise_folders(ROOT, {"a": 1, "b": 1})
    with Path("large.csv").open("wb") as file:
        file.truncate(csv_tables.MAX_BYTES + 1)
    assert "the limit" in refused(option, "large.csv")
