"""A gallery with no search, timed and scored: `python -m benchmarks.no_search ENCODER IMAGES`.

IMAGES has `train/` and `test/`, with the same class folders. Five examples of each class are drawn
from the first, and all of the second are the queries.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

import fewsweep
from fewsweep.pipeline.data.sources.folders import image_files, subfolders

_EXAMPLES = 5


def main(encoder: str, images: Path, scratch: Path) -> None:
    draw, folders = random.Random(0), subfolders(images / "train")
    examples = {each.name: draw.sample([*image_files(each)], _EXAMPLES) for each in folders}
    # This also imports the libraries, which encoding alone would need too.
    small = fewsweep.Gallery.build(encoder, dict([*examples.items()][:2]), scratch / "small")
    began = time.perf_counter()
    small.embed([file for files in examples.values() for file in files])
    encoded = time.perf_counter()
    gallery = fewsweep.Gallery.build(encoder, examples, scratch / "gallery")
    encoding, building = encoded - began, time.perf_counter() - encoded
    print(
        f"Building: {building:.1f} s. Encoding: {encoding:.1f} s. Ratio {building / encoding:.2f}"
    )
    for name, result in (("examples", gallery.check()), ("test/", gallery.check(images / "test"))):
        low, high = result.interval
        print(f"On {result.queries:,} of {name}: {result.accuracy:.1%} ({low:.1%} to {high:.1%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder")
    parser.add_argument("images", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(given.encoder, given.images, Path(folder))
