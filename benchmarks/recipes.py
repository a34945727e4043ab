"""What the searched recipe costs for each image, beside a method's defaults."""

from dataclasses import replace

from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.search.points import fit_preset, start_points
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.search_spaces.reader import read_space

from . import ours
from .bench import Bench
from .rows import BenchmarkRow, duration

_MOST = 1.15
_RECIPE_KEYS = ("optimiser", "decoupled_decay", "schedule", "class_loss", "relation_loss")


def recipe_rows(bench: Bench, name: str, method: str) -> list[BenchmarkRow]:
    """`joint`'s first listed point, against the defaults and against itself without the recipe."""
    space = fit_preset(read_space("joint", {"method": method}), Pack.open(bench.data.pack))
    point, job = start_points(space)[0][1], bench.job(method, 1, 1)
    without = {key: value for key, value in point.items() if key not in _RECIPE_KEYS}
    new, *others = (
        bench.run(ours.train, replace(job, settings=settings)).seconds
        / TrialConfig.parse({"method": method, **settings}).recipe.shape.images
        for settings in (point, {}, without)
    )
    return [
        BenchmarkRow(
            f"{name}, beside {label}",
            duration(new),
            duration(old),
            f"{new / old:.0%}",
            target=f"{_MOST:.0%}",
            met=new <= _MOST * old,
        )
        for label, old in zip(("the defaults", "Adam and one loss"), others, strict=True)
    ]
