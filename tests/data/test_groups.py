import io
import json
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance

from fewsweep.models.errors import InputError
from fewsweep.pipeline.data.groups import Origin, group_names, read_origin
from fewsweep.pipeline.data.pack import open_shard
from fewsweep.pipeline.data.sources import read_source
from fewsweep.pipeline.data.sources.base import LabelOptions
from helpers import make_pack

# Three classes of two sites, with two bursts at each site, and two frames in each burst.
ROWS = [
    {"name": f"{c}{n}.jpg", "label": c, "n": n, "site": f"s{n // 4}", "burst": f"{c}{n // 2}"}
    for c in "abc"
    for n in range(8)
]
HOUR = 3600


def scene(seed, side=96):
    """Blotches of colour, which differ with the seed everywhere."""
    values = np.random.default_rng(seed).integers(0, 256, (14, 14, 3), dtype=np.uint8)
    return Image.fromarray(values).resize((side, side), Image.Resampling.BICUBIC)


def small(picture):
    return np.asarray(picture.resize((48, 48)))


def exif(taken, model="Trail 2", tag=36867):
    tags = Image.Exif()
    if model:
        tags[272] = model
    (tags.get_ifd(34665) if tag == 36867 else tags)[tag] = taken
    return tags.tobytes()


def lay_out(root, path="{name}", taken=None, file="labels.csv", **columns):
    """Write ROWS' images, and a label file if there are columns. Each is a format or a function."""

    def cell(form, row):
        return form(row) if callable(form) else form.format(**row)

    for seed, row in enumerate(ROWS):
        (target := root / cell(path, row)).parent.mkdir(parents=True, exist_ok=True)
        scene(seed).save(target, exif=exif(taken(row)) if taken else b"")
    if columns:
        forms = {"filename": path} | columns
        table = pd.DataFrame([{k: cell(form, row) for k, form in forms.items()} for row in ROWS])
        getattr(table, f"to_{file.split('.')[1]}")(root / file, index=False)
    return root


def divisions(named):
    sets = defaultdict(set)
    for name, group in named:
        sets[group].add(name)
    return sorted(map(sorted, sets.values()))


def by(key):
    return divisions((row["name"], row[key]) for row in ROWS)


def read(root, **options):
    source = read_source(root, options=LabelOptions(**options))
    assert source.classes == ["a", "b", "c"]
    return divisions((i.path.name, i.group or i.path) for i in source.images)


def stored(pack):
    return divisions(
        zip(
            (
                path.rpartition("/")[2]
                for split in pack.manifest.splits.values()
                for shard in split.shards
                for path in open_shard(pack.folder, shard)["path"].to_pylist()
            ),
            (number for split in pack.manifest.splits.values() for number in split.groups),
            strict=True,
        )
    )


def site_as_half(row):
    return ("train", "test")[row["n"] // 4]


def random_half(row):
    return ("train", "test")[row["n"] % 2]


@pytest.mark.parametrize("heading", ["sequence", "Burst", "VISIT", "seq_id", "Camera site"])
@pytest.mark.parametrize("file", ["labels.csv", "labels.parquet"])
def test_a_column_gives_groups_and_not_classes(tmp_path, heading, file):
    lay_out(tmp_path, file=file, **{heading: "{burst}", "animal": "{label}"})
    assert read(tmp_path) == by("burst")


@pytest.mark.parametrize(
    ("layout", "options", "key"),
    [
        ({"label": "{label}", "burst": "{burst}", "site": "{site}"}, {}, "site"),
        (
            {"label": "{label}", "burst": "{burst}", "site": "{site}"},
            {"group_column": "Burst"},
            "burst",
        ),
        ({"animal": "{label}", "roll": "{burst}"}, {"group_column": "roll"}, "burst"),
        ({"label": "{label}", "burst": "{burst}"}, {"no_groups": True}, "name"),
        ({"label": "{label}", "site": "home of {label}"}, {}, "name"),
        ({"label": "{label}", "group": lambda row: row["label"] < "c"}, {}, "name"),
        ({"label": "{label}", "sequence_number": lambda row: row["n"] % 2}, {}, "name"),
        ({"label": "{label}", "split": site_as_half}, {}, "site"),
        ({"label": "{label}", "split": site_as_half, "burst": "{burst}"}, {}, "site"),
        ({"label": "{label}", "split": random_half, "burst": "{burst}"}, {}, "burst"),
        ({"path": "{label}/{name}", "visit": "{site}"}, {}, "site"),
        ({"path": "{label}/{name}", "visit": "{site}"}, {"depth": 1}, "site"),
        ({"path": lambda row: f"{site_as_half(row)}/{row['label']}/{row['name']}"}, {}, "site"),
        ({"path": lambda row: f"{row['label']}/{site_as_half(row)}/{row['name']}"}, {}, "site"),
        ({"path": "{label}/{burst}/{name}"}, {"depth": 1}, "burst"),
        ({"path": "{label}/visit {burst}/{name}"}, {}, "burst"),
        ({"path": "{label}/2024-05-01 {site}/{name}"}, {}, "site"),
        ({"path": "{label}/{site}/{burst}/{name}"}, {"depth": 1}, "site"),
        ({"path": "{label}/{burst}/{name}", "label": "{label}"}, {"column": "label"}, "burst"),
        ({"path": "{site}/{label}/{name}"}, {"depth": -1}, "site"),
        ({"path": "{label}/images/{name}"}, {}, "name"),
        ({"path": "{site}/{name}", "label": "{label}"}, {"column": "label"}, "name"),
    ],
)
def test_the_groups_that_a_source_names(tmp_path, layout, options, key):
    assert read(lay_out(tmp_path, **layout), **options) == by(key)


def test_a_groups_name_may_be_spelled_in_several_ways(tmp_path):
    spellings = ["7", "7.0", "\N{FULLWIDTH DIGIT SEVEN}", "7", "North", "north", "NORTH", "north"]
    lay_out(tmp_path, label="{label}", site=lambda row: spellings[row["n"]])
    assert read(tmp_path) == by("site")


def test_classes_below_folders_of_days_are_still_offered(tmp_path):
    with pytest.raises(InputError, match=r"--depth (3|-1)"):
        read(lay_out(tmp_path, "{site}/day {n}/{label}/{name}"))


def test_the_bursts_of_a_camera_trap_in_coco(tmp_path):
    document = {
        "images": [{"id": r["name"], "file_name": r["name"], "seq_id": r["burst"]} for r in ROWS],
        "annotations": [{"image_id": r["name"], "category_id": r["label"]} for r in ROWS],
        "categories": [{"id": name, "name": name} for name in "abc"],
    }
    (lay_out(tmp_path) / "traps.json").write_text(json.dumps(document))
    assert read(tmp_path) == by("burst")


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"label": "{label}", "roll": "{burst}"}, ["--group-column", "rol"], "roll"),
        ({"label": "{label}"}, ["--group-column", "label", "--no-groups"], "Give one"),
        ({"sequence": "{burst}"}, [], "--label-column"),
    ],
)
def test_refusals(cli, tmp_path, columns, options, cause):
    done = cli("pack", lay_out(tmp_path / "in", **columns), tmp_path / "pack", *options)
    assert done.code == 2 and cause in done.err


def test_groups_change_neither_the_digest_nor_the_images(tmp_path):
    root = lay_out(tmp_path / "in", label="{label}")
    plain = make_pack(root, tmp_path / "pack").manifest
    assert plain.groups is None and plain.splits["val"].groups is None and not plain.knows_visits
    for key in ("site", "burst"):
        pack = make_pack(lay_out(root, label="{label}", visit=f"{{{key}}}"), tmp_path / "pack")
        assert stored(pack) == by(key) and pack.manifest.knows_visits
        assert pack.manifest.digest == plain.digest
        assert pack.manifest.splits["val"].shards == plain.splits["val"].shards
    renamed = lay_out(
        tmp_path / "x", lambda r: f"{9 - r['n']}{r['name']}", label="{label}", visit="v{burst}"
    )
    other = make_pack(renamed, tmp_path / "other").manifest
    assert [s.groups for s in other.splits.values()] == [
        s.groups for s in pack.manifest.splits.values()
    ]


def test_a_pack_finds_visits_in_exif_unless_told_not_to(tmp_path):
    root = lay_out(
        tmp_path / "in", "{label}/{name}", lambda r: f"2024:05:0{1 + r['n'] // 4} 10:0{r['n']}:00"
    )
    pack = make_pack(root, tmp_path / "pack")
    assert stored(pack) == by("site")
    assert (pack.manifest.group_sources, pack.manifest.knows_visits) == (["EXIF"], True)
    unsought = make_pack(root, tmp_path / "pack", labels=LabelOptions(no_groups=True))
    assert unsought.manifest.groups is None


def test_a_papers_layout_has_groups_only_from_a_named_column(tmp_path):
    root = tmp_path / "in"
    lay_out(root, "images/{label}/{burst}/{name}", lambda _: "2024:05:01 10:00:00", site="{site}")
    for name, form in (("images", "{label}/{burst}/{name}"), ("image_class_labels", "{label}")):
        lines = (f"{row['name']} {form.format(**row)}\n" for row in ROWS)
        (root / f"{name}.txt").write_text("".join(lines))
    (root / "classes.txt").write_text("a a\nb b\nc c\n")
    pack = make_pack(root, tmp_path / "pack")
    assert pack.manifest.layout == "CUB layout" and pack.manifest.groups is None
    assert read(root) == by("name") and read(root, group_column="site") == by("site")


def test_pack_says_what_it_found(cli, tmp_path):
    def said(root):
        arguments = ("pack", root, tmp_path / "pack", "--size", 32)
        return " ".join(cli(*arguments).out.split()), cli(*arguments, "--json").json()["groups"]

    text, groups = said(
        lay_out(tmp_path / "a", label="{label}", visit=lambda r: r["label"] == "b" or r["site"])
    )
    assert "Groups: 3, from the column 'visit'." in text and groups == 3
    assert "Classes with only one group (1): b." in text

    text, groups = said(root := lay_out(tmp_path / "b", "{label}/{name}"))
    assert "Groups: none" in text and "`visit` column" in text and groups is None

    scene(0).crop((9, 5, 92, 90)).save(root / "a" / "cut.jpg")
    text, groups = said(root)
    assert "Groups: 24, from near-copies. 23 of them are single images." in text
    assert "only for photographs like these" in text


@pytest.mark.parametrize("encoding", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_the_camera_and_time_are_read(encoding):
    scene(0).save(file := io.BytesIO(), encoding, exif=exif("1970:01:02 00:00:05"))
    assert read_origin(file.getvalue(), "x") == Origin("x", "Trail 2", 24 * HOUR + 5)


@pytest.mark.parametrize(
    "tags",
    [
        b"",
        b"Exif\0\0II*\0\xff\xff\xff\xff",
        exif("0000:00:00 00:00:00"),
        exif("    :  :     :  :  "),
        exif("2000:01:01 00:03:10"),  # a clock that was never set
        exif("2024:05:01 10:00:00", model=None, tag=306),  # when a program saved it
    ],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_odd_exif_gives_no_time(tags, tmp_path):
    scene(0).save(tmp_path / "a.jpg", exif=tags)
    assert read_origin(tmp_path / "a.jpg") == read_origin(tmp_path / "gone.jpg") == Origin()


def names_of(origins):
    return group_names(origins, [small(scene(seed)) for seed in range(len(origins))])


def test_a_visit_is_one_camera_without_a_long_pause():
    times = [("A", 0), ("A", 400), ("A", 800), ("B", 10), ("A", HOUR), ("A", HOUR + 1), ("B", HOUR)]
    first, second = "A, 1970-01-01, visit 1", "A, 1970-01-01, visit 2"
    names = names_of([Origin(None, *each) for each in times])
    assert names == [first, first, first, "", second, second, ""]


def test_a_time_lapse_is_not_one_visit_for_ever():
    assert len({*names_of([Origin(None, "A", t) for t in range(0, 30 * HOUR, 540)])}) == 3


def test_a_visit_joins_named_groups_but_leaves_halves():
    def across(one, other):
        return names_of([Origin(one), Origin(one, "A", 0), Origin(other, "A", 5), Origin(other)])

    assert across("burst 2", "burst 1") == ["burst 1"] * 4
    assert across("train", "test") == ["train", *["A, 1970-01-01, visit 1"] * 2, "test"]


def test_crops_and_frames_of_one_view_are_joined_in_any_order():
    one, other = scene(0, 200), scene(1, 200)
    crops = [one.crop((x, y, x + 165, y + 170)) for x in (0, 35) for y in (0, 30)]
    frames = [ImageEnhance.Brightness(other.rotate(n / 2)).enhance(1 - n / 30) for n in range(3)]
    pictures = [*map(small, [*crops, *frames, *map(scene, range(2, 12))])]
    names = group_names([Origin()] * 17, pictures)
    assert names == [names[0]] * 4 + [names[4]] * 3 + [""] * 10 and len({*names}) == 3
    assert group_names([Origin()] * 17, pictures[::-1]) == names[::-1]


def test_close_frames_do_not_crowd_out_further_ones():
    boxes = [(x + n, 0, x + n + 160, 200) for x in (0, 30) for n in range(4)]
    pictures = [np.asarray(scene(0, 200).crop(box)) for box in boxes]
    assert len({*group_names([Origin()] * 8, pictures)} - {""}) == 1


def test_blank_pictures_and_specimens_on_one_backdrop_stay_apart():
    pictures = [Image.new("RGB", (96, 96), "white")] * 2 + [scene(0) for _ in range(5)]
    for seed, picture in enumerate(pictures[2:], 1):
        picture.paste(scene(seed).crop((0, 0, 40, 40)), (28, 28))
    assert group_names([Origin()] * 7, [*map(small, pictures)]) == [""] * 7
