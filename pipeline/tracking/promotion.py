"""Putting a sweep's best checkpoints through the gate, and making the winner the champion."""

import logging
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ...models import VERSION
from ...models.checkpoint import Card, Model
from ...models.devices import CPU
from ...models.errors import Damaged, InputError, listing
from ..data.episodes import is_grouped, require_fit
from ..data.pack import Pack
from ..data.progress import ProgressCallback, no_progress
from ..data.sampling import EpisodeShape, Indices
from ..deployment.calibration import with_calibration, with_temperatures
from ..deployment.export import write_bundle
from ..deployment.model_card import FinalistScores, PairedGain, PromotionRecord
from ..deployment.strangers import unknown_on_test
from ..search.lookup import read_sweep
from ..search.records import Sweep, TrialRecord
from ..search.retrieval import NotKept, fetch_checkpoint, sweep_pack
from ..training.evaluation import by_way_and_shot, evaluate
from ..training.features import model_inputs
from ..training.scoring import score_episodes
from ..training.settings import Task, episode_shape
from ..training.training_record import overlap, training_record
from ..workspace import Workspace, check_name
from .gate import COMPARING_EPISODES, FINALISTS, PICKING_EPISODES, Contender, Gate
from .runs import SweepRuns
from .versions import Version, Versions, locked_registry

log = logging.getLogger(__name__)


TEST_EPISODES = 600
# Finalists are also scored at the first of these that is above the task's, as galleries use them.
_GALLERY_SHOTS, _GALLERY_QUERIES = (5, 10), 5

_REMEDY = "Give another --model, or --force to replace it unmeasured."


@dataclass(frozen=True)
class Finalist:
    trial: TrialRecord
    folder: Path
    model: Model


def fetch_finalists(
    workspace: Workspace, name: str, storage: str | None, scratch: Path, device: torch.device
) -> tuple[Sweep, list[Finalist]]:
    """Copy the best trials' checkpoints, best first. Those that are damaged are passed over.

    A live driver may delete one after the study is read, and the study is then read again.
    """
    lost: list[int] = []
    while (sweep := read_sweep(workspace, name, storage)).best:
        finalists, faults = [], {}
        for trial in sweep.ranking[: min(FINALISTS, sweep.record.keep)]:
            folder = scratch / str(trial.number)
            try:
                model = fetch_checkpoint(workspace, sweep, trial.number, folder, device)
                finalists.append(Finalist(trial, folder, model))
            except Damaged as error:
                faults[trial.number] = error
        missing = [number for number, error in faults.items() if isinstance(error, NotKept)]
        if missing and missing != lost:
            lost = missing
            continue
        if not finalists:
            raise InputError(
                f"No finalist of {name!r} has a checkpoint to promote. Restore them, or run the "
                f"sweep further. {' '.join(map(str, faults.values()))}"
            )
        for number, fault in faults.items():
            log.warning("Trial %d is passed over. %s", number, fault)
        return sweep, finalists
    raise InputError(
        f"The sweep {name!r} has no complete trial to promote. See `fewsweep status {name}`, and "
        "run the sweep further."
    )


def why_incomparable(ours: Task, champion: Card, pack: Pack) -> str | None:
    """Say why trials of a task on this pack cannot be compared with the champion, if so."""
    theirs = training_record(champion).task
    if (ours.way, ours.shot) != (theirs.way, theirs.shot):
        return (
            f"the champion was chosen for {theirs.way}-way {theirs.shot}-shot episodes, and these "
            f"trials for {ours.way}-way {ours.shot}-shot"
        )
    if champion.preprocessing.crop != pack.manifest.crop:
        cropped = "champion's" if champion.preprocessing.crop else "sweep's"
        return f"only the {cropped} images were packed with --crop"
    if champion.preprocessing.size > pack.manifest.size:
        return (
            f"the champion takes {champion.preprocessing.size} px images, and this pack's are "
            f"{pack.manifest.size} px"
        )
    # Only the champion needs this check: the challenger's own pack has disjoint splits.
    seen = overlap(champion, pack, "val")
    if seen.classes:
        return f"the champion trained on the validation classes {listing(seen.classes, 3)}"
    if seen.images:
        return f"the champion trained on {seen.images:,} of the validation images"
    return None


def _gate(task: Task, pack: Pack) -> Gate:
    """Make a task's gate, which also tries more examples if the validation classes allow it."""
    shapes, val = [task.shape(pack, "val")], pack.manifest.splits["val"]
    grouped = is_grouped(pack, "val", shapes[0])
    for shot in (shot for shot in _GALLERY_SHOTS if shot > task.shot):
        for queries in range(min(task.queries, _GALLERY_QUERIES), 0, -1):
            more = episode_shape(task.way, shot, queries, pack, "val")
            if more.fits(val.counts) and is_grouped(pack, "val", more) >= grouped:
                shapes.append(more)
    picks, compares = (task.fewer_for(shapes[0], n) for n in (PICKING_EPISODES, COMPARING_EPISODES))
    return Gate(pack.manifest.digest, val.counts, shapes[:2], picks, compares, val.groups, grouped)


@dataclass(frozen=True)
class Decision:
    moves: bool  # whether the alias is to move
    reason: str
    standings: list[FinalistScores] = field(default_factory=list)
    winner: Finalist | None = None  # none is picked for a comparison that is refused
    comparison: PairedGain | None = None

    @property
    def standing(self) -> FinalistScores:
        """The winner's scores."""
        assert self.winner
        return next(each for each in self.standings if each.trial == self.winner.trial.number)


def _of_more_examples(decision: Decision) -> str:
    """Say if more examples decided who won, or make the winner worse."""
    leader = max(decision.standings, key=lambda each: round(each.fresh.accuracy, 9))
    winner, said = decision.standing, ""
    if (ours := winner.more_examples) and (theirs := leader.more_examples):
        if leader is not winner:
            said += (
                f" Trial {leader.trial} leads at {leader.fresh.shot}-shot, but is passed over: at "
                f"{ours.shot}-shot it scores {theirs.accuracy:.1%}, against {ours.accuracy:.1%}."
            )
        if ours.accuracy + ours.ci95 < winner.fresh.accuracy - winner.fresh.ci95:
            said += (
                f" More examples make trial {winner.trial} worse: it falls from "
                f"{winner.fresh.accuracy:.1%} to {ours.accuracy:.1%} at {ours.shot}-shot. For "
                f"galleries, search with --set shot={ours.shot}."
            )
    return said


@dataclass(frozen=True)
class Promotion:
    sweep: Sweep
    pack: Pack
    decision: Decision
    champion: Version  # after the decision
    is_winner: bool  # whether that is the sweep's winner


def promote(
    workspace: Workspace,
    name: str,
    model_name: str | None = None,
    pack: str | None = None,
    storage: str | None = None,
    force: bool = False,
    device: torch.device = CPU,
    progress: ProgressCallback = no_progress,
) -> Promotion:
    """Put a sweep's best checkpoint through the gate, and make it the champion if it passes.

    Only the validation classes decide. The test classes are read afterwards, for a new version
    only.
    """
    model_name = check_name(model_name or name)
    with tempfile.TemporaryDirectory() as scratch:
        sweep, finalists = fetch_finalists(workspace, name, storage, Path(scratch), device)
        data = sweep_pack(workspace, sweep, pack)[1]
        promoter = _Promoter(workspace, sweep, data, finalists, progress)
        with locked_registry(workspace, model_name) as versions:
            return promoter.run(versions, force, Path(scratch, "bundle"))


class _Promoter:
    def __init__(
        self,
        workspace: Workspace,
        sweep: Sweep,
        pack: Pack,
        finalists: list[Finalist],
        progress: ProgressCallback,
    ) -> None:
        self._workspace, self._sweep, self._pack = workspace, sweep, pack
        self._finalists, self._progress = finalists, progress
        self._task = training_record(finalists[0].model.card).task
        require_fit(pack, "test", self._task.shape(pack, "test"))
        self._gate = _gate(self._task, pack)

    def run(self, versions: Versions, force: bool, bundle: Path) -> Promotion:
        champion, champion_model, obstacle = versions.champion(), None, None
        if champion:
            try:
                champion_model = versions.load(champion, self._finalists[0].model.network.device)
                obstacle = why_incomparable(self._task, champion_model.card, self._pack)
            except InputError as error:
                obstacle = f"the champion does not load ({str(error).rstrip('.')})"
        if obstacle and not force:
            decision = Decision(False, f"A comparison would mean nothing: {obstacle}. {_REMEDY}")
        else:
            decision = self._decide(champion, champion_model, obstacle, force)
            decision = replace(decision, reason=decision.reason + _of_more_examples(decision))
        winner = decision.winner
        if decision.moves and winner:
            version = versions.find(winner.model.card) or self._register(versions, decision, bundle)
            versions.set_champion(version, champion)
            return Promotion(self._sweep, self._pack, decision, version, True)
        assert champion
        is_winner = bool(
            winner and champion_model and champion_model.card.digest == winner.model.card.digest
        )
        return Promotion(self._sweep, self._pack, decision, champion, is_winner)

    def _decide(
        self,
        champion: Version | None,
        champion_model: Model | None,
        obstacle: str | None,
        force: bool,
    ) -> Decision:
        finalists = self._finalists
        place, scores = self._gate.pick(
            self._contenders("Scoring finalists", [f.model for f in finalists])
        )
        standings = [
            FinalistScores(
                trial=trial.number,
                method=trial.method,
                pretrained=trial.pretrained,
                in_sweep=trial.score,
                fresh=fresh,
                more_examples=more[0] if more else None,
            )
            for trial, (fresh, *more) in zip((f.trial for f in finalists), scores, strict=True)
            if trial.score
        ]
        winner = finalists[place]
        who = f"Trial {winner.trial.number}"
        if champion is None:
            return Decision(True, f"{who} is promoted: there was no champion.", standings, winner)
        if obstacle or champion_model is None:
            reason = f"{who} is promoted by --force, without a comparison: {obstacle}."
            return Decision(True, reason, standings, winner)
        if champion_model.card.digest == winner.model.card.digest:
            return Decision(False, f"{who} is the champion already.", standings, winner)
        pair = self._contenders("Comparing with the champion", [winner.model, champion_model])
        comparison = self._gate.compare(pair[0], pair[1], len(self._sweep.scored_trials))
        if comparison.is_better:
            verdict = "is promoted: it beats"
        elif force:
            verdict = "is promoted by --force, though it is not shown to beat"
        else:
            verdict = "is not promoted: it is not shown to beat"
        reason = f"{who} {verdict} version {champion.number}. Its gain is {comparison}."
        return Decision(comparison.is_better or force, reason, standings, winner, comparison)

    def _contenders(self, stage: str, models: list[Model]) -> list[Contender]:
        def contender(done: int, model: Model) -> Contender:
            def hits(episodes: Indices, shape: EpisodeShape) -> NDArray[np.float64]:
                self._progress(stage, done, len(models))
                rows = model_inputs(model, self._pack, "val", self._workspace.cache, self._progress)
                given = (model.network, model.card.preprocessing, rows, episodes, shape)
                outcome = score_episodes(*given, self._progress)
                self._progress(stage, done + 1, len(models))
                return outcome.hits

            return Contender(model.card.digest, hits)

        return [contender(done, model) for done, model in enumerate(models)]

    def _register(self, versions: Versions, decision: Decision, bundle: Path) -> Version:
        """Calibrate the winner, test it, and register it as a new version."""
        winner, sweep, manifest = decision.winner, self._sweep, self._pack.manifest
        assert winner
        runs = SweepRuns(self._workspace, sweep)
        if sweep.driver:
            # The driver is writing the other trials' runs.
            runs.write_trial(winner.trial, winner.trial.state)
        else:
            runs.write(sweep)
        self._progress("Fitting its temperatures", 0, 1)
        model = with_temperatures(winner.model, self._pack, self._workspace.cache)
        model = with_calibration(model, self._pack, self._workspace.cache, self._progress)
        self._progress("Testing the new champion", 0, 1)
        test = evaluate(
            winner.model,
            self._pack,
            "test",
            self._task.shape(self._pack, "test"),
            episodes=TEST_EPISODES,
            seed=self._task.eval_seed,
            cache=self._workspace.cache,
            progress=self._progress,
        )
        self._workspace.note_test_score(manifest.digest, "promote")
        by_task = by_way_and_shot(winner.model, self._pack, self._workspace.cache)
        record = PromotionRecord(
            written_by=VERSION,
            sweep=sweep.name,
            trial=winner.trial.number,
            run_id=runs.run_id(winner.trial.number),
            settings=winner.trial.params,
            pack_digest=manifest.digest,
            classes={name: split.classes for name, split in manifest.splits.items()},
            validation=decision.standing.fresh,
            test=test,
            test_by_task=[each for each in by_task if each.grouped >= test.grouped],
            test_unknown=unknown_on_test(model, self._pack, self._workspace.cache),
            picked_from=len(sweep.scored_trials),
            finalists=decision.standings,
            comparison=decision.comparison,
            reason=decision.reason,
        ).portable()
        card = write_bundle(winner.folder, model, bundle, record)
        stored = runs.artifacts.store_model(bundle, versions.name, record.run_id)
        return versions.register(stored, card, record)
