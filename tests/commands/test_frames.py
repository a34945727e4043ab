"""Images in memory: arrays of other types, and frames that a reader fills again and again."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import fewsweep


@pytest.fixture
def frames(images):
    folders = sorted(images.iterdir())[:3]
    return {f.name: [np.array(Image.open(p)) for p in sorted(f.iterdir())[:3]] for f in folders}


def one_array(frames):
    buffer = np.empty_like(frames[0])
    for frame in frames:
        buffer[:] = frame
        yield buffer


def one_picture(frames):
    picture = Image.fromarray(frames[0]).copy()
    for frame in frames:
        picture.paste(Image.fromarray(frame))
        yield picture


def one_file_of_pages(frames):
    first, *rest = map(Image.fromarray, frames)
    first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=rest)
    return ImageSequence.Iterator(Image.open(file))


def files_that_are_closed(frames):
    for frame in frames:
        Image.fromarray(frame).save("frame.png")
        with Image.open("frame.png") as picture:
            yield picture


def as_uint16(frames):
    return [frame.astype(np.uint16) for frame in frames]


def scores(predictions):
    return np.array([list(each.scores.values()) for each in predictions])


@pytest.mark.parametrize(
    "reader", [one_array, one_picture, one_file_of_pages, files_that_are_closed, as_uint16]
)
def test_each_frame_is_the_one_that_was_given(model, frames, reader):
    loaded, queries = fewsweep.load_model(model), [each[0] for each in frames.values()]
    expected = pytest.approx(scores(loaded.with_support(frames).predict_many(queries)), abs=1e-5)

    def support():
        return {name: reader(each) for name, each in frames.items()}

    assert scores(loaded.with_support(support()).predict_many(reader(queries))) == expected
    assert (
        scores(fewsweep.predict(model, reader(queries), support=support()).predictions) == expected
    )
    assert loaded.embed(reader(queries)) == pytest.approx(loaded.embed(queries), abs=1e-5)
    plain = fewsweep.Gallery.build(model, frames, "plain").predict_many(queries)
    read = fewsweep.Gallery.build(model, support(), "read").predict_many(reader(queries))
    assert scores(read) == pytest.approx(scores(plain), abs=1e-5)


def test_a_page_shows_each_frame(model, frames):
    queries = [each[0] for each in frames.values()]
    fewsweep.predict(model, queries, support=frames, html="plain.html")
    fewsweep.predict(model, one_array(queries), support=frames, html="reused.html")
    assert Path("reused.html").read_text() == Path("plain.html").read_text()
