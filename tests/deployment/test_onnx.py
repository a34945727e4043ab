"""A gallery's ONNX export: what it answers, where it runs, and when it is refused."""

import json
import os
import shutil
import sys
import threading
import venv
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import PIL
import pytest
from PIL import Image, ImageCms

import fewsweep
from browser import chromium
from fewsweep.models.images import decode
from helpers import TINY, contents, make_trainer
from processes import Program

LABELS = ["007", "None", "<b>&_%$=1+1 é\"'{}"]
PAGE = """
const [pixels, side, done] = arguments;
(async () => {
    const ort = await import("/runtime/ort.wasm.min.mjs");
    const session = await ort.InferenceSession.create("/export/model.onnx");
    const input = new ort.Tensor("uint8", Uint8Array.from(pixels), [1, side, side, 3]);
    const { probabilities, familiarity } = await session.run({ pixels: input });
    return [[...probabilities.data], familiarity.data[0]];
})().then(done, error => done([String(error), null]));
"""
OWN_HEAD = """
import torch
from fewsweep.models.custom import Head, Method

class OwnHead(Head):
    def compare(self, support, queries):
        scores = queries.flatten(1) @ support.means().flatten(1).T
        return {}

class Own(Method):
    encoder: str = "conv4"

    def build_head(self, shape):
        return OwnHead()
"""


@pytest.fixture(scope="module")
def shop(pack, images, tmp_path_factory):
    """A gallery of a calibrated NDPNet, with its two exports."""
    root, folders = tmp_path_factory.mktemp("private"), sorted(images.iterdir())
    settings = TINY | {"method": "ndpnet"}
    model = fewsweep.train(pack=pack.folder, out=root / "model", settings=settings, workspace=root)
    examples = {name: sorted(folders[n].iterdir())[: n + 1] for n, name in enumerate(LABELS)}
    gallery = fewsweep.Gallery.build(model, examples, root / "g")
    gallery.export(root / "floats", format="onnx")
    gallery.export(root / "int8", format="onnx", int8=True)
    queries = [folder / "07.png" for folder in folders]
    return SimpleNamespace(root=root, gallery=gallery, queries=queries)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """The Python of an environment that has only onnxruntime, NumPy and Pillow."""
    venv.create(root := tmp_path_factory.mktemp("bare"), symlinks=True)
    (packages,) = root.glob("lib/python*/site-packages")
    for entry in Path(PIL.__file__).parents[1].iterdir():
        if entry.name.partition(".")[0] in ("onnxruntime", "numpy", "PIL", "pillow"):
            (packages / entry.name).symlink_to(entry)
    return root / "bin" / "python"


def predicted(python, export, files, code=0):
    program = Program(python, export / "predict.py", *files, cwd=Path.cwd()).finish(code)
    assert not [*program.home.iterdir()], "onnxruntime's telemetry keeps its files there"
    return [json.loads(line) for line in program.out.splitlines()]


def assert_same_answers(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours["image"] == theirs.image
        assert (ours["label"], ours["known"]) == (theirs.label, theirs.known)
        assert ours["familiarity"] == pytest.approx(theirs.familiarity, abs=tolerance)
        assert ours["probability"] == pytest.approx(theirs.scores[theirs.label], abs=tolerance)


def test_predict_answers_as_the_gallery_does_with_three_libraries(shop, bare):
    expected = list(shop.gallery.predict_many(shop.queries))
    assert {each.label for each in expected} == {*LABELS}
    assert {each.known for each in expected} == {True, False}
    before = contents(shop.root / "floats")
    assert_same_answers(predicted(bare, shop.root / "floats", shop.queries), expected, 1e-3)
    assert contents(shop.root / "floats") == before
    assert_same_answers(predicted(bare, shop.root / "int8", shop.queries[:3]), expected[:3], 0.05)
    floats, int8 = ((shop.root / name / "model.onnx").stat().st_size for name in ("floats", "int8"))
    assert int8 < 0.35 * floats


def test_awkward_files_are_read_as_the_gallery_reads_them_and_bad_ones_fail_alone(shop, bare):
    picture = Image.open(shop.queries[0]).resize((400, 300))
    (turn := Image.Exif())[274] = 6
    picture.save("turned.jpg", exif=turn)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # With its red and green primaries exchanged, so that ignoring it would show.
    swapped = profile.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    picture.save("profile.png", icc_profile=swapped)
    picture.convert("CMYK").save("print.jpg")
    Image.fromarray(np.asarray(picture.convert("L")).astype(np.uint16) * 16).save("deep.png")
    picture.putalpha(picture.convert("L"))
    picture.save("clear é.png")
    good = ["turned.jpg", "profile.png", "print.jpg", "deep.png", "clear é.png"]
    Path("cut.jpg").write_bytes(Path("turned.jpg").read_bytes()[:2000])
    Path("text.jpg").write_text("no image")
    bad = {"cut.jpg": "cut short", "text.jpg": "not in a format", "absent.jpg": "No such file"}
    found = predicted(bare, shop.root / "floats", [*bad, *good], code=2)
    assert_same_answers(found[len(bad) :], shop.gallery.predict_many(good), 1e-3)
    for line, (name, reason) in zip(found, bad.items(), strict=False):
        assert (line["image"], line["label"], line["known"]) == (name, None, False)
        assert reason in line["error"]


def test_it_holds_no_path_and_no_name_of_a_photograph(shop):
    code = Path(fewsweep.models.__file__).resolve().parents[1]
    private = [shop.root.name, shop.root.parent, code, sys.prefix, "site-packages", "00.png"]
    for export in ("floats", "int8"):
        files = [path for path in (shop.root / export).rglob("*") if path.is_file()]
        assert {path.suffix for path in files} == {".onnx", ".json", ".py"}
        for path in files:
            assert not [text for text in private if os.fsencode(text) in path.read_bytes()], path


def test_only_the_same_export_may_be_there_already(cli, shop):
    shutil.copytree(shop.gallery, "g")
    shutil.copytree(shop.root / "floats", "out")

    def status(*options):
        before = contents(Path("out"))
        code = cli("export", "g", "out", *options).code
        assert contents(Path("out")) == before
        return code

    assert status("--format", "onnx") == 0
    assert status("--format", "onnx", "--int8") == status() == 2
    for name in ("predict.py", "model.onnx"):
        Path("out", name).write_text("mine")
        assert status("--format", "onnx") == 2
        shutil.copy(shop.root / "floats" / name, "out")
    cli("gallery", "remove", "g", LABELS[0])
    assert status("--format", "onnx") == 2


def test_what_cannot_be_exported_is_refused(cli, shop, monkeypatch):
    def refusal(source, *options):
        result = cli("export", source, "out", *options)
        assert (result.code, Path("out").exists()) == (2, False)
        return " ".join(result.err.split())

    gallery = Path(shop.gallery)
    assert "Did you mean 'onnx'" in refusal(gallery, "--format", "onx")
    assert "Add --format onnx" in refusal(gallery, "--int8")
    assert "Leave out --pictures" in refusal(gallery, "--format", "onnx", "--pictures")
    assert "gallery build" in refusal(shop.root / "model", "--format", "onnx")
    assert "no photographs" in refusal(shop.gallery.export("served").model, "--format", "onnx")
    monkeypatch.delitem(sys.modules, "fewsweep.pipeline.deployment.onnx_graph")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "needs onnxscript. Install fewsweep's extra" in refusal(gallery, "--format", "onnx")


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("scores", None),
        ("scores if scores.max() > -1 else 2 * scores", "cannot be exported as ONNX"),
        ("-scores if torch.compiler.is_exporting() else scores", "scores differently as ONNX"),
    ],
)
def test_a_users_head_is_exported_or_refused_by_name(cli, pack, species, tmp_path, result, cause):
    Path("own.py").write_text(OWN_HEAD.format(result))
    list(make_trainer(pack, tmp_path / "m", method="own.py", episodes=1, val_episodes=2).run())
    fewsweep.Gallery.build("m", {"a": species[0][:2], "b": species[7][:2]}, "g")
    done = cli("export", "g", "out", "--format", "onnx")
    assert (done.code, Path("out").exists()) == ((2, False) if cause else (0, True))
    if cause:
        assert f"The method own in own.py {cause}" in " ".join(done.err.split())
        assert len(done.err) < 1000


@pytest.mark.slow
def test_it_runs_in_a_browser(shop, tmp_path):
    if not (runtime := os.environ.get("TEST_ONNXRUNTIME_WEB")):
        pytest.skip("needs onnxruntime-web's folder in $TEST_ONNXRUNTIME_WEB, as .ci/run sets it")
    (tmp_path / "runtime").symlink_to(Path(runtime, "dist"))
    (tmp_path / "export").symlink_to(shop.root / "int8")
    about = json.loads(Path("export/export.json").read_bytes())
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with chromium() as browser, ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser.set_script_timeout(120)
        browser.get(f"http://127.0.0.1:{server.server_port}/")
        for expected in shop.gallery.predict_many(shop.queries[:3]):
            pixels = decode(expected.image, about["side"]).flatten().tolist()
            probabilities, familiarity = browser.execute_async_script(PAGE, pixels, about["side"])
            assert familiarity == pytest.approx(expected.familiarity, abs=0.05), probabilities
            scores = dict(zip(about["classes"], probabilities, strict=True))
            assert scores == pytest.approx(expected.scores, abs=0.02)
            assert max(scores, key=scores.get) == expected.label
        server.shutdown()
