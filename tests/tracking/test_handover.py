"""Loading and serving where neither fewsweep, Ray nor Optuna is installed."""

import base64
import json
import shutil
import site
import sys
import urllib.error
import urllib.request
import venv
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from fewsweep.pipeline.tracking import bundle
from fewsweep.pipeline.tracking.promotion import promote
from fewsweep.pipeline.workspace import Workspace, sqlite_uri
from helpers import make_trainer
from processes import Program, answers, free_port
from sweeps import scripted, sweep_here

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
LABELS = ["007", "None", "<b>&_%$=1+1 é"]

PROGRAM = """
import importlib.util, json, pathlib, sys
import mlflow, models, pandas

assert not any(map(importlib.util.find_spec, ("fewsweep", "ray", "optuna")))
support, queries, *uris = sys.argv[1:]
rows = [(p.read_bytes(), p.parent.name) for p in sorted(pathlib.Path(support).glob("*/*"))]
rows += [(p.read_bytes(), None) for p in sorted(pathlib.Path(queries).iterdir())]
table = pandas.DataFrame(rows, columns=["image", "label"])
loaded = [mlflow.pyfunc.load_model(uri) for uri in uris]
found = [model.predict(table).to_dict("records") for model in loaded]
assert importlib.import_module("models").MINE
print(json.dumps({"found": found, "code": [model.loader_module for model in loaded]}))
"""


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """The `bin` of an environment with links to every installed package but those three."""
    root = tmp_path_factory.mktemp("bare")
    venv.create(root, symlinks=True)
    (packages,) = root.glob("lib/python*/site-packages")
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if "fewsweep" not in entry.name and entry.name.split("-")[0] not in ("ray", "optuna"):
            (packages / entry.name).symlink_to(entry)
    for name in ("mlflow", "uvicorn"):
        script = Path(sys.executable).with_name(name).read_text().partition("\n")[2]
        (root / "bin" / name).write_text(f"#!{root}/bin/python\n{script}")
        (root / "bin" / name).chmod(0o755)
    return root / "bin"


@pytest.fixture(scope="module")
def given(pack, images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    workspace = folder / "my work"
    sweep_here(workspace, "birds", pack, eval_every=8)
    promote(Workspace(workspace), "birds")
    (folder / "queries").mkdir()
    for count, (label, source) in enumerate(zip(LABELS, sorted(images.iterdir()), strict=False), 1):
        (folder / "support" / label).mkdir(parents=True)
        for file in sorted(source.iterdir())[:count]:
            shutil.copy(file, folder / "support" / label)
        shutil.copy(source / "07.png", folder / "queries" / f"{count}.png")
    env = QUIET | {"MLFLOW_TRACKING_URI": sqlite_uri(workspace / "mlflow.db")}
    return SimpleNamespace(
        workspace=workspace, env=env, support=folder / "support", queries=folder / "queries"
    )


def predicted(cli, given, model):
    places = ("--support", given.support, given.queries, "--workspace", given.workspace)
    return cli("predict", model, *places, "--json").json()["predictions"]


def assert_same_answers(found, expected):
    assert [row["label"] for row in found] == [row["label"] for row in expected]
    for ours, theirs in zip(found, expected, strict=True):
        assert ours["scores"] == pytest.approx(theirs["scores"], abs=1e-5)
    assert len({round(p, 4) for row in found for p in row["scores"].values()}) > 3


def test_several_models_load_in_a_program_with_its_own_models(
    cli, given, bare, pack, encoders, tmp_path, monkeypatch
):
    shutil.copytree(encoders / "dino", "dino")
    list(make_trainer(pack, tmp_path / "frozen", encoder="dino", whitening=0.3).run())
    scripted(tmp_path, "pass")
    code = Path("own.py").read_text().replace("from fewsweep.pipeline.training import trainer", "")
    Path("own.py").write_text(code)
    list(make_trainer(pack, tmp_path / "own", method="own.py").run())
    uris = ["models:/birds@champion", "frozen", "own"]
    expected = [predicted(cli, given, uri) for uri in uris]

    assert cli("export", "frozen", "frozen out").code == 0
    for part in ("models", "pipeline"):
        shutil.copytree(bundle._PACKAGE / part, tmp_path / "later" / part)
    (tmp_path / "later" / "models" / "__init__.py").write_text("# a later version")
    monkeypatch.setattr(bundle, "_PACKAGE", tmp_path / "later")
    assert cli("export", "own", "own out").code == 0
    shutil.rmtree("dino")
    Path("own.py").unlink()

    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "__init__.py").write_text("MINE = True")
    arguments = (given.support, given.queries, uris[0], "frozen out", "own out")
    program = Program(bare / "python", "-c", PROGRAM, *arguments, cwd=tmp_path, env=given.env)
    printed = json.loads(program.finish().out)
    for found, wanted in zip(printed["found"], expected, strict=True):
        assert_same_answers(found, wanted)
    assert printed["code"][0] == printed["code"][1] != printed["code"][2]
    assert_same_answers(predicted(cli, given, "frozen out"), expected[1])
    assert "transformers==" in Path("frozen out/requirements.txt").read_text()


def test_the_champion_is_served(cli, given, bare, tmp_path):
    def post(rows, key="dataframe_records"):
        body, kind = json.dumps({key: rows}), "application/json"
        if key == "csv":
            body, kind = pd.DataFrame(rows).to_csv(index=False), "text/csv"
        url = f"http://127.0.0.1:{port}/invocations"
        request = urllib.request.Request(url, body.encode(), {"Content-Type": kind})
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)["predictions"]

    def image(path):
        return {"image": base64.b64encode(path.read_bytes()).decode()}

    port, env = free_port(), given.env | {"PATH": f"{bare}:/usr/bin:/bin"}
    serve = ("models", "serve", "-m", "models:/birds@champion", "--env-manager", "local")
    server = Program(bare / "mlflow", *serve, "--port", port, cwd=tmp_path, env=env)
    expected = predicted(cli, given, "models:/birds@champion")
    support = [image(p) | {"label": p.parent.name} for p in sorted(given.support.glob("*/*"))]
    queries = [image(path) for path in sorted(given.queries.iterdir())]
    server.wait_until(lambda: answers(port))
    assert_same_answers(post(support + queries), expected)
    assert_same_answers(post([q | {"label": ""} for q in queries] + support), expected)
    assert_same_answers(post(support + [q | {"label": None} for q in queries]), expected)
    assert_same_answers(post(support + [q | {"label": ""} for q in queries], "inputs"), expected)
    plain = [row | {"label": f"class {row['label']}"} for row in support]
    assert [row["label"] for row in post(plain + queries, "csv")] == [
        f"class {row['label']}" for row in expected
    ]
    numbered = [row | {"label": LABELS.index(row["label"])} for row in support]
    for rows, form, cause in [
        (queries, "dataframe_records", "two classes or more"),
        (support, "dataframe_records", "There is no query"),
        (numbered + queries, "dataframe_records", "string"),
        ([*support, {"image": "AAAA"}], "dataframe_records", "Cannot read query 1"),
        ([*plain, {"image": str(given.queries / "1.png")}], "csv", "a file's bytes"),
    ]:
        with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
            post(rows, form)
        assert cause in refusal.value.read().decode()


def test_export_writes_the_registered_folder_and_overwrites_nothing(cli, given, tmp_path):
    def contents(folder):
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    export = ("export", "models:/birds@champion", "--workspace", given.workspace)
    assert cli(*export, "out").code == cli(*export, "out").code == 0
    (registered,) = given.workspace.glob("artifacts/**/models/birds-*")
    files = contents(tmp_path / "out")
    assert files == contents(registered)
    assert not [name for name, data in files.items() if bytes(tmp_path.parent) in data]

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes").write_text("mine")
    assert (cli(*export, "mine").code, contents(tmp_path / "mine")) == (2, {Path("notes"): b"mine"})
