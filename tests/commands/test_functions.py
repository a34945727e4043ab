"""Each command is a function, whose result has the fields of `--json`."""

import inspect
import json
import logging
import os
import pickle
import shutil
import subprocess
import sys
import urllib.request
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from PIL import Image

import fewsweep
from fewsweep.pipeline.cli.app import app
from fewsweep.pipeline.commands.arguments import read_settings
from fewsweep.search_spaces.reader import read_space
from fewsweep.search_spaces.space import Range
from helpers import TINY, noise_folders, sets
from processes import answers, free_port, until
from sweeps import HERE, sweep_here

COMMANDS = dict(typer.main.get_command(app).commands)
OF_GALLERIES = COMMANDS.pop("gallery").commands
ODD_NAME = "<b>&_%$=1+1 [red]"


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


def assert_is_the_commands(result, printed):
    assert result.to_dict() == printed.json()
    assert all(hasattr(result, field) for field in printed.json())
    assert "table" in Page(result).tags
    assert pickle.loads(pickle.dumps(result)) == result


@pytest.mark.parametrize("name", COMMANDS)
def test_a_function_has_its_commands_arguments_and_options(name):
    function, given = getattr(fewsweep, name), COMMANDS[name].params
    parameters = inspect.signature(function).parameters
    options = {each.name for each in given} - {"as_json", "as_csv"}
    assert parameters.keys() - {"stream"} == options
    assert all(f"    {each}: " in function.__doc__ for each in parameters)


@pytest.mark.parametrize("name", OF_GALLERIES)
def test_a_gallerys_command_is_its_method(name):
    """All but `build` act on a gallery that is open already."""
    given = {each.name for each in OF_GALLERIES[name].params} - {"as_json"}
    expected = given if name == "build" else given - {"gallery", "device", "workspace"} | {"self"}
    assert inspect.signature(getattr(fewsweep.Gallery, name)).parameters.keys() == expected


def test_importing_fewsweep_loads_nothing_else():
    code = "import sys; was = {*sys.modules}; import fewsweep; print(*{*sys.modules} - was)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in loaded if name.split(".")[0] not in sys.stdlib_module_names} == {
        "fewsweep"
    }
    assert all(getattr(fewsweep, name).__name__ == name for name in dir(fewsweep))
    assert {*COMMANDS, "load_model", "InputError"} <= {*dir(fewsweep)}


def test_pack_train_evaluate_and_export(cli, images):
    packed = fewsweep.pack(images, Path("p"), size=np.int64(32), splits="10/5/5")
    assert_is_the_commands(
        packed, cli("pack", images, "p", "--size", 32, "--splits", "10/5/5", "--json")
    )
    assert packed.to_pandas()["images"].sum() == packed.images == 160

    settings = TINY | {"Method": "LRPABN", "alignment-loss": None, "lr": np.float64(0.002)}
    state = torch.get_rng_state()
    trained = fewsweep.train(pack=packed, out="m", settings=settings)
    assert torch.equal(torch.get_rng_state(), state)
    assert_is_the_commands(
        trained, cli("train", "--pack", "p", "--out", "m", *sets(**settings), "--json")
    )

    scored = fewsweep.evaluate(trained, pack="p", shot=2, episodes=5)
    command = ("evaluate", "m", "--pack", "p", "--shot", 2, "--episodes", 5)
    assert_is_the_commands(scored, cli(*command, "--json"))
    assert f"{scored}\n" == cli(*command).out
    assert scored.to_pandas()["accuracy"].tolist() == [scored.accuracy]
    assert_is_the_commands(fewsweep.export("m", "out"), cli("export", "m", "out", "--json"))
    assert_is_the_commands(fewsweep.methods(["dn4", "frn"]), cli("methods", "dn4", "frn", "--json"))


@pytest.mark.slow
def test_status_promote_rollback_and_report(cli, pack, caplog):
    sweep_here(HERE, "a", pack, 2, "joint", episodes=2)
    sweep_here(HERE, "b", pack, method="protonet", episodes=1)
    assert_is_the_commands(fewsweep.status(), cli("status", "--json"))
    assert_is_the_commands(swept := fewsweep.status("a"), cli("status", "a", "--json"))
    frame = swept.to_pandas()
    assert frame["val_accuracy"].tolist() == [trial.val_accuracy for trial in swept.trials]
    assert frame["method"].tolist() == ["lrpabn", "ndpnet"]
    assert frame["k"].isna().tolist() == [True, False]
    assert f"{fewsweep.status('a', trial=1)}\n" == cli("status", "a", "--trial", 1).out

    for library in ("mlflow", "optuna"):
        caplog.set_level("DEBUG", library)
    assert fewsweep.promote("b", model="m").promoted
    assert_is_the_commands(
        fewsweep.promote("b", model="m"), cli("promote", "b", "--model", "m", "--json")
    )
    assert fewsweep.promote("a", model="m", force=True).comparison.classes == 5
    back = fewsweep.rollback("m")
    assert (back.replaced, back.version, back.sweep) == (2, 1, "b")
    written = fewsweep.report(["b"], out="r", test=True)
    assert [score.accuracy for score in written.test] == [back.test_accuracy]
    assert Path(written.report).is_file()
    assert {logging.getLogger(library).level for library in ("mlflow", "optuna")} == {logging.DEBUG}


def test_the_settings_for_libraries_last_only_for_a_call(model, pack, monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "7")
    names, seen = ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_HTTP_REQUEST_TIMEOUT"), set()

    class Watching:
        def __fspath__(self):
            seen.add(tuple(map(os.getenv, names)))
            return "nowhere"

    with pytest.raises(fewsweep.InputError):
        fewsweep.evaluate(Watching(), pack=pack.folder)
    assert (seen, tuple(map(os.getenv, names))) == ({("true", "7")}, (None, "7"))


@pytest.fixture
def support(images):
    for name, folder in zip((ODD_NAME, "other"), sorted(images.iterdir()), strict=False):
        shutil.copytree(folder, Path("support", name))
    return sorted(Path("support/other").iterdir())


def test_predict_takes_files_folders_and_arrays_alike(cli, model, support):
    found = fewsweep.predict(model, "support/other", support="support")
    assert_is_the_commands(
        found, cli("predict", model, "--support", "support", "support/other", "--json")
    )
    expected = [pytest.approx(each.scores, abs=1e-6) for each in found.predictions]
    arrays = np.stack([np.asarray(Image.open(path)) for path in support])
    examples = {ODD_NAME: Path("support", ODD_NAME), "other": arrays}
    opaque = np.concatenate([arrays, np.full_like(arrays[..., :1], 255)], 3)
    for queries in (
        [support],
        [arrays],
        arrays,
        [arrays / 255],
        [arrays * np.uint16(257)],
        [opaque],
    ):
        again = fewsweep.predict(model, *queries, support=examples)
        assert [each.scores for each in again.predictions] == expected
    grey = Image.open(support[0]).convert("L")
    forms = [grey, np.asarray(grey), np.asarray(grey)[..., None]]
    first, *others = fewsweep.predict(model, forms, support=examples).predictions
    assert [each.scores for each in others] == [pytest.approx(first.scores, abs=1e-6)] * 2
    assert found.to_pandas()["label"].tolist() == [each.label for each in found.predictions]


def test_names_stay_text_in_a_notebook(model, support, tmp_path):
    labelled = fewsweep.predict(model, "support", support="support")
    noise_folders(tmp_path / "odd", {f"{ODD_NAME}{n}": 2 for n in range(6)})
    for result in (labelled, fewsweep.pack("odd", "p", size=32)):
        page = Page(result)
        assert "b" not in page.tags and ODD_NAME in "".join(page.texts) and ODD_NAME in str(result)


def test_an_unreadable_query_raises_with_the_other_labels(model, support):
    with pytest.raises(fewsweep.InputError, match="1 of the 9") as raised:
        fewsweep.predict(
            model,
            support[0].read_bytes(),
            b"no picture",
            map(Path.read_bytes, support[1:]),
            support="support",
        )
    result = raised.value.result
    assert (len(result.predictions), len(result.unreadable)) == (8, 1)
    assert result.unreadable[0].startswith("query 2 ") and "query 2" not in str(result)
    assert result.to_pandas().index.tolist() == [0, *range(2, 9)] and "query 9" in str(result)


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "cause"),
    [
        ("pack", ["nowhere", "p"], {}, "does not exist"),
        ("pack", [3, "p"], {}, "images=3"),
        ("pack", ["IMAGES", "file/p"], {"size": 32}, "file"),
        ("sweep", ["joint"], {"name": "s", "trials": 0}, "trials=0 is not valid"),
        ("sweep", ["joint"], {"name": "s", "settings": ["k=3"]}, "settings cannot be a list"),
        ("sweep", ["joint"], {"name": "s", "time_budget": "90"}, "a unit"),
        ("sweep", ["joint"], {"name": "../s"}, "letters, digits"),
        ("train", [], {"pack": "p", "out": "m", "settings": {"k": [1, 3]}}, "k="),
        ("train", [], {"pack": "p", "out": "m", "settings": {"k": True}}, "k=True"),
        ("evaluate", ["m"], {"pack": "p", "way": 1}, "way=1"),
        ("predict", ["m", "q"], {"keep_known": 0}, "keep_known=0"),
        ("promote", ["s"], {"seeds": 1}, "seeds=1"),
        ("status", ["s"], {"trial": -1}, "trial=-1"),
        ("promote", [["s"]], {}, "name cannot be a list"),
        (
            "sweep",
            [{"k": [1]}],
            {"name": "s"},
            r"space cannot be a dict. See help\(fewsweep.sweep\)",
        ),
        ("report", [], {"out": "r"}, "at least one sweep"),
        ("predict", ["m"], {"support": "IMAGES"}, "no query"),
    ],
)
def test_bad_input_raises_input_error(images, tmp_path, name, arguments, keywords, cause):
    Path("file").touch()
    with pytest.raises(fewsweep.InputError, match=cause):
        getattr(fewsweep, name)(*(images if a == "IMAGES" else a for a in arguments), **keywords)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_setting_given_as_a_keyword_is_pointed_to_settings():
    with pytest.raises(TypeError, match=r"train\(\) got .* 'episodes'.*settings="):
        fewsweep.train(pack="p", out="m", episodes=8)


def test_any_sequence_of_values_is_a_list_of_choices():
    given = {
        "lr": np.array([0.1, 0.01]),
        "k": range(1, 3),
        "alpha": {"low": 1, "high": np.float32(2)},
    }
    searched = read_space("ndpnet", read_settings(given)).searched("ndpnet")
    assert [searched[key] for key in given] == [[0.01, 0.1], [1, 2], Range(low=1, high=2)]


@pytest.mark.slow
def test_ui_serves_until_it_is_stopped(pack):
    sweep_here(HERE, "s", pack, method="protonet", episodes=1)
    fewsweep.promote("s")
    with fewsweep.ui(port=(port := free_port())) as served:
        assert served.links["s"].startswith(served.address)
        query = "api/2.0/mlflow/experiments/get-by-name?experiment_name=s"
        with urllib.request.urlopen(f"{served.address}/{query}") as reply:
            assert json.load(reply)["experiment"]["name"] == "s"
    until(lambda: not answers(port), 10)
