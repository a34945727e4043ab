"""`run`: pack, sweep and promote in one go."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from ...models.pretrained.names import PRETRAINED_SIZE
from ...search_spaces.reader import read_space
from ..data.packing import write_pack
from ..data.plan import PackOptions
from ..reporting.console import progress_console, say
from ..reporting.progress import progress_bars
from ..reporting.status import describe_sweep
from ..search.points import trial_config
from ..search.records import SweepRequest
from ..search.resources import ClusterOptions
from ..tracking.store import require_supported_stores
from ..training.pack_checks import require_task
from ..workspace import Workspace, check_name
from .arguments import (
    Amount,
    Count,
    Duration,
    GivenSettings,
    Location,
    SeedCount,
    deadline_after,
    location_text,
    public,
    read_settings,
)
from .pack import PackResult
from .promote import PromoteResult, promote
from .result import Result, result_on_error
from .source import Labels, SourceRequest, option_words
from .status import SweepResult
from .sweep import require_success
from .sweep_runner import run_and_show_sweep


@dataclass(frozen=True, kw_only=True, repr=False)
class RunResult(Result):
    pack: PackResult
    sweep: SweepResult
    promote: PromoteResult | None  # None if no trial is complete

    @classmethod
    def of(cls, pack: PackResult, sweep: SweepResult, promotion: PromoteResult | None) -> Self:
        text = [*sweep.describe(), *(["", *promotion.describe()] if promotion else [])]
        return cls(pack=pack, sweep=sweep, promote=promotion, _text=text)

    def _rows(self) -> list[dict[str, Any]]:
        return self.sweep._rows()


@public
def run(
    images: Location,
    *,
    space: Location = "joint",
    trials: Count | None = None,
    name: str | None = None,
    model: str | None = None,
    settings: GivenSettings | None = None,
    start_from: str | None = None,
    size: int | None = None,
    splits: Location | None = None,
    crop: bool = False,
    seed: int = 0,
    skip_bad: bool = False,
    labels: Labels | None = None,
    label_column: str | None = None,
    depth: int | None = None,
    exclude: Labels | None = None,
    fixes: Location | None = None,
    address: str | None = None,
    storage: Location | None = None,
    gpus_per_trial: Amount | None = None,
    cpus_per_trial: Amount | None = None,
    time_budget: Duration | None = None,
    keep: Count | None = None,
    force: bool = False,
    seeds: SeedCount | None = None,
    workspace: Location | None = None,
) -> RunResult:
    """Pack a folder of images, sweep it and promote the best trial. The same call resumes it.

    Args:
        images, splits, crop, seed, skip_bad, labels, label_column, depth, exclude, fixes:
            As in `pack`.
        size: The side of the network's input. By default 84, or 224 for a pretrained encoder.
        name: The sweep. By default, the folder's name.
        space, trials, settings, start_from, address, storage, gpus_per_trial, cpus_per_trial,
            time_budget, keep: As in `sweep`.
        model, force, seeds: As in `promote`.
        workspace: The default is $FEWSWEEP_WORKSPACE or ./fewsweep-workspace.
    """
    deadline, work_dir = deadline_after(time_budget), Workspace.at(workspace)
    searched = read_space(os.fspath(space), read_settings(settings))
    model = model and check_name(model)
    require_supported_stores()
    cluster = ClusterOptions.of(address, cpus_per_trial, gpus_per_trial)
    if size is None:
        size = PRETRAINED_SIZE if searched.is_pretrained else PackOptions.size
    source = SourceRequest(
        images=Path(images).expanduser(),
        size=size,
        splits=splits,
        crop=crop,
        seed=seed,
        skip_bad=skip_bad,
        labels=labels,
        label_column=label_column,
        depth=depth,
        exclude=exclude,
        fixes=fixes,
    )
    given = (
        {"space": space, "trials": trials, "name": name, "model": model, "start_from": start_from}
        | {"set": [f"{key}={value}" for key, value in (settings or {}).items()]}
        | {"storage": storage, "time_budget": time_budget, "keep": keep, "force": force}
        | {"seeds": seeds, **asdict(cluster), "workspace": workspace}
    )
    command = ["run", os.fspath(images), *option_words(given)]
    name = check_name(name or source.name)

    with progress_bars() as progress, source.planned(command, progress) as plan:
        pack = write_pack(plan, work_dir.pack(name, plan.digest), progress)
    packed = PackResult.of(pack)
    say(progress_console(), *packed.describe(), "")
    require_task(pack, "test", trial_config(searched, next(iter(searched.methods)), {}))

    request = SweepRequest(
        name=name,
        space=searched,
        pack=packed.pack,
        pack_digest=packed.digest,
        trials=trials,
        storage=location_text(storage),
        keep=keep,
        start_from=start_from,
        cluster=cluster,
        deadline=deadline,
    )
    ended = run_and_show_sweep(work_dir, request)
    swept = SweepResult.of(ended, describe_sweep(work_dir, ended))

    with result_on_error(lambda promotion: RunResult.of(packed, swept, promotion)):
        require_success(ended)
        if not ended.best:
            return RunResult.of(packed, swept, None)
        promoted = promote(
            name, model=model, force=force, seeds=seeds, **asdict(cluster), workspace=work_dir.root
        )
    return RunResult.of(packed, swept, promoted)
