"""Size and time for each query beside accuracy, as in LRPABN's Table V."""

import statistics
import time
from collections.abc import Sequence

import torch

from ....models.errors import InputError
from ....models.heads.base import Support
from ....models.network import Network
from ....models.pretrained.identity import PretrainedIdentity
from ....models.settings import Value
from ....models.weight_files import rebuilt_encoder
from ...data.pack import Pack
from ...search.records import Sweep, TrialRecord
from ...training.config import TrialConfig
from ...training.features import pack_preprocessing
from ..status import method_of
from ..tables import pretrained_note
from .drawing import ACCURACY, add_legend, colour, panels, shape
from .leaderboards import series, trial_row
from .parts import Figure, Part, Table
from .search_figures import legend

_MAX_ROWS = 24
_ROUNDS, _MAX_SECONDS = 5, 2.0


@torch.no_grad()
def cost(config: TrialConfig, pack: Pack, device: torch.device) -> tuple[int, float]:
    """Count a trial's parameters, and measure its seconds for a query. It needs no checkpoint."""
    task, recipe, size = config.task.shape(pack, "val"), config.recipe, pack.manifest.size
    encoder, _ = rebuilt_encoder(config.method, size)
    network = Network(config.method, size, config.pinned, encoder=encoder).to(device).eval()
    batch = min(task.way * task.queries, pack_preprocessing(pack, recipe.eval_view).batch_size)
    examples, queries = (
        torch.rand(count, 3, size, size, device=network.device)
        for count in (task.way * task.shot, batch)
    )
    head = network.head
    times: list[float] = []
    support = head.prepare_support(Support(network.encode(examples), task.counts))
    # The first round warms up, and is not counted.
    while len(times) < 2 or (len(times) <= _ROUNDS and sum(times) < _MAX_SECONDS):
        began = time.perf_counter()
        head.compare(support, head.prepare_queries(network.encode(queries))).cpu()
        times.append(time.perf_counter() - began)
    return network.total_parameters(), statistics.median(times[1:]) / batch


def costs(
    sweep: Sweep, pack: Pack, encoders: Sequence[PretrainedIdentity], device: torch.device
) -> list[Part]:
    """Tabulate and draw the size and speed of the best trials, beside their accuracy."""
    wanted = [*sweep.best_by_method, *(t for t in sweep.ranking if t.is_default), *sweep.ranking]
    numbers = [*dict.fromkeys(trial.number for trial in wanted)][:_MAX_ROWS]
    trials = [trial for trial in sweep.ranking if trial.number in numbers]
    measured: list[tuple[TrialRecord, int, float]] = []
    faults: list[Part] = []
    for trial in sorted(trials, key=lambda trial: bool(trial.pretrained)):
        try:
            config = TrialConfig.from_stored(
                trial.params, sweep.record.space.code.get(trial.method)
            ).with_encoders(encoders)
            measured.append((trial, *cost(config, pack, device)))
        except InputError as error:
            faults.append(f"Trial {trial.number} was not timed. {error}")
    if not measured:
        return faults
    return [_table(sweep, pack, measured, device), _figure(sweep, measured), *faults]


def _table(
    sweep: Sweep, pack: Pack, measured: list[tuple[TrialRecord, int, float]], device: torch.device
) -> Table:
    rows: list[dict[str, str]] = []
    records: list[dict[str, Value | None]] = []
    for trial, size, seconds in measured:
        assert trial.score
        more = {"Parameters": f"{size:,}", "ms a query": f"{seconds * 1000:.2f}"}
        rows.append(trial_row(sweep, trial, more, has_episodes=False))
        records.append(
            {
                "trial": trial.number,
                "method": trial.method,
                "pretrained": trial.pretrained,
                "val_accuracy": trial.score.accuracy,
                "ci95": trial.score.ci95,
                "parameters": size,
                "seconds_per_query": seconds,
            }
        )
    where = f"a CPU (threads: {torch.get_num_threads()})"
    if device.type != "cpu":
        where = torch.cuda.get_device_name(device)
    notes = [
        "Validation accuracy in percent. Parameters include a frozen encoder's. The time is of "
        f"encoding and scoring a {pack.manifest.size} px query in a batch, once the support set is "
        f"prepared. It was measured for this report, on {where}.",
        *pretrained_note(trial.pretrained for trial, *_ in measured),
    ]
    if sweep.driver:
        notes[0] += " The sweep was running, which may have slowed it."
    if len(sweep.ranking) > _MAX_ROWS:
        notes.append("These are each method's best and defaults, and then the best of the others.")
    return Table("costs", "Size and time beside accuracy", rows, records, notes)


def _figure(sweep: Sweep, measured: list[tuple[TrialRecord, int, float]]) -> Figure:
    figure, (by_size, by_time) = panels(2, 4.6, 3.2)
    names = series(sweep)
    for trial, size, seconds in measured:
        assert trial.score
        place, y = names.index(method_of(trial)), 100 * trial.score.accuracy
        for panel, x in ((by_size, size / 1000), (by_time, seconds * 1000)):
            panel.errorbar(x, y, 100 * trial.score.ci95, fmt=shape(place), color=colour(place))
            if trial in sweep.best_by_method or trial.is_default:
                panel.annotate(str(trial.number), (x, y), (5, 3), textcoords="offset points")
    by_size.set(xlabel="Parameters (thousands)", ylabel=ACCURACY, xlim=(0, None))
    by_time.set(xlabel="Time for a query (ms)", xlim=(0, None))
    add_legend(figure, legend(sweep, [trial for trial, *_ in measured]))
    caption = "The same trials, with 95% intervals. Each method's best and defaults are numbered."
    return Figure("costs", "Accuracy against size and time", figure, caption)
