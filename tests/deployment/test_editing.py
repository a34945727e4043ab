"""Building a gallery and changing it, beside readers, other writers and kills."""

import json
import shutil
import sys
import threading
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fewsweep
from fewsweep import Gallery, InputError
from fewsweep.pipeline.deployment import gallery as stored
from processes import Program


def scores(gallery, files):
    gallery = gallery if isinstance(gallery, Gallery) else Gallery.open(gallery)
    return np.array([[*p.scores.values(), p.familiarity] for p in gallery.predict_many(files)])


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_changes_encode_only_what_is_new_and_end_as_one_build_would(
    cli, gallery, calibrated_model, species, lay_out
):
    lay_out("more", {"B ": species[7][:5], "d": species[3][:3]})
    added = cli("gallery", "add", "g", "more", "--json")
    counts = {"a": 1, "b": 5, "c": 4, "d": 3}
    assert added.json() == {"gallery": str(gallery.resolve()), "counts": counts, "encoded": 6}
    assert "'B' as 'b'" in added.err
    before = contents("g")
    assert cli("gallery", "add", "g", "more", "--json").json()["encoded"] == 0
    assert contents("g") == before
    removed = cli("gallery", "remove", "g", "A", "--json").json()
    assert (list(removed["counts"]), removed["encoded"]) == (["b", "c", "d"], 0)
    assert (len(list(gallery.glob("classes/*"))), len(list(gallery.glob("pictures/*")))) == (3, 12)

    same = {"b": species[7][4::-1], "c": species[14][:4], "d": species[3][:3]}
    whole = Gallery.build(calibrated_model, same, "whole")
    expected = fewsweep.load_model(calibrated_model).with_support(same).predict_many(species[5])
    np.testing.assert_allclose(scores("g", species[5]), scores(whole, species[5]), atol=1e-4)
    probabilities = [list(each.scores.values()) for each in expected]
    np.testing.assert_allclose(scores(whole, species[5])[:, :-1], probabilities, atol=1e-4)


def test_a_copy_takes_a_newer_model_without_the_files_or_the_old_model(
    cli, gallery, model, pack, species, lay_out
):
    pixels = np.random.default_rng(0).integers(0, 256, (900, 1200, 3), np.uint8)
    Image.fromarray(pixels).save("large.png")
    Gallery.open("g").add({"d": [species[3][0], pixels[:50, :70]], "e": "large.png"})
    assert max(file.stat().st_size for file in gallery.glob("pictures/*")) < 600_000
    shutil.move("g", "elsewhere")
    shutil.rmtree("examples")
    Path("large.png").unlink()
    lay_out("again", {"a": species[0][:2]})
    build = ("gallery", "build", model, "again", "elsewhere", "--pack", pack.folder, "--json")
    built = cli(*build).json()
    assert (built["counts"], built["encoded"]) == ({"a": 2, "b": 2, "c": 4, "d": 2, "e": 1}, 11)
    assert cli(*build).json()["encoded"] == 0
    assert len(list(Path("elsewhere/model").iterdir())) == 1

    Gallery.open("elsewhere").remove("e")
    given = {"a": species[0][:2], "b": species[7][:2], "c": species[14][:4]}
    fresh = Gallery.build(
        model, given | {"d": [species[3][0], pixels[:50, :70]]}, "f", pack=pack.folder
    )
    np.testing.assert_allclose(
        scores("elsewhere", species[5]), scores(fresh, species[5]), atol=1e-4
    )
    assert Gallery.build(model, "elsewhere", "third").counts == fresh.counts


def test_it_reads_the_layouts_that_pack_does(cli, calibrated_model, species, lay_out):
    accented = unicodedata.normalize("NFD", "Guêpier")
    lay_out("folders", {accented: species[0][:2], "b": species[7][:3]})
    shutil.make_archive("zipped", "zip", ".", "folders")
    flat = lay_out("flat", {"": species[0][:4]}).resolve()
    (flat / "labels.csv").write_text("File;Class\n\n00.png;Guêpier\n01.png;Guêpier\n02.png;b\n")
    for name, count in (("folders", 3), ("zipped.zip", 3), ("flat", 1)):
        built = cli("gallery", "build", calibrated_model, name, f"{name}.gallery", "--json")
        assert built.json()["counts"] == {"Guêpier": 2, "b": count}
    assert "flat/03.png (it has no class)" in built.err
    nearest = Gallery.open("zipped.zip.gallery").predict(species[7][1]).nearest
    assert nearest == "zipped.zip/folders/b/01.png"
    assert cli("gallery", "add", "flat.gallery", "folders").code == 0
    Gallery.open("flat.gallery").add({"c": species[9][0]})
    assert Gallery.open("flat.gallery").remove(accented).counts == {"b": 4, "c": 1}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("gallery add g bad", "bad/d/1.jpg (not in a format that can be read), bad/e/2.jpg"),
        ("gallery add g missing", "does not exist"),
        ("gallery sync g bad --force", "bad/d/1.jpg"),
        ("gallery sync g missing", "does not exist"),
        ("gallery sync g examples/c", "no class folders"),
        ("gallery calibrate g examples", "at least 10 photographs"),
        ("gallery remove g 00.png", "Give the whole path"),
        ("gallery build MODEL examples new --size 64", "a size of its own"),
        ("gallery build hf:any/name examples new --pack p", "Leave --pack out"),
        ("gallery add examples examples", "is not a gallery"),
        ("gallery remove g a cc", "none is removed. Did you mean 'c'?"),
        ("gallery remove g a b", "two classes or more"),
        ("gallery build MODEL bad g", "bad/d/1.jpg"),
        ("gallery build MODEL bad new", "bad/d/1.jpg"),
        ("gallery build MODEL examples bad", "exists, and is not a gallery"),
        ("gallery build g examples new", "is a gallery, and this needs a model"),
        ("predict g bad/d/00.png --support examples", "has its own examples"),
        ("predict MODEL bad/d/00.png", "--support"),
        ("predict g bad/d/00.png --keep-known 95", "--keep-known"),
        ("predict g bad/d/00.png --html bad/d/1.jpg", "would be lost"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(
    cli, gallery, calibrated_model, species, lay_out, command, cause
):
    lay_out("bad", {"d": species[3][:1], "e": []})
    Path("bad/d/1.jpg").write_text("no picture")
    Path("bad/e/2.jpg").touch()
    before = contents(".")
    refused = cli(*(calibrated_model if word == "MODEL" else word for word in command.split()))
    assert (refused.code, cause in refused.err) == (2, True), refused.err
    assert contents(".") == before


def test_one_folder_of_folders_is_not_taken_for_new_classes(cli, gallery, species, lay_out):
    lay_out("new/Tern", {"adult": species[3][:1], "juvenile": species[3][1:2]})
    refused = cli("gallery", "add", "g", "new")
    assert refused.code == 2 and "(Tern)" in refused.err and "(adult, juvenile)" in refused.err
    assert "New: Tern." in cli("gallery", "add", "g", "new", "--depth", 1).out


def test_files_that_are_given_again_restore_their_lost_copies(cli, gallery):
    before = contents("g/pictures"), contents("g/classes")
    shutil.rmtree("g/pictures")
    added = cli("gallery", "add", "g", "examples")
    assert (contents("g/pictures"), contents("g/classes")) == before and "Note" not in added.err


def test_a_file_under_two_classes_is_noted(cli, gallery, species, lay_out):
    added = cli("gallery", "add", "g", lay_out("more", {"d": species[7][:1]}))
    assert added.code == 0 and "more/d/00.png ('b', 'd')" in added.err


def test_damage_is_named_and_can_be_mended(cli, gallery, calibrated_model, species):
    before, manifest = scores("g", species[5]), json.loads((gallery / "gallery.json").read_text())
    file = gallery / f"classes/{manifest['classes']['c']['sha256']}.arrow"
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    with pytest.raises(InputError, match="remove the class 'c' and add it again"):
        Gallery.open("g")
    assert (
        cli("gallery", "remove", "g", "c").code == cli("gallery", "add", "g", "examples").code == 0
    )
    next(gallery.glob("model/*/model.safetensors")).write_bytes(b"")
    assert "damaged" in cli("predict", "g", species[5][0]).err
    assert cli("gallery", "build", calibrated_model, "examples", "g").code == 0
    np.testing.assert_allclose(scores("g", species[5]), before)
    (gallery / "gallery.json").write_text(json.dumps(manifest | {"version": 3}))
    assert "Upgrade fewsweep" in cli("predict", "g", species[5][0]).err


def test_a_reader_follows_a_writer_that_deletes_its_files(gallery, species, monkeypatch):
    writer, read_class = Gallery.open("g"), stored.read_class

    def after_a_change(*given):
        monkeypatch.setattr(stored, "read_class", read_class)
        writer.add({"a": species[0][1], "d": species[3][0]})
        writer.remove("c")
        return read_class(*given)

    earlier = Gallery.open("g")
    monkeypatch.setattr(stored, "read_class", after_a_change)
    assert Gallery.open("g").counts == {"a": 2, "b": 2, "d": 1}
    assert list(earlier.predict(species[5][0]).scores) == ["a", "b", "c"]


def test_writers_lose_nothing_of_each_others(gallery, species):
    writers = [Gallery.open("g") for _ in range(4)]
    threads = [
        threading.Thread(
            target=each.add, args=[{f"new {n}": species[n + 1], "c": species[14][4 + n]}]
        )
        for n, each in enumerate(writers)
    ]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert Gallery.open("g").counts == {"a": 1, "b": 2, "c": 8} | {f"new {n}": 8 for n in range(4)}


# For each step that changes the disk, a child changes a copy and is killed just before that step.
KILLING = """
import itertools, os, shutil, signal, sys, torch
import fewsweep

torch.set_num_threads(1)
fewsweep.Gallery.open("g")
for step in itertools.count():
    shutil.copytree("g", f"killed/{step}")
    if not os.fork():
        gallery, steps = fewsweep.Gallery.open(f"killed/{step}"), itertools.count()
        def watch(event, arguments):
            if event in ("os.rename", "os.remove") and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(watch)
        getattr(gallery, sys.argv[1])("more")
        os._exit(0)
    if not os.wait()[1]:
        break
"""


@pytest.mark.slow
@pytest.mark.parametrize("change", ["add", "sync"])
def test_a_kill_at_any_step_leaves_the_old_gallery_or_the_new(
    gallery, species, lay_out, tmp_path, change
):
    lay_out("more", {"a": species[0][:2], "c": species[14][:4], "d": species[3][:1]})
    Program(sys.executable, "-c", KILLING, change, cwd=tmp_path).finish()
    old, new = {"a": 1, "b": 2, "c": 4}, {"a": 2, "b": 2, "c": 4, "d": 1}
    if change == "sync":
        del new["b"]
    killed = sorted(Path("killed").iterdir(), key=lambda folder: int(folder.name))
    found = [Gallery.open(folder).counts for folder in killed]
    assert found == [old] * found.count(old) + [new] * found.count(new)
    assert found.count(old) >= 5 and found.count(new) >= 2
    for folder in killed:
        again = Gallery.open(folder)
        assert getattr(again, change)("more").counts == new
        again.remove("d")
        files = [len(list(folder.glob(f"{part}/*"))) for part in ("classes", "pictures")]
        assert files == [len(new) - 1, sum(new.values()) - 1]
        assert not list(folder.rglob("*.partial"))


def test_building_again_moves_relabelled_files_and_says_what_it_keeps(
    cli, gallery, calibrated_model, species, lay_out
):
    lay_out("corrected", {"a": species[7][1:2], "renamed": species[14][:4]})
    built = cli("gallery", "build", calibrated_model, "corrected", "g", "--json")
    assert (built.json()["counts"], built.json()["encoded"]) == ({"a": 2, "b": 1, "renamed": 4}, 5)
    assert "from 'b' to 'a'" in built.err and "more than one class" not in built.err
    assert "keeps 2 of its examples that were not given, in 'a', 'b'" in built.err
    same = {"a": [species[0][0], species[7][1]], "b": species[7][:1], "renamed": species[14][:4]}
    whole = Gallery.build(calibrated_model, same, "whole")
    np.testing.assert_allclose(scores("g", species[5]), scores(whole, species[5]), atol=1e-4)
    assert len(list(gallery.glob("classes/*"))) == 3


def test_changes_delete_and_replace_no_file_of_the_users(cli, gallery, calibrated_model, model):
    for name, source in (("first", calibrated_model), ("second", model)):
        fewsweep.export(source, name)
    cli("gallery", "build", "first", "examples", "g")
    (stored,) = gallery.glob("model/*")
    named = "0" * 64
    own = ["notes.txt", ".gallery.json.mine.partial", f"pictures/{named}", f"classes/{named}.arrow"]
    own += [f"model/{named}/notes.txt", f"pictures/{'1' * 64}/a.jpg"]
    edited = [stored / "README.md", *gallery.glob("pictures/*")]
    mine = [*(gallery / name for name in own), stored / "notes.txt", *edited]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    for change in [("remove", "g", "a"), ("build", "first", "g", "g")]:
        assert cli("gallery", *change).code == 0
        assert [path.read_text() for path in mine] == ["mine"] * len(mine)
    assert cli("gallery", "build", "second", "examples", "g").code == 0
    assert {path.name for path in stored.iterdir()} == {"README.md", "notes.txt"}
    assert cli("gallery", "build", calibrated_model, "examples", "g").code == 0
    assert {path.name for path in gallery.glob("model/*")} == {named, stored.name}
    assert [path.read_text() for path in mine[: len(own) + 2]] == ["mine"] * (len(own) + 2)
