"""How many planted copies `pack` finds, and which other images it takes for copies.

Usage: python -m benchmarks.pack_copies IMAGES [SIZE]
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from PIL import Image

from fewsweep.pipeline.data.packing import write_pack
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from fewsweep.pipeline.data.sources import read_source

COPIES = 500
_SCALES = (0.25, 0.35, 0.5, 0.75, 0.9, 1, 1, 1.3, 2)
_FORMATS = [*(("jpg", quality) for quality in (50, 60, 75, 85, 95)), ("webp", 80), ("png", 100)]


def plant(images: Path, folder: Path) -> dict[tuple[str, str], tuple[str, str, str]]:
    """Link the images into class folders, add copies to drawn classes, and list those."""
    source, chance = read_source(images), random.Random(1)
    files, classes = [], source.classes
    for number, image in enumerate(source.images):
        files.append(f"{classes.index(image.label)}/{number}{image.path.suffix}")
        (folder / files[-1]).parent.mkdir(parents=True, exist_ok=True)
        (folder / files[-1]).symlink_to(image.path.resolve())
    planted = {}
    for number, file in enumerate(chance.sample(files, min(len(files), COPIES))):
        scale, resampling = chance.choice(_SCALES), chance.choice(list(Image.Resampling))
        suffix, quality = chance.choice(_FORMATS)
        copy = f"{Path(chance.choice(files)).parent}/copy{number}.{suffix}"
        with Image.open(folder / file) as picture:
            size = (round(scale * picture.width), round(scale * picture.height))
            picture.convert("RGB").resize(size, resampling).save(folder / copy, quality=quality)
        planted[file, copy] = (f"scale {scale}", resampling.name.lower(), f"{suffix} {quality}")
    return planted


def main(images: Path, size: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        planted = plant(images, folder := Path(name, "images"))
        audit = write_pack(plan_pack(folder, PackOptions(size)), Path(name, "pack")).manifest.audit
        assert audit
        sets = (
            audit.copies_within_a_class + audit.copies_across_classes + audit.copies_across_splits
        )
        place = {path: number for number, paths in enumerate(sets) for path in paths}
        missed = [how for (a, b), how in planted.items() if place.get(a, -1) != place.get(b)]
        print(f"Found {len(planted) - len(missed)} of {len(planted)} planted copies.")
        print("Missed, by kind:", dict(Counter(kind for how in missed for kind in how)))
        source_of = {copy: file for file, copy in planted}
        for paths in sets:
            if len(files := {source_of.get(path, path) for path in paths}) > 1:
                print("Also found:", *sorted((folder / file).resolve() for file in files))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else PackOptions.size)
