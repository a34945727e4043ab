"""Registering a sweep's best checkpoint and making it the champion."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from ...models.checkpoint import CARD, WEIGHTS, Model, load_model
from ...models.errors import InputError
from ..data.episodes import require_fit
from ..data.pack import Pack
from ..data.storage import LocalFolder
from ..data.transfer import open_pack, require_pack
from ..search.records import Sweep, TrialRecord
from ..search.retrieval import copy_checkpoint, sweep_pack
from ..search.stored import read_sweep
from ..training.evaluation import evaluate
from ..training.results import Score
from ..training.runtime import best_device
from ..training.state import training_record
from ..workspace import Workspace, check_name
from .registry import CHAMPION
from .runs import DIGEST_TAG, TRIAL_TAG, SweepRuns, run_name

TEST_EPISODES = 600

_WEIGHTS_TAG = "fewsweep.weights_sha256"
_TEST_TAG = "fewsweep.test_score"


@dataclass(frozen=True)
class Promotion:
    model: str
    version: int
    promoted: bool  # whether this call moved the alias
    trial: TrialRecord
    test: Score
    pack_digest: str


def promote(
    workspace: Workspace,
    name: str,
    model_name: str | None = None,
    pack: str | None = None,
    storage: str | None = None,
) -> Promotion:
    """Validation alone picks the checkpoint. The test classes are read after the alias moves."""
    model_name = check_name(model_name or name)
    with tempfile.TemporaryDirectory() as scratch:
        sweep, best = _copy_best(workspace, name, storage, Path(scratch))
        data = _pack(workspace, sweep, pack)
        return _promote(workspace, sweep, best, Path(scratch), data, model_name)


def _copy_best(
    workspace: Workspace, name: str, storage: str | None, folder: Path
) -> tuple[Sweep, TrialRecord]:
    """A live driver may replace the best trial, and remove it, between the two reads."""
    tried = None
    while (best := (sweep := read_sweep(workspace, name, storage)).best) and best != tried:
        if copy_checkpoint(workspace, sweep, best.number, folder):
            return sweep, best
        tried = best
    if tried:
        raise InputError(
            f"The checkpoint of trial {tried.number}, the best of {name!r}, is missing from "
            f"{sweep.record.storage or workspace.root}. Restore its folder."
        )
    raise InputError(
        f"The sweep {name!r} has no complete trial to promote. See `fewsweep status {name}`, and "
        "run the sweep further."
    )


def _pack(workspace: Workspace, sweep: Sweep, moved_to: str | None) -> Pack:
    if moved_to is None:
        return sweep_pack(workspace, sweep)[1]
    pack = open_pack(moved_to, workspace.cache)
    require_pack(LocalFolder(pack.folder), sweep.record.pack_digest)
    return pack


def _promote(
    workspace: Workspace, sweep: Sweep, best: TrialRecord, folder: Path, data: Pack, model_name: str
) -> Promotion:
    model = load_model(folder, best_device())
    recipe = training_record(model.card).recipe
    require_fit(data, "test", recipe.scoring_shape)

    with FileLock(workspace.root / "registry.lock"):
        runs = SweepRuns(workspace, sweep)
        client = runs.client
        if sweep.driver:
            runs.write_trial(best, best.state)  # the driver is at work on the others
        else:
            runs.write(sweep)
        champion = _champion_version(client, model_name)
        version = _registered(client, model_name, model) or _register(
            client, model_name, runs.run_id(best.number), folder, model, sweep, best
        )
        promoted = champion != int(version.version)
        if promoted:
            client.set_registered_model_alias(model_name, CHAMPION, version.version)
        if _TEST_TAG in version.tags:
            test = Score.model_validate_json(version.tags[_TEST_TAG])
        else:
            test = evaluate(
                model,
                data,
                "test",
                recipe.scoring_shape,
                episodes=TEST_EPISODES,
                seed=recipe.eval_seed,
                cache=workspace.cache,
            )
            client.set_model_version_tag(
                model_name, version.version, _TEST_TAG, test.model_dump_json()
            )
    return Promotion(model_name, int(version.version), promoted, best, test, data.manifest.digest)


def _champion_version(client: MlflowClient, name: str) -> int | None:
    """Creates the registered model if there is none."""
    try:
        aliases = client.get_registered_model(name).aliases
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        aliases = client.create_registered_model(name).aliases
    return int(aliases[CHAMPION]) if CHAMPION in aliases else None


def _registered(client: MlflowClient, name: str, model: Model) -> ModelVersion | None:
    """The version that has these very weights, if they were registered before."""
    query = f"name = '{name}' and tags.`{_WEIGHTS_TAG}` = '{model.card.weights_sha256}'"
    return next(iter(client.search_model_versions(query)), None)


def _register(
    client: MlflowClient,
    name: str,
    run_id: str,
    folder: Path,
    model: Model,
    sweep: Sweep,
    trial: TrialRecord,
) -> ModelVersion:
    for file in (CARD, WEIGHTS):
        client.log_artifact(run_id, str(folder / file), "model")
    flavours = {"fewsweep": {"format_version": model.card.version, "card": CARD}}
    client.log_text(
        run_id, yaml.safe_dump({"flavors": flavours, "run_id": run_id}), "model/MLmodel"
    )
    return client.create_model_version(
        name,
        source=f"{client.get_run(run_id).info.artifact_uri}/model",
        run_id=run_id,
        tags={
            _WEIGHTS_TAG: model.card.weights_sha256,
            DIGEST_TAG: sweep.record.pack_digest,
            TRIAL_TAG: str(trial.number),
        },
        description=f"Trial `{run_name(trial)}` of `{sweep.name}`. Validation: {trial.score}.",
    )
