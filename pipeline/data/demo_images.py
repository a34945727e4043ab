"""The demo's images: made-up birds that differ in small markings. No photograph is involved."""

import itertools
import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFilter

from .progress import ProgressCallback, in_parallel, no_progress

Colour = tuple[int, int, int]

_COLOURS: dict[str, Colour] = {
    "red": (205, 45, 40),
    "golden": (240, 200, 45),
    "blue": (50, 100, 215),
    "white": (240, 240, 235),
    "black": (25, 25, 30),
}
_WINGS = ("barred", "spotted", "plain")
_KINDS = ("finch", "warbler", "pipit", "bunting", "wren")
# Drawn large and then shrunk, which smooths the edges.
_CANVAS, _SIDE = 160, 80


class Species(NamedTuple):
    cap: str
    throat: str
    wing: str

    @property
    def name(self) -> str:
        kind = _KINDS[list(_COLOURS).index(self.throat)]
        return f"{self.cap}-capped {self.wing} {kind}"


def draw_species(
    folder: Path, classes: int = 48, images: int = 24, progress: ProgressCallback = no_progress
) -> None:
    """Fill `folder` with class folders. The same call always draws the same pictures."""
    species = [Species(*marks) for marks in itertools.product(_COLOURS, _COLOURS, _WINGS)]
    random.Random(0).shuffle(species)

    def draw(job: tuple[Species, int]) -> None:
        bird, number = job
        path = folder / bird.name / f"{number:02d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        _picture(bird, random.Random(f"{bird.name}/{number}")).save(path)

    jobs = list(itertools.product(species[:classes], range(images)))
    list(in_parallel(draw, jobs, "Drawing", progress))


def _picture(species: Species, chance: random.Random) -> Image.Image:
    bird = _bird(species, chance)
    if chance.random() < 0.5:
        bird = bird.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    side = round(_CANVAS * chance.uniform(0.8, 1.1))
    bird = bird.rotate(chance.uniform(-25, 25)).resize((side, side))
    scene = _background(chance)
    left, top = ((_CANVAS - side) // 2 + chance.randint(-12, 12) for _ in range(2))
    scene.paste(bird, (left, top), bird)
    light = chance.uniform(0.7, 1.15)
    gains = [light * chance.uniform(0.9, 1.1) for _ in range(3)]
    lit = scene.point([min(255, round(level * gain)) for gain in gains for level in range(256)])
    return lit.reduce(_CANVAS // _SIDE)


def _bird(species: Species, chance: random.Random) -> Image.Image:
    layer = Image.new("RGBA", (_CANVAS, _CANVAS))
    pen = ImageDraw.Draw(layer)
    body, dark = _vary((150, 120, 90), 14, chance), _vary((85, 65, 50), 10, chance)
    pale = _vary((230, 220, 195), 10, chance)
    pen.polygon([(50, 78), (10, 92 + chance.randint(-14, 14)), (48, 100)], dark)
    for foot in (72, 86):
        pen.line([(foot, 108), (foot + chance.randint(-5, 5), 134)], dark, 3)
    pen.ellipse((38, 60, 118, 114), body)
    pen.polygon([(126, 51), (143, 58), (126, 64)], dark)
    pen.ellipse((90, 36, 130, 76), body)
    pen.chord((90, 35, 130, 76), 195, 345, _vary(_COLOURS[species.cap], 14, chance))
    pen.ellipse((101, 67, 121, 89), _vary(_COLOURS[species.throat], 14, chance))
    pen.ellipse((114, 53, 120, 59), (10, 10, 10))
    pen.ellipse((44, 70, 98, 102), dark)
    if species.wing == "barred":
        for left in (62, 78):
            pen.line([(left + 4, 73), (left - 2, 99)], pale, 5)
    elif species.wing == "spotted":
        for left, top in ((54, 82), (67, 75), (69, 89), (82, 81)):
            pen.ellipse((left, top, left + 7, top + 7), pale)
    return layer


def _background(chance: random.Random) -> Image.Image:
    base = chance.choice([(105, 140, 90), (150, 175, 200), (165, 155, 125), (85, 110, 95)])
    scene = Image.new("RGB", (_CANVAS, _CANVAS), _vary(base, 20, chance))
    pen = ImageDraw.Draw(scene)
    for _ in range(12):
        left, top = (chance.randint(-20, _CANVAS) for _ in range(2))
        right, bottom = left + chance.randint(12, 55), top + chance.randint(12, 55)
        pen.ellipse((left, top, right, bottom), _vary(base, 35, chance))
    return scene.filter(ImageFilter.BoxBlur(2))


def _vary(colour: Colour, spread: int, chance: random.Random) -> Colour:
    red, green, blue = (max(0, min(255, c + chance.randint(-spread, spread))) for c in colour)
    return red, green, blue
