"""A gallery shows its model what the model was trained on: the boxes, or the whole pictures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewsweep import Gallery, InputError

LEFT, TOP, SIDE = 30, 10, 64


@pytest.fixture
def cropping(calibrated_model):
    """The same model, as if its pack had been made with --crop."""
    card = shutil.copytree(calibrated_model, Path("cropping")) / "model.json"
    fields = json.loads(card.read_text())
    fields["preprocessing"]["crop"] = True
    card.write_text(json.dumps(fields))
    return card.parent


@pytest.fixture
def scenes(species):
    """Writes birds on noise as `name`, with their boxes, and the birds alone as `name-cut`."""

    def write(name, rows, size=(120, 90), left=LEFT):
        lines, random = ["filename,label,xmin,ymin,xmax,ymax"], np.random.default_rng(0)
        for label, files in zip("abc", species[::7], strict=True):
            for row in rows:
                bird = Image.open(files[row]).convert("RGB").resize((SIDE, SIDE))
                scene = Image.fromarray(random.integers(0, 256, (*size[::-1], 3), np.uint8))
                scene.paste(bird, (LEFT, TOP))
                for picture, folder in ((scene, name), (bird, f"{name}-cut/{label}")):
                    Path(folder).mkdir(parents=True, exist_ok=True)
                    picture.save(Path(folder, f"{label}{row}.png"))
                lines.append(f"{label}{row}.png,{label},{left},{TOP},{left + SIDE},{TOP + SIDE}")
        Path(name, "labels.csv").write_text("\n".join(lines))
        return name

    return write


@pytest.fixture
def scores(species):
    return lambda gallery: np.array(
        [[*p.scores.values()] for p in gallery.predict_many(species[5])]
    )


def test_examples_and_queries_are_cut_to_their_boxes(cropping, scenes, scores):
    gallery = Gallery.build(cropping, scenes("first", [0, 1]), "g")
    gallery.add(scenes("more", [2]))
    cut = Gallery.build(cropping, "first-cut", "cut")
    cut.add("more-cut")
    np.testing.assert_allclose(scores(gallery), scores(cut), atol=1e-5)
    found, expected = gallery.check(scenes("asked", range(3, 8))), cut.check("asked-cut")
    assert (found.recall, found.known_kept) == (expected.recall, expected.known_kept)
    assert gallery.add("first").encoded == gallery.add({"a": "first/a0.png"}).encoded == 0
    assert gallery.add(scenes("first", [0, 1], left=LEFT + 1)).encoded == 6
    with pytest.raises(InputError, match=r"first/a0.png \(its bounding box lies outside it\)"):
        gallery.add(scenes("first", [0, 1], left=500))


def test_kept_copies_serve_either_kind_of_model(cropping, calibrated_model, scenes, scores):
    cut = scores(Gallery.build(cropping, scenes("given", [0, 1]), "g"))
    whole = scores(Gallery.build(calibrated_model, "given", "whole"))
    assert np.abs(cut - whole).max() > 0.2
    shutil.rmtree("given")
    for model, expected in ((calibrated_model, whole), (cropping, cut)):
        np.testing.assert_allclose(scores(Gallery.build(model, "g", "g")), expected, atol=1e-5)


def test_a_large_pictures_copy_keeps_the_detail_in_its_box(cropping, scenes, scores):
    Gallery.build(cropping, scenes("given", [0], size=(900, 700)), "g")
    for path in Path("given").glob("*.png"):  # as the gallery compresses a large file
        Image.open(path).save(path, "JPEG", quality=95)
    rebuilt, expected = (Gallery.build(cropping, each, f"{each} 2") for each in ("g", "given"))
    np.testing.assert_allclose(scores(rebuilt), scores(expected), atol=1e-5)
