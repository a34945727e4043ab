"""Folders, label files and archives as people have them. Each gives a clean folder's pack."""

import io
import os
import random
import shutil
import tarfile
import unicodedata
import zipfile
from pathlib import Path

import pytest

from fewsweep.pipeline.data import archives
from helpers import noise_folders

NAMES = ["Tern, Arctic", "Mésange bleue", "スズメ", "007"]


@pytest.fixture
def clean():
    return noise_folders(Path("clean"), dict.fromkeys(NAMES, 3))


@pytest.fixture
def packed(cli):
    def run(source, *options):
        shutil.rmtree("pack", ignore_errors=True)
        result = cli("pack", source, "pack", "--size", 32, "--json", *options)
        assert result.code == 0, result.err
        return result.json()

    return run


@pytest.fixture
def refused(cli):
    def run(source, *options):
        result = cli("pack", source, "refused", "--size", 32, *options)
        assert (result.code, list(Path().glob("*refused*"))) == (2, [])
        return result.err

    return run


def test_an_untidy_folder(clean, packed):
    root = shutil.copytree(clean, Path("untidy", "data"))
    (root / NAMES[1]).rename(root / unicodedata.normalize("NFD", NAMES[1]))
    (root / NAMES[0] / "juvenile" / "2019").mkdir(parents=True)
    (root / NAMES[0] / "0.png").rename(root / NAMES[0] / "juvenile" / "2019" / "IMG 1.JPG")
    (root / NAMES[2]).rename("elsewhere")
    (root / NAMES[2]).symlink_to(Path("elsewhere").resolve())
    (root / NAMES[3] / "loop").symlink_to(root.resolve())
    (root / NAMES[3] / "1.png").rename(root / NAMES[3] / os.fsdecode(b"caf\xe9.png"))
    for folder in (root.parent, root, root / NAMES[0]):
        for name in (
            ".DS_Store",
            "._0.png",
            "Thumbs.db",
            "__MACOSX/a/0.png",
            ".ipynb_checkpoints/1.png",
        ):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(clean / NAMES[0] / "1.png", folder / name)
    expected = packed(clean)
    assert sorted(name for split in expected["splits"].values() for name in split) == sorted(NAMES)
    assert packed(root) == expected == packed(root.parent)


def test_the_digest_does_not_depend_on_the_order_on_disk(clean, packed):
    expected, chance = packed(clean)["digest"], random.Random(0)
    for _ in range(5):
        for file in list(clean.glob("*/*")):
            file.rename(file.with_name(f"{chance.random()}.png"))
        assert packed(clean)["digest"] == expected


def test_the_source_is_never_written_to(clean, packed):
    def stamps():
        return {path: path.stat().st_ctime_ns for path in (clean, *clean.rglob("*"))}

    for path in stamps():
        path.chmod(0o555)
    before = stamps()
    assert packed(clean)["images"] == 12
    assert stamps() == before  # which also holds for root, whom no permission stops


def test_a_root_that_is_empty_too_low_or_too_high(clean, refused):
    Path("empty").mkdir()
    assert "no class folders" in refused("empty")
    assert "a CSV of filename,label" in refused(clean / NAMES[0])
    noise_folders(Path("project"), {**{f"birds/{n}": 1 for n in range(5)}, "figures": 1})
    assert "depth 2: 5 classes" in refused("project")


def flat(clean, folder):
    """Its rows of file and label."""
    folder.mkdir(parents=True)
    files = sorted(clean.glob("*/*"))
    return [(shutil.copy(f, folder / f"n{n}.png").name, f.parent.name) for n, f in enumerate(files)]


@pytest.mark.parametrize(
    ("inside", "header", "row"),
    [
        ("", "filename,label\n", '{},"{}"\n'),
        ("images", "\ufeffFilename;Label\r\n", "{};{}\r\n;\r\n"),
        ("images", "My birds\n\n File Name \tnote\t CLASS\n", " images\\{} \tx\t {} \n\n"),
        ("", ",label,path,\r", '0,"{1}",C:\\Photos\\{0},\r'),
    ],
)
def test_a_flat_folder_with_labels(clean, packed, inside, header, row):
    rows = flat(clean, Path("top", "flat", inside))
    sheet = Path("top/flat/Labels.CSV")
    sheet.write_bytes((header + "".join(row.format(*cells) for cells in rows)).encode())
    assert {packed(given)["digest"] for given in ("top", "top/flat", sheet)} == {
        packed(clean)["digest"]
    }


def test_files_named_loosely_twice_or_not_at_all(clean, packed, refused):
    (one, two, three, *rest) = flat(clean, Path("flat"))
    rows = [(one[0].upper(), one[1]), (two[0][:-4], two[1]), ("lost.png", one[1]), *rest, rest[0]]
    Path("flat/l.csv").write_text("filename;label\n" + "\n".join(map(";".join, rows)))
    assert "lost.png (No such file" in refused("flat")
    printed = packed("flat", "--skip-bad")
    assert printed["left_out"] == {"lost.png": "unreadable", three[0]: "it has no class"}
    assert printed["images"] == 11


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"n0.png\nn1.png\n", "No column of flat/labels.csv"),
        (b"filename,label\n", "lists no images"),
        (b"filename,label\nn0.png,\n", "line 2 has no label"),
        (b"filename,label\nn0.png,Tern, Arctic\n", "line 2 has more cells"),
        (b'filename,label\nn0.png,"a\nn1.png,b\n', "line 2 has a quote"),
        (b"filename,label\nn0.png,Gull\n\nn1.png,gull\n", "line 4: the labels 'Gull' and 'gull'"),
        (b"filename,label,label\nn0.png,a,b\n", "two columns"),
        (b"filename,label\nn0.png,caf\xe9\n", "not UTF-8"),
        (b"filename,label\n../clean/007/0.png,a\n", "The first is '../clean/007/0.png'"),
    ],
)
def test_a_bad_label_file_is_named(clean, refused, text, cause):
    flat(clean, Path("flat"))
    Path("flat/labels.csv").write_bytes(text)
    assert cause in refused("flat")


def test_sheets_beside_class_folders(clean, packed, refused):
    expected = packed(clean)["digest"]
    (clean / "notes.csv").write_bytes(b"caf\xe9")
    (clean / "other.csv").write_text("image,label\nunknown.jpg,a")
    assert packed(clean)["digest"] == expected
    (clean / "labels.csv").write_text("filename,label\n0.png,a")
    assert "could be any of" in refused(clean)
    assert packed(clean, "--exclude", "labels.csv")["digest"] == expected
    (clean / "labels.csv").write_text("filename,label\n0.png,007\nスズメ/0.png,b")
    assert packed(clean)["digest"] == expected  # since the sheet leaves out most of the images
    assert packed(clean / "labels.csv")["images"] == 2


def test_the_three_files_of_dn4_and_libfewshot(clean, packed, refused):
    rows = flat(clean, Path("dn4/images"))
    splits = {"train": sorted(NAMES[:2]), "val": NAMES[2:3], "test": NAMES[3:]}
    for file, names in zip(
        ["train.csv", "Validation.csv", "test.csv"], splits.values(), strict=True
    ):
        lines = [f'{name},"{label}"' for name, label in rows if label in names]
        Path("dn4", file).write_text("\n".join(["filename,label", *lines]))
    printed = packed("dn4")
    assert (printed["splits"], printed["images"]) == (splits, 12)
    assert printed["split_origin"]["description"] == "the label files' own"

    where = {label: split for split, names in splits.items() for label in names}
    lines = [f"{name};{label};{where[label].upper()}" for name, label in rows]
    for heading in ("split", "Set"):
        Path("dn4/all.csv").write_text("\n".join([f"filename;label;{heading}", *lines]))
        assert packed("dn4/all.csv")["digest"] == printed["digest"]

    shutil.copytree("dn4/images", "other/images")
    Path("other/splits").mkdir()
    for file, name in (("train", "birds_train"), ("Validation", "dev"), ("test", "test-labels")):
        shutil.copy(f"dn4/{file}.csv", f"other/splits/{name}.csv")
    assert packed("other")["digest"] == printed["digest"]

    Path("dn4/all.csv").unlink()
    Path("dn4/test.csv").write_text(f'filename,label\nn0.png,007\nn1.png,"{NAMES[0]}"')
    assert f"more than one of train, val and test: {NAMES[0]}" in refused("dn4")
    Path("dn4/test.csv").write_bytes(b"n0.png,caf\xe9")
    assert "test.csv is not UTF-8" in refused("dn4")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_gives_its_folders_pack(clean, packed, refused, kind, monkeypatch, tmp_path):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    archive = Path(shutil.make_archive("birds", kind, ".", clean))
    assert packed(archive)["digest"] == packed(clean)["digest"]
    whole = archive.read_bytes()
    for length in (0, len(whole) // 2, len(whole) // 1024 * 512, len(whole) // 4):
        archive.write_bytes(whole[:length])
        assert "damaged or cut short" in refused(archive)
    assert not list((tmp_path / "scratch").iterdir())


def test_zips_from_windows_and_macos(clean, packed):
    with zipfile.ZipFile("birds.ZIP", "w") as archive:
        for file in clean.glob("*/*"):
            name = unicodedata.normalize("NFD", str(file)).replace("/", "\\")
            archive.writestr(name.replace("スズメ", "123456789"), file.read_bytes())
            archive.writestr(f"__MACOSX/{file}", "resource fork")
    # UTF-8 without the flag that says so, as macOS writes it.
    data = Path("birds.ZIP").read_bytes().replace(b"123456789", "スズメ".encode())
    Path("birds.ZIP").write_bytes(data)
    assert packed("birds.ZIP")["digest"] == packed(clean)["digest"]


def tar_of(*members):
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        for name, fields in members:
            member = tarfile.TarInfo(name).replace()
            for key, value in fields.items():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(bytes(member.size)))
    return "a.tar.gz"


def test_an_archives_paths_stay_inside(refused, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a\\..\\..\\escaped.png", "x")
    assert "leads outside" in refused("a.zip")
    assert "leads outside" in refused(tar_of(("../escaped.png", {})))
    for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
        link = ("out", {"type": kind, "linkname": str(tmp_path)})
        assert "leads outside" in refused(tar_of(link, ("out/escaped.png", {})))
    assert "a.tar.gz" in refused(tar_of((str(tmp_path / "escaped.png"), {})))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tar.gz", "a.zip"]


def test_an_archive_past_its_limits_is_refused(refused, monkeypatch):
    monkeypatch.setattr(archives, "ANY_EXPANSION_BYTES", 1000)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/0.png", bytes(10**6))
    for name in ("a.zip", tar_of(("a/0.png", {"size": 10**6}))):
        assert "over 100 times its size" in refused(name)
    monkeypatch.setattr(archives, "MAX_ENTRIES", 2)
    assert "over 2 entries" in refused(tar_of(*((f"{n}.png", {}) for n in range(3))))


def test_a_missing_file_takes_no_namesake_from_another_folder(refused):
    noise_folders(Path("top/images"), {"a": 2, "b": 1})
    Path("top/labels.csv").write_text("filename,label\na/0.png,a\nb/0.png,b\nb/1.png,b")
    assert "b/1.png (No such file" in refused("top")


def test_divided_classes_that_differ_only_in_case_are_refused(refused):
    noise_folders(Path("top"), {"train/gull": 1, "train/tern": 1, "test/Gull": 1})
    assert "differ only in case" in refused("top")


def test_a_changed_byte_in_a_compressed_tar_is_noticed(clean, refused):
    with tarfile.open("a.tgz", "w:gz", compresslevel=0) as archive:
        archive.add(clean)
    data = Path("a.tgz").read_bytes()
    Path("a.tgz").write_bytes(data.replace(b"IEND", b"IENd", 1))
    assert "damaged or cut short" in refused("a.tgz")
