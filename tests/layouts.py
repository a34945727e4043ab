"""Six classes of four images, arranged as public data sets and people arrange them.

Each function is given the images as rows of (class, number, file), and a folder to fill.
"""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq

CLASSES = ["Arctic Tern", "Brant", "Crow", "Dunlin", "Eider", "Fulmar"]
SPLIT = {"train": CLASSES[0::2], "val": CLASSES[1::4], "test": CLASSES[3:4]}
SPLIT_OF = {name: split for split, names in SPLIT.items() for name in names}


def place(file, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, path)


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def flat(rows, folder):
    """Rows of (class, stem), in which no stem shows the class."""
    for number, (*_, file) in enumerate(rows):
        place(file, folder / f"{number * 7 % 24:03d}.png")
    return [(name, f"{number * 7 % 24:03d}") for number, (name, *_) in enumerate(rows)]


def in_folders(rows, folder):
    for name, number, file in rows:
        place(file, folder / name / f"{number}.png")
    return [(name, f"{name}/{number}.png") for name, number, _ in rows]


def halves(rows):
    return {"train": [r for r in rows if r[1] < 3], "test": [r for r in rows if r[1] == 3]}


def kaggle(rows, root):
    write(root / "labels.csv", "id,breed", *(f"{s},{c}" for c, s in flat(rows, root / "train")))
    place(rows[0][2], root / "test/abc.png")
    write(root / "sample_submission.csv", ",".join(["id", *CLASSES]), "abc" + ",0.1" * 6)


def ids_that_a_spreadsheet_shortened(rows, root):
    lines = (f"{n};{int(s)};{c}" for n, (c, s) in enumerate(flat(rows, root / "photos")))
    write(root / "Vögel.csv", "Zählung 2024", ";;", "Nr;Photo;Art", *lines)


def one_hot(rows, root):
    lines = (
        ", ".join([f"{stem}.png", *(str(float(c == name)) for c in CLASSES), str(int(stem) % 2)])
        for name, stem in flat(rows, root / "train")
    )
    write(root / "train/_classes.csv", ", ".join(["filename", *CLASSES, "checked"]), *lines)


def metadata_in_each_split(rows, root):
    for split, own in halves(rows).items():  # whose files have the same names
        records = ({"file_name": f"{s}.png", "label": c} for c, s in flat(own, root / split))
        write(root / split / "metadata.jsonl", *map(json.dumps, records))


def plain_list(rows, root):
    named = flat(rows, root / "my images")
    write(root / "lists/all.txt", "# file class", *(f"{stem}.png {name}" for name, stem in named))


def csv_without_a_header(rows, root):
    write(root / "a.csv", *(f"{name},{stem}.png" for name, stem in flat(rows, root)))


def masks_of_the_same_names(rows, root):
    flat(rows[::-1], root / "annotations/trimaps")
    write(root / "annotations/list.txt", *(f"{s} {c}" for c, s in flat(rows, root / "images")))


def coco(rows, root):
    for split, own in halves(rows).items():
        named = flat(own, root / f"{split}2017")
        document = {
            "images": [{"id": n, "file_name": f"{s}.png"} for n, (_, s) in enumerate(named)],
            "annotations": [
                {"image_id": n, "category_id": CLASSES.index(name), "bbox": [1, 1, side, side]}
                for n, (name, _) in enumerate(named)
                for side in (8, 2)
            ],
            "categories": [
                {"id": n, "name": name, "supercategory": "bird"} for n, name in enumerate(CLASSES)
            ],
        }
        write(root / f"annotations/instances_{split}2017.json", json.dumps(document))


def json_of_files(rows, root):
    write(root / "l.json", json.dumps({f"{s}.png": c for c, s in flat(rows, root / "images")}))


def json_of_classes(rows, root):
    named = flat(rows, root / "images")
    write(root / "l.json", json.dumps({c: [s for name, s in named if name == c] for c in CLASSES}))


def parquet_of_images(rows, root):
    features = {"label": {"_type": "ClassLabel", "names": CLASSES}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    (root / "data").mkdir(parents=True)
    shards = {"train-00000-of-00002": rows[::2], "train-00001-of-00002": rows[1::2]}
    for name, own in (shards | {"test-00000-of-00001": [(None, *rows[0][1:])]}).items():
        images = [{"bytes": file.read_bytes(), "path": "same.png"} for *_, file in own]
        labels = [CLASSES.index(c) if c else -1 for c, *_ in own]
        table = pa.table({"image": images, "label": labels}, metadata=metadata)
        pq.write_table(table, root / f"data/{name}.parquet")


def parquet_of_names(rows, root):
    names, stems = zip(*flat(rows, root / "images"), strict=True)
    ids = list(map(CLASSES.index, names))
    pq.write_table(pa.table({"target": ids, "key": stems, "bird": names}), root / "meta.parquet")


def labelled_train_and_flat_test(rows, root):
    in_folders(rows, root / "train")
    flat(rows, root / "test")


def images_beside_segmentations(rows, root):
    in_folders(rows, root / "images")
    in_folders(rows[::-1], root / "segmentations")


def a_flat_val_with_its_own_file(rows, root):
    for name, number, file in rows[::2]:
        place(file, root / "train" / name / "images" / f"t{number}.png")
    named = flat(rows[1::2], root / "val/images")
    write(root / "val/val_annotations.txt", *(f"{s}.png\t{c}\t0\t{s}" for c, s in named))


def folders_beside_other_metadata(rows, root):
    lines = (f"{file},{'AB'[n % 2]}" for n, (_, file) in enumerate(in_folders(rows, root)))
    write(root / "metadata.csv", "file,photographer", *lines)


def a_test_file_without_labels(rows, root):
    lines = (f"{s},{c},{'AB'[int(s) % 2]}" for c, s in flat(rows, root / "trainImages"))
    write(root / "trainLabels.csv", "image_id,species,site", *lines)
    flat(rows[:4], root / "testImages")
    write(root / "testLabels.csv", "image_id,site", "000,A", "007,B")
    write(root / "sampleSubmission.csv", "image,label", "000,Crow", "007,Brant")


def labels_in_two_batches(rows, root):
    named = flat(rows, root / "images")
    for part, own in enumerate((named[:5], named[5:])):
        write(root / f"labels_part{part}.csv", "filename,label", *(f"{s},{c}" for c, s in own))


def a_stand_in_for_the_test_classes(rows, root):
    in_folders(rows, root / "train_mini")
    flat(rows, root / "test/unknown")


def numbered_images_beside_numbered_classes(rows, root):
    for number, (name, _, file) in enumerate(rows):
        place(file, root / name / f"{number}.png")
    write(root / "classes.csv", "id,class_name", *(f"{n},{c}" for n, c in enumerate(CLASSES)))


WHOLE = [
    numbered_images_beside_numbered_classes,
    *(a_test_file_without_labels, labels_in_two_batches, a_stand_in_for_the_test_classes),
    *(kaggle, ids_that_a_spreadsheet_shortened, one_hot, metadata_in_each_split, plain_list),
    *(csv_without_a_header, masks_of_the_same_names, coco, json_of_files, json_of_classes),
    *(parquet_of_images, parquet_of_names, labelled_train_and_flat_test),
    *(images_beside_segmentations, a_flat_val_with_its_own_file, folders_beside_other_metadata),
]


def closer_look(rows, root):
    named = in_folders(rows, root / "images")
    for file, split in (("base", "train"), ("val", "val"), ("novel", "test")):
        own = [(name, path) for name, path in named if name in SPLIT[split]]
        document = {
            "label_names": CLASSES,
            "image_names": [f"/home/someone/CUB/images/{path}" for _, path in own],
            "image_labels": [CLASSES.index(name) for name, _ in own],
        }
        write(root / f"{file}.json", json.dumps(document))


def lists_that_each_count_from_zero(rows, root):
    named = in_folders(rows, root / "images")
    for split, names in SPLIT.items():
        lines = (f"{path},{names.index(name)}" for name, path in named if name in names)
        write(root / f"{split}.csv", "filename,label", *lines)


def lists_of_classes(rows, root):
    in_folders(rows, root / "data")
    for split, names in SPLIT.items():
        write(root / f"splits/bertinetto/{split}.txt", *names)


def lists_of_files(rows, root):
    named = in_folders(rows, root / "images")
    lists = {s: [path for name, path in named if name in names] for s, names in SPLIT.items()}
    write(root / "splits.json", json.dumps(lists))


def classes_in_json(rows, root):
    in_folders(rows, root)
    write(root / "splits.json", json.dumps({"valid" if s == "val" else s: SPLIT[s] for s in SPLIT}))


def class_roots(rows, root):
    in_folders(rows, root / "images")
    for split, names in SPLIT.items():
        document = {"class_names": names, "class_roots": [f"./images/{name}" for name in names]}
        write(root / f"{split}.json", json.dumps(document))


def folders_named_for_splits(rows, root):
    for name, number, file in rows:
        part = f"birds_{SPLIT_OF[name]}"
        place(file, root / part / part / name / f"{number}.png")


def one_file_over_three_folders(rows, root):
    for name, number, file in rows:
        place(file, root / SPLIT_OF[name] / f"{name[0]}{number}.png")
    write(root / "labels.txt", *(f"{name[0]}{number}.png {name}" for name, number, _ in rows))


DIVIDED = [
    one_file_over_three_folders,
    *(closer_look, lists_that_each_count_from_zero, lists_of_classes, lists_of_files),
    *(classes_in_json, class_roots, folders_named_for_splits),
]


def taxonomy(rows, root):
    lines = (f"{s}.png,Animalia,{'AB'[c > 'C']},{c}" for c, s in flat(rows, root / "images"))
    write(root / "observations.csv", "file_name,kingdom,class,species", *lines)


def a_list_for_each_rank(rows, root):
    named = flat(rows, root / "data/images")
    for part, split in enumerate(("train", "test")):
        write(root / f"data/variant_{split}.txt", *(f"{s} {c}" for c, s in named[part::2]))
        write(root / f"data/family_{split}.txt", *(f"{s} F {c > 'C'}" for c, s in named[part::2]))


def batches_with_labels(rows, root):
    for name, number, file in rows:
        place(file, root / f"batch {number}" / f"{name[0]}{number}.png")
    write(root / "l.jsonl", *(json.dumps({"f": f"{c[0]}{n}", "label": c}) for c, n, _ in rows))


def two_levels(rows, root):
    for name, number, file in rows:
        place(file, root / "AB"[name > "C"] / name / f"{number}.png")


def sites_above_species(rows, root):
    for name, number, file in rows:
        place(file, root / f"site {number % 2}" / name / f"{number}.png")


ASKED = [taxonomy, a_list_for_each_rank, batches_with_labels, two_levels, sites_above_species]
