"""Made-up photographs in which a burst has a look and a class has none.

`python -m benchmarks.bursts FOLDER` draws them. An honest score on them is chance.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES, BURSTS, FRAMES = 15, 3, 6


def draw_bursts(folder: Path) -> Path:
    """Write the frames, and a label file whose column `sequence` names each one's burst."""
    random, rows = np.random.default_rng(0), ["path,label,sequence"]
    (folder / "images").mkdir(parents=True)
    for burst in range(CLASSES * BURSTS):
        ground, bar = map(tuple, random.integers(40, 216, (2, 3)).tolist())
        top = int(random.integers(32))
        for _ in range(FRAMES):
            image = Image.new("RGB", (40, 40), ground)
            (draw := ImageDraw.Draw(image)).rectangle((4, top, 36, top + 6), bar)
            for x, y in random.integers(40, size=(6, 2)).tolist():
                draw.ellipse((x, y, x + 4, y + 4), tuple(random.integers(256, size=3).tolist()))
            image.save(folder / (name := f"images/{len(rows):03}.jpg"))
            rows.append(f"{name},animal {burst // BURSTS:02},{burst}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


if __name__ == "__main__":
    draw_bursts(Path(sys.argv[1]))
