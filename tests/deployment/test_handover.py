"""Loading and serving where neither fewsweep, Ray nor Optuna is installed."""

import base64
import json
import shutil
import sys
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from fewsweep.pipeline.deployment import export
from fewsweep.pipeline.tracking.promotion import promote
from fewsweep.pipeline.workspace import Workspace, sqlite_uri
from helpers import make_trainer
from processes import Program, answers, environment_without, free_port
from sweeps import scripted, sweep_here

pytestmark = pytest.mark.slow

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
    root = tmp_path_factory.mktemp("bare")
    environment_without(root, ["fewsweep", "ray", "optuna"])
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
    list(make_trainer(pack, tmp_path / "tuned", encoder="dino", tune_blocks=1).run())
    scripted(tmp_path, "pass")
    list(make_trainer(pack, tmp_path / "own", method="own.py").run())
    uris = ["models:/birds@champion", "frozen", "own", "tuned"]
    expected = [predicted(cli, given, uri) for uri in uris]

    for name in ("frozen", "tuned"):
        assert cli("export", name, f"{name} out").code == 0
    for part in ("models", "pipeline"):
        shutil.copytree(export._PACKAGE / part, tmp_path / "later" / part)
    (tmp_path / "later" / "models" / "__init__.py").write_text('VERSION = "later"')
    monkeypatch.setattr(export, "_PACKAGE", tmp_path / "later")
    assert cli("export", "own", "own out").code == 0
    shutil.rmtree("dino")
    shutil.rmtree("cache")
    Path("own.py").unlink()

    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "__init__.py").write_text("MINE = True")
    arguments = (given.support, given.queries, uris[0], "frozen out", "own out", "tuned out")
    program = Program(bare / "python", "-c", PROGRAM, *arguments, cwd=tmp_path, env=given.env)
    printed = json.loads(program.finish().out)
    for found, wanted in zip(printed["found"], expected, strict=True):
        assert_same_answers(found, wanted)
    assert printed["code"][1] == printed["code"][3] != printed["code"][2]
    assert_same_answers(predicted(cli, given, "frozen out"), expected[1])
    assert "transformers==" in Path("frozen out/requirements.txt").read_text()


def served(uri, given, bare):
    """A function that posts to MLflow's server, once that answers."""
    port, env = free_port(), given.env | {"PATH": f"{bare}:/usr/bin:/bin"}
    serve = ("models", "serve", "-m", uri, "--env-manager", "local", "--port", port)
    server = Program(bare / "mlflow", *serve, cwd=Path.cwd(), env=env)

    def post(rows, key="dataframe_records", **more):
        server.wait_until(lambda: answers(port))
        body, kind = json.dumps({key: rows} | more), "application/json"
        if key == "csv":
            body, kind = pd.DataFrame(rows).to_csv(index=False), "text/csv"
        url = f"http://127.0.0.1:{port}/invocations"
        request = urllib.request.Request(url, body.encode(), {"Content-Type": kind})
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)["predictions"]

    return post


def image(path):
    return {"image": base64.b64encode(path.read_bytes()).decode()}


def test_a_gallery_is_served_with_queries_alone(cli, given, bare):
    build = ("gallery", "build", "models:/birds@champion", given.support, "g", "--depth", 1)
    assert cli(*build, "--workspace", given.workspace).code == 0
    assert cli("export", "g", "out").code == cli("export", "g", "out").code == 0
    post = served("out", given, bare)
    expected = cli("predict", "g", given.queries, "--keep-known", 0.3, "--json").json()[
        "predictions"
    ]
    queries = [image(path) for path in sorted(given.queries.iterdir())]
    found = post(queries, params={"keep_known": 0.3})
    assert_same_answers(found, expected)
    assert [given.support / row["nearest"] for row in found] == [
        Path(row["nearest"]) for row in expected
    ]
    for key in ("known", "familiarity"):
        assert [row[key] for row in found] == pytest.approx(
            [row[key] for row in expected], abs=1e-4
        )
    assert [row["known"] for row in post(queries[:1])] == [expected[0]["familiarity"] >= 0.05]
    with pytest.raises(urllib.error.HTTPError, match="400"):
        post(queries, params={"keep_known": 95})
    assert "AUROC" in Path("out/README.md").read_text()
    cli("gallery", "remove", "g", LABELS[0])
    assert cli("export", "g", "out").code == 0
    url = {"image": f"data:image/jpeg;base64,{queries[0]['image']}"}
    broken, first, again = post([{"image": "AAAAA"}, queries[0], url])
    assert (broken["label"], broken["known"], first["error"]) == (None, False, None)
    assert "Cannot read query 1" in broken["error"]
    assert again["scores"] == pytest.approx(first["scores"], abs=1e-5)
    assert sorted(first["scores"]) == sorted(LABELS[1:])
    assert "is an export" in cli("gallery", "remove", "out", LABELS[0]).err


def test_the_champion_is_served(cli, given, bare):
    post = served("models:/birds@champion", given, bare)
    expected = predicted(cli, given, "models:/birds@champion")
    support = [image(p) | {"label": p.parent.name} for p in sorted(given.support.glob("*/*"))]
    queries = [image(path) for path in sorted(given.queries.iterdir())]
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
        ([*support, *queries, {"image": "AAAA", "label": "x"}], "dataframe_records", "of 'x'"),
    ]:
        with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
            post(rows, form)
        assert cause in refusal.value.read().decode()
    path, query = post([*plain, {"image": str(given.queries / "1.png")}, queries[0]], "csv")
    assert (path["label"], query["label"]) == (None, f"class {expected[0]['label']}")
    assert "Cannot read query 1" in path["error"]


def test_export_writes_the_registered_folder_and_overwrites_nothing(cli, given, tmp_path):
    def contents(folder):
        files = (p for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc")
        return {path.relative_to(folder): path.read_bytes() for path in files}

    command = ("export", "models:/birds@champion", "--workspace", given.workspace)
    assert cli(*command, "out").code == cli(*command, "out").code == 0
    (registered,) = given.workspace.glob("artifacts/**/models/birds-*")
    files = contents(tmp_path / "out")
    assert files == contents(registered)
    assert not [name for name, data in files.items() if bytes(tmp_path.parent) in data]

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes").write_text("mine")
    assert (cli(*command, "mine").code, contents(tmp_path / "mine")) == (
        2,
        {Path("notes"): b"mine"},
    )
