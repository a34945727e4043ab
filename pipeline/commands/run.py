"""`run`, which packs, sweeps and promotes in one go, and `demo`, which does so on drawn images."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self, Unpack

from ...models.devices import choose_device
from ...models.files import write_whole
from ...models.pretrained.names import PRETRAINED_SIZE
from ...search_spaces.reader import read_space
from ..data.demo_images import draw_species
from ..data.destinations import Destination
from ..data.packing import write_pack
from ..data.plan import PackOptions
from ..reporting.audit import describe_pack
from ..reporting.console import progress_console, say
from ..reporting.progress import progress_bars
from ..reporting.status import describe_sweep
from ..search.lookup import find_sweep
from ..search.points import require_enough_for_space, trial_config
from ..search.sizing import fitted_space, fitting_size, should_fit
from ..tracking.challenge import Champion, split_to_keep
from ..tracking.store import require_supported_stores
from ..training.settings import overridden
from ..workspace import Workspace, check_name
from . import options as opt
from .arguments import public, read_settings
from .options import Option
from .pack import PackResult, planned, source_name
from .promote import PromoteResult, promote
from .result import Result, result_on_error
from .status import SweepResult
from .sweep import require_success, run_and_show_sweep, sweep_request

_SPACE, _SIZE = "joint", 32
_SETTINGS: dict[str, Any] = {
    "method": ["lrpabn", "ndpnet"],  # so that half of its few trials are drawn
    "images": 6400,
    "train_queries": 3,
    "queries": 5,
    "val_episodes": 200,
}
_EXAMPLE_CLASSES = 5
_FITTED = (
    "With no GPU, this run uses --size {} and --set images={}, to fit in an hour or the time "
    "budget. Larger values train better models, and take longer."
)


@dataclass(frozen=True, kw_only=True, repr=False)
class RunResult(Result):
    pack: PackResult
    sweep: SweepResult
    promote: PromoteResult | None  # null if no trial is complete

    @classmethod
    def of(cls, pack: PackResult, sweep: SweepResult, promotion: PromoteResult | None) -> Self:
        last = ["", *promotion.describe()] if promotion else []
        text = [*(part for part in sweep.describe() if part not in last), *last]  # each note once
        return cls(pack=pack, sweep=sweep, promote=promotion, _text=text)

    def _rows(self) -> list[dict[str, Any]]:
        return self.sweep._rows()


@public
def run(
    images: opt.Images,
    *,
    space: Annotated[opt.Location, Option("A YAML file, or a preset.")] = "joint",
    name: Annotated[str | None, Option("The sweep. By default, the folder's name.")] = None,
    size: Annotated[
        int | None,
        Option(
            "The side of the input. By default 84 (less with no GPU), or 224 if pretrained.",
            "N",
        ),
    ] = None,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
    **options: Unpack[opt.Run],
) -> RunResult:
    """Pack a folder of images, sweep it and promote the best trial. The same command resumes it.

    With no GPU, and neither a size nor `images` or `episodes`, it picks a size and a number of
    images with which a preset's search ends in about an hour, or within `time_budget`.

    If the model has a champion, its classes stay in their splits, so that the two can be compared.
    """
    request = sweep_request(check_name(name or source_name(images)), options, device)
    work_dir, searched = Workspace.at(workspace), read_space(os.fspath(space), request.settings)
    model = check_name(options["model"] or request.name)
    require_supported_stores()
    if device:  # so that a wrong one is refused before the sweep
        choose_device(device)
    champion = Champion.find(work_dir, model, options["force"])
    earlier = split_to_keep(work_dir, request, champion)
    stored = find_sweep(work_dir, request.name, request.storage)
    begun = stored.record if stored and stored.trials else None
    is_fitted = size is None and not begun and should_fit(searched, request.cluster)
    if is_fitted:
        # A champion cannot be scored on images smaller than its own.
        size = max(
            fitting_size(searched, request), champion.card.preprocessing.size if champion else 0
        )
    elif size is None:
        usual = PRETRAINED_SIZE if searched.is_pretrained else PackOptions.size
        size = (begun and begun.size) or usual
    assert size is not None

    with progress_bars() as progress, planned(images, size, options, progress, earlier) as plan:
        pack = write_pack(plan, work_dir.pack(request.name, plan.digest), progress)
    packed = PackResult.of(pack)
    say(progress_console(), *describe_pack(pack, advises=False), "")
    require_enough_for_space(searched, pack, ["val", "test"])
    if champion and not options["force"]:
        task = trial_config(searched, next(iter(searched.methods)), {}).task
        champion.require_comparable(task, pack)

    if is_fitted:
        searched = fitted_space(searched, request, pack, work_dir.cache)
        say(progress_console(), _FITTED.format(size, searched.settings["images"]))
    request = replace(
        request, space=searched, settings={}, pack=packed.pack, pack_digest=packed.digest
    )
    ended = run_and_show_sweep(work_dir, request)
    swept = SweepResult.of(ended, describe_sweep(work_dir, ended))

    with result_on_error(lambda promotion: RunResult.of(packed, swept, promotion)):
        require_success(ended)
        if not ended.best:
            return RunResult.of(packed, swept, None)
        promoting: Any = {k: v for k, v in options.items() if k in opt.Promoting.__annotations__}
        promoted = promote(request.name, device=device, workspace=work_dir.root, **promoting)
    return RunResult.of(packed, swept, promoted)


@public
def demo(
    *,
    trials: Annotated[int, Option("The total number of trials.", "N", min=1)] = 8,
    settings: opt.Settings = None,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
) -> RunResult:
    """Try fewsweep on birds that it draws itself. It needs no download.

    The workspace's `demo` folder then has the `images`, and `support` and `queries` for `predict`.
    """
    work_dir, given = Workspace.at(workspace), overridden(_SETTINGS, read_settings(settings))
    read_space(_SPACE, given)  # so that a bad setting is refused before anything is drawn
    say(
        progress_console(),
        "This demo draws its own images: made-up species that differ in small markings. "
        "Its accuracies say nothing about real photographs.",
    )
    images = work_dir.demo / "images"
    with progress_bars() as progress, tempfile.TemporaryDirectory() as scratch:
        draw_species(Path(scratch), progress=progress)
        drawn = {str(p.relative_to(scratch)): p.read_bytes() for p in Path(scratch).glob("*/*")}
    Destination(images, "demo", ()).write(drawn)
    result = run(
        images,
        space=_SPACE,
        name="demo",
        trials=trials,
        settings=given,
        size=_SIZE,
        address="local",  # whatever $RAY_ADDRESS says
        device=device,
        workspace=work_dir.root,
    )
    _copy_examples(images, result.pack.splits["test"][:_EXAMPLE_CLASSES])
    return result


def _copy_examples(images: Path, classes: list[str]) -> None:
    """Copy an example and a query of each class beside `images`, unless a file is there."""
    support, queries = images.with_name("support"), images.with_name("queries")
    for species in classes:
        example, query, *_ = sorted((images / species).glob("[0-9][0-9].png"))
        copies = {support / species / example.name: example, queries / f"{species}.png": query}
        write_whole({copy: file.read_bytes() for copy, file in copies.items() if not copy.exists()})
