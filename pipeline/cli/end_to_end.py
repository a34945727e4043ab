"""`run` and `demo`: pack, sweep and promote in one go."""

import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...models.pretrained.names import USUAL_SIZE
from ..workspace import DEFAULT_WORKSPACE, Workspace, check_name, plain_name
from . import options as opt
from .champion import train_seeds, watch_promotion
from .output import errors, say, show
from .sweeping import require_success, resumable, summary, usual_trials, watch_sweep

if TYPE_CHECKING:
    from ...search_spaces.space import Space
    from ..data.pack import Pack
    from ..data.plan import PackOptions
    from ..search.cluster import ClusterOptions

_USUAL_SIZES = f"84, or {USUAL_SIZE} for a pretrained encoder"
_DEMO_SIZE = 32
_DEMO_SETTINGS = {"episodes": "320", "train_queries": "3", "queries": "5", "val_episodes": "200"}


@dataclass(frozen=True)
class _Job:
    name: str
    model: str | None
    images: Path
    packing: "PackOptions"
    space: "Space"
    trials: int
    cluster: "ClusterOptions"
    deadline: float | None = None
    storage: str | None = None
    keep: int | None = None
    force: bool = False
    seeds: int | None = None


def run(
    images: opt.Images,
    space: Annotated[str, Option(help="A YAML file, or a preset.")] = "joint",
    trials: opt.Trials = None,
    name: Annotated[str | None, Option(help="The sweep.", show_default="the folder's name")] = None,
    model: opt.ModelName = None,
    settings: opt.Set = None,
    size: Annotated[int | None, Option(help=opt.SIZE_HELP, show_default=_USUAL_SIZES)] = None,
    splits: opt.Splits = None,
    crop: opt.Crop = False,
    seed: opt.SplitSeed = 0,
    skip_bad: opt.SkipBad = False,
    address: opt.Address = None,
    storage: opt.Storage = None,
    gpus_per_trial: opt.GpusPerTrial = None,
    cpus_per_trial: opt.CpusPerTrial = None,
    time_budget: opt.TimeBudget = None,
    keep: opt.Keep = None,
    force: opt.Force = False,
    seeds: opt.Seeds = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Pack a folder of images, sweep it and promote the best trial."""
    from ...search_spaces.reader import read_space
    from ..data.archives import without_suffix
    from ..data.plan import PackOptions
    from ..search.cluster import ClusterOptions

    searched = read_space(space, opt.parse_settings(settings))
    if size is None:
        size = USUAL_SIZE if searched.is_pretrained else PackOptions.size
    job = _Job(
        name=check_name(name or plain_name(without_suffix(images.resolve().name))),
        model=model and check_name(model),
        images=images,
        packing=PackOptions(size, splits, crop, seed, skip_bad),
        space=searched,
        trials=trials or usual_trials(searched),
        cluster=ClusterOptions(address, cpus_per_trial, gpus_per_trial),
        deadline=opt.deadline(time_budget),
        storage=storage,
        keep=keep,
        force=force,
        seeds=seeds,
    )
    _run(Workspace(workspace), job, as_json)


def demo(
    trials: opt.DemoTrials = 8,
    settings: opt.Set = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """`run` on birds that fewsweep draws itself. It needs no download."""
    from ...search_spaces.reader import read_space
    from ..data.drawn import draw_species
    from ..data.plan import PackOptions
    from ..reporting.progress import progress_bars
    from ..search.cluster import ClusterOptions

    home, console = Workspace(workspace), errors()
    space = read_space("joint", _DEMO_SETTINGS | opt.parse_settings(settings))
    images = home.root / "demo" / "images"
    say(
        console,
        "This demo draws its own images: made-up species that differ in small markings. "
        "Its accuracies say nothing about real photographs.",
    )
    with progress_bars(console) as progress:
        draw_species(images, progress=progress)
    job = _Job("demo", None, images, PackOptions(_DEMO_SIZE), space, trials, ClusterOptions())
    pack = _run(home, job, as_json)
    say(console, "", "Try next:", *(f"  {line}" for line in _next_commands(home, pack, images)))


def _run(workspace: Workspace, job: _Job, as_json: bool) -> "Pack":
    from ..data.archives import unpacked
    from ..data.episodes import require_fit
    from ..data.packing import write_pack
    from ..data.plan import plan_pack
    from ..reporting.audit import describe_pack
    from ..reporting.documents import pack_document, promotion_document, sweep_document
    from ..reporting.progress import progress_bars
    from ..reporting.promotion import describe_promotion
    from ..search.ownership import Aim
    from ..search.sampling import trial_config

    console = errors()
    with progress_bars(console) as progress, unpacked(job.images) as root:
        plan = plan_pack(root, job.packing, progress)
        # Named for its contents, so that changed images never replace an earlier sweep's pack.
        pack = write_pack(plan, workspace.packs / f"{job.name}-{plan.digest[:8]}", progress)
    say(console, *describe_pack(pack), "")
    recipe = trial_config(job.space, next(iter(job.space.methods)), {}).recipe
    require_fit(pack, "test", recipe.scoring_shape)
    aim = Aim(
        job.name,
        job.space,
        str(pack.folder),
        pack.manifest.digest,
        job.trials,
        job.storage,
        job.keep,
    )
    with resumable():
        sweep = watch_sweep(workspace, aim, pack, job.cluster, job.deadline)
    promotion = watch_promotion(workspace, job.name, job.model, job.force) if sweep.best else None
    spread = None
    try:
        spread = train_seeds(workspace, promotion, job.seeds, job.cluster) if promotion else None
    finally:  # the decision stands, whatever becomes of the seeds
        document = {
            "pack": pack_document(pack),
            "sweep": sweep_document(sweep),
            "promote": promotion and promotion_document(promotion, spread),
        }
        outcome = ["", *describe_promotion(promotion, spread)] if promotion else []
        show(as_json, document, *summary(workspace, sweep), *outcome)
    require_success(sweep)
    return pack


def _next_commands(workspace: Workspace, pack: "Pack", images: Path) -> list[str]:
    """Also lays out one example and one query of five test species, for `predict`."""
    support, queries = images.with_name("support"), images.with_name("queries")
    queries.mkdir(exist_ok=True)
    for species in pack.manifest.splits["test"].classes[:5]:
        example, query, *_ = sorted((images / species).iterdir())
        (support / species).mkdir(parents=True, exist_ok=True)
        shutil.copy(example, support / species)
        shutil.copy(query, queries / f"{species}{query.suffix}")

    champion = "models:/demo@champion"
    commands: list[list[str | Path]] = [
        ["ui"],
        ["report", "demo", "--out", images.with_name("report")],
        ["predict", champion, "--support", support, queries],
        ["evaluate", champion, "--pack", pack.folder, "--shot", "5"],
        ["run", "YOUR_IMAGES"],
    ]
    # After `make demo` the environment is not activated, so the program needs its path.
    on_path = shutil.which("fewsweep") == sys.argv[0]
    program = "fewsweep" if on_path else Path(sys.argv[0]).absolute()
    home = opt.workspace_option(workspace)
    return [shlex.join(map(_short, [program, *command, *home])) for command in commands]


def _short(word: str | Path) -> str:
    if isinstance(word, Path) and word.is_relative_to(Path.cwd()):
        return str(word.relative_to(Path.cwd()))
    return str(word)
