"""A gallery's export under MLflow, loaded once while its folder and its requests change."""

import base64
import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest

from fewsweep.pipeline.deployment import export
from helpers import contents


def classes(served, file):
    return sorted(served.predict(pd.DataFrame({"image": [file.read_bytes()]}))["scores"][0])


def test_a_new_export_is_served_without_a_restart(cli, gallery, species, lay_out, model):
    assert cli("export", gallery, "out").code == 0
    served, query = mlflow.pyfunc.load_model("out"), species[3][0]
    assert classes(served, query) == ["a", "b", "c"]
    Path("out/notes").write_text("mine")
    assert cli("gallery", "add", gallery, lay_out("more", {"d": species[3][:2]})).code == 0
    assert cli("gallery", "remove", gallery, "a").code == cli("export", gallery, "out").code == 0
    assert classes(served, query) == ["b", "c", "d"]
    assert len([*Path("out/classes").iterdir()]) == 3
    assert "`d`" in Path("out/README.md").read_text()

    Path("out/README.md").write_text("mine")
    assert cli("gallery", "remove", gallery, "b").code == cli("export", gallery, "out").code == 0
    assert classes(served, query) == ["c", "d"]
    assert Path("out/README.md").read_text() == Path("out/notes").read_text() == "mine"

    # Neither another gallery nor one whose model needs other code may take its place.
    before = contents(Path("out"))
    shutil.copytree(gallery, "other")
    assert cli("gallery", "add", "other", "examples").code == 0
    assert cli("gallery", "build", model, "examples", gallery).code == 0
    assert cli("export", "other", "out").code == cli("export", gallery, "out").code == 2
    assert contents(Path("out")) == before


def test_a_server_follows_a_link_and_outlasts_a_half_copied_export(cli, gallery, species):
    cli("export", gallery, "first")
    cli("gallery", "add", gallery, "examples")
    cli("gallery", "remove", gallery, "a")
    cli("export", gallery, "second")
    (link := Path("current")).symlink_to("first")
    served, query = mlflow.pyfunc.load_model("current"), species[3][0]
    Path("first/gallery.json").write_text("{")
    assert classes(served, query) == ["a", "b", "c"]
    link.unlink()
    link.symlink_to("second")
    assert classes(served, query) == ["b", "c"]


def test_an_update_that_is_cut_off_leaves_the_old_export(cli, gallery, species, monkeypatch):
    cli("export", gallery, "out")
    cli("gallery", "remove", gallery, "a")
    write = export.write_whole

    def until_the_manifest(files):
        if Path("out/gallery.json").resolve() in files:
            raise KeyboardInterrupt
        write(files)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(export, "write_whole", until_the_manifest)
        export.export_gallery(gallery, Path("out").resolve(), False)
    served = mlflow.pyfunc.load_model("out")
    assert classes(served, species[3][0]) == ["a", "b", "c"]
    assert cli("export", gallery, "out").code == 0
    assert classes(served, species[3][0]) == ["b", "c"]


def test_each_row_is_read_on_its_own(cli, gallery, species):
    cli("export", gallery, "out")
    data = species[7][5].read_bytes()
    text = base64.b64encode(data).decode()
    good = [data, text, base64.encodebytes(data).decode(), f"data:image/png;base64,{text}"]
    bad = [b"", data[:100], text[:-5], str(species[7][5]), None]
    table = pd.DataFrame({"image": [bad[0], *good, *bad[1:]]})
    rows = mlflow.pyfunc.load_model("out").predict(table).to_dict("records")
    json.dumps(rows, allow_nan=False)
    assert [row["label"] for row in rows] == [None, *"bbbb", *[None] * 4]
    for number, row in enumerate(rows, 1):
        if row["label"]:
            assert row["error"] is None
        else:
            assert row["error"].startswith(f"Cannot read query {number} (") and not row["known"]
