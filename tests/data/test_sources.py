"""The data sets' downloads, rebuilt in miniature around noise."""

import csv
import shutil
import uuid
from importlib.resources import files

import numpy as np
import pytest
from scipy.io import savemat

from fewsweep.models.errors import InputError
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from helpers import make_pack, noise_folders

DATA = files("fewsweep.pipeline.data")
CARS = (DATA / "sources" / "stanford-cars.txt").read_text().splitlines()
BOX = {"bbox_x1": 2, "bbox_y1": 3, "bbox_x2": 10, "bbox_y2": 11}


def plan(root, **options):
    return plan_pack(root, PackOptions(size=32, **options))


def classes(made):
    return {
        split: sorted({entry.image.label for entry in made.entries if entry.split == split})
        for split in ("train", "val", "test")
    }


def sizes(made):
    return [len(names) for names in classes(made).values()]


def place(file, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, path)


def write_mat(path, rows=None, names=None):
    variables = {}
    if rows:
        fields = [(field, object) for field in rows[0]]
        variables["annotations"] = np.array([[tuple(row.values()) for row in rows]], fields)
    if names:
        variables["class_names"] = np.array([names], object)
    path.parent.mkdir(exist_ok=True)
    savemat(path, variables)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Two images for each of the ids 1 to 196."""
    return noise_folders(tmp_path_factory.mktemp("photos"), {str(n): 2 for n in range(1, 197)})


def cars_with_devkit(root, photos):
    for half, index in enumerate(["devkit/cars_train_annos", "cars_test_annos_withlabels"]):
        rows = [BOX | {"class": n, "fname": f"{n:05d}.jpg"} for n in range(1, 197)]
        for row in rows:  # the two halves use the same file names
            folder = root / ("cars_train", "cars_test")[half]
            place(photos / str(row["class"]) / f"{half}.png", folder / row["fname"])
        write_mat(root / f"{index}.mat", rows)
    write_mat(root / "devkit" / "cars_meta.mat", names=CARS)
    return root


def cars_in_one_folder(root, photos):
    rows = []
    for number, file in enumerate(photos.glob("*/*")):
        path = f"car_ims/{number:06d}.jpg"
        place(file, root / path)
        rows.append({"relative_im_path": path, **BOX, "class": int(file.parent.name), "test": 0})
    write_mat(root / "cars_annos.mat", rows, CARS)
    return root


def cars_by_name(root, photos, slash="-"):
    for number, name in enumerate(CARS, 1):
        for half, folder in enumerate(["train", "test"]):
            place(
                photos / f"{number}/{half}.png", root / folder / name.replace("/", slash) / "1.jpg"
            )
    return root


def test_every_layout_of_cars_gives_the_same_pack(photos, tmp_path):
    devkit = cars_with_devkit(tmp_path / "devkit", photos)
    others = [
        cars_in_one_folder(tmp_path / "one", photos),
        *(cars_by_name(tmp_path / f"by-name{n}", photos, slash) for n, slash in enumerate("-_/")),
    ]
    expected = plan(devkit, splits="cars-dn4")
    assert (len(expected.entries), sizes(expected)) == (392, [130, 17, 49])
    assert expected.split_origin.official
    assert "Ram C/V Cargo Van Minivan 2012" in {entry.image.label for entry in expected.entries}
    assert {plan(root, splits="cars-dn4").digest for root in others} == {expected.digest}

    cropped = [plan(root, splits="cars-dn4", crop=True) for root in (devkit, others[0])]
    assert cropped[0].digest == cropped[1].digest
    assert {entry.image.box for entry in cropped[0].entries} == {(1, 2, 10, 11)}
    with pytest.raises(InputError, match="--crop needs bounding boxes"):
        plan(others[1], crop=True)


def test_cars_with_parts_missing(photos, tmp_path, cli):
    root = cars_with_devkit(tmp_path / "cars", photos)
    (root / "cars_test_annos_withlabels.mat").unlink()
    packed = cli("pack", root, "pack", "--size", 32, "--json")
    assert packed.json()["images"] == len(packed.json()["left_out"]) == 196
    assert "put cars_test_annos_withlabels.mat in" in packed.err
    (root / "devkit" / "cars_meta.mat").write_text("not a MATLAB file" * 20)
    with pytest.raises(InputError, match=r"cars_meta\.mat is damaged"):
        plan(root)
    shutil.rmtree(root / "devkit")
    with pytest.raises(InputError, match=r"not cars_meta\.mat"):
        plan(root)


def annotation(*boxes):
    edges = ("xmin", "ymin", "xmax", "ymax")
    tags = ("".join(f"<{e}>{v}</{e}>" for e, v in zip(edges, box, strict=True)) for box in boxes)
    return (
        "<annotation>"
        + "".join(f"<object><bndbox>{t}</bndbox></object>" for t in tags)
        + "</annotation>"
    )


@pytest.mark.parametrize("wrappers", [("", ""), ("images", "annotations")])
def test_dogs(tmp_path, wrappers):
    with (DATA / "named_splits" / "dogs-dn4.csv").open() as file:
        breeds = [row["class"] for row in csv.DictReader(file)]
    root = tmp_path / "dogs"
    noise_folders(root / wrappers[0] / "Images", dict.fromkeys(breeds, 1))
    for breed in breeds:
        path = root / wrappers[1] / "Annotation" / breed / "0"
        path.parent.mkdir(parents=True)
        path.write_text(annotation((0, 0, 2, 2), (1, 2, 9, 10), (5, 5, 8, 8)))
    made = plan(root, splits="dogs-dn4", crop=True)
    assert (made.layout, sizes(made)) == ("Stanford Dogs", [70, 20, 30])
    assert {entry.image.box for entry in made.entries} == {(1, 2, 10, 11)}

    path.write_text("<annotation>")
    assert len(plan(root).entries) == 120
    with pytest.raises(InputError, match="holds no bounding box"):
        plan(root, crop=True)


def test_nabirds(photos, tmp_path):
    root = tmp_path / "nabirds"
    names = {0: "Birds", 1: "Mallard", 2: "Mallard (Female/Eclipse male)", 3: "Brant", 4: "Brant"}
    ids = {str(uuid.UUID(int=label)): label for label in (2, 3, 4)}
    for key, label in ids.items():
        place(photos / f"{label}/0.png", root / "images" / f"{label:04d}" / f"{key}.jpg")
    tables = {
        "classes": names,
        "hierarchy": {1: 0, 2: 1},
        "images": {key: f"{label:04d}/{key}.jpg" for key, label in ids.items()},
        "image_class_labels": ids,
        "bounding_boxes": dict.fromkeys(ids, "1 2 8 30"),
    }
    for name, table in tables.items():
        (root / f"{name}.txt").write_text("".join(f"{k} {v}\n" for k, v in table.items()))
    (tmp_path / "ids.csv").write_text("class,split\n2,train\n3,val\n4,test\n")
    manifest = make_pack(root, tmp_path / "pack", splits="ids.csv", crop=True).manifest
    assert manifest.layout == "NABirds"
    assert [split.classes for split in manifest.splits.values()] == [
        ["Mallard (Female/Eclipse male)"],
        ["Brant (3)"],
        ["Brant (4)"],
    ]


def divided(root, **folders):
    return noise_folders(root, {f"{part}/{c}": 1 for part, names in folders.items() for c in names})


def test_divided_folders_give_the_split(tmp_path):
    root = divided(tmp_path / "data", Train="abc", validation="d", test="ef")
    assert classes(plan(root)) == {"train": [*"abc"], "val": ["d"], "test": [*"ef"]}
    assert sizes(plan(root, splits="2/2/2")) == [2, 2, 2]


@pytest.mark.parametrize(("given", "missing"), [("test", "val"), ("val", "test")])
def test_a_missing_split_is_held_out_of_training(tmp_path, given, missing):
    made = plan(divided(tmp_path / "data", train="abcdefghijkl", **{given: "xyz"}))
    assert classes(made)[given] == [*"xyz"]
    assert (len(classes(made)["train"]), len(classes(made)[missing])) == (7, 5)
    assert f"to serve as {missing}" in made.split_origin.description


def test_folders_that_divide_images_are_pooled(tmp_path):
    made = plan(divided(tmp_path / "data", train="abcdef", test="abcde"))
    assert (len(made.entries), sizes(made)) == (11, [2, 2, 2])
    assert "divide images" in made.split_origin.description


def test_folders_that_share_some_classes_are_refused(tmp_path):
    with pytest.raises(InputError, match="more than one of train, val and test: c"):
        plan(divided(tmp_path / "data", train="abc", val="d", test="ce"))


def test_a_class_may_be_called_train(tmp_path):
    made = plan(noise_folders(tmp_path / "data", {"train": 2, "bus": 2, "novel": 2}))
    assert (made.layout, sizes(made)) == ("class folders", [1, 1, 1])


def test_the_folder_that_a_download_was_unpacked_into(tmp_path):
    inner = noise_folders(tmp_path / "download" / "CUB_200" / "images", dict.fromkeys("abc", 2))
    (inner.parent / "lists").mkdir()
    assert plan(tmp_path / "download").digest == plan(inner).digest


@pytest.mark.parametrize("given", ["", "fgvc-aircraft-2013b", "fgvc-aircraft-2013b/data"])
def test_aircraft_is_read_by_variant_with_its_boxes(photos, tmp_path, given):
    rows = (DATA / "named_splits" / "aircraft-frn.csv").read_text().splitlines()[1:]
    variants = [row.split(",")[0] for row in rows]
    data = tmp_path / "download/fgvc-aircraft-2013b/data"
    boxes = ""
    for half, parts in enumerate([("train", "trainval"), ("test",)]):
        labels = {f"{half}{number:06}": name for number, name in enumerate(variants, 1)}
        for key in labels:
            place(photos / str(int(key[1:])) / f"{half}.png", data / "images" / f"{key}.jpg")
            boxes += f"{key} 2 3 10 11\n"
        for part in parts:
            (data / f"images_{part}.txt").write_text("\n".join(labels))
            for level, letters in {"variant": None, "family": 3, "manufacturer": 1}.items():
                lines = (f"{key} {name[:letters]}\n" for key, name in labels.items())
                (data / f"images_{level}_{part}.txt").write_text("".join(lines))
    (data / "images_box.txt").write_text(boxes)
    (data / "variants.txt").write_text("\n".join(variants))
    (data.parent / "README.md").write_text("About the data")
    made = plan(tmp_path / "download" / given, splits="aircraft-frn", crop=True)
    assert made.layout == "FGVC-Aircraft" and sizes(made) == [50, 25, 25]
    assert "F/A-18" in classes(made)["val"] and len(made.entries) == 200
    assert {entry.image.box for entry in made.entries} == {(1, 2, 10, 11)}
