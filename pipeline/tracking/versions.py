"""A registered model's versions, and its alias `champion`.

The alias moves in one write, which comes last, and only to a version that has just been loaded. So
a kill at any moment leaves it on a model that loads.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import torch
from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from ...models.checkpoint import Card, Model, load_model
from ...models.devices import CPU
from ...models.errors import FewsweepError, InputError, suggest
from ..deployment.model_card import PromotionRecord, model_card
from ..training.scores import Score
from ..training.training_record import pretrained_of
from ..workspace import Workspace, check_name
from .artifacts import CHAMPION, StoredModel, downloaded_model
from .runs import PRETRAINED_TAG, TRIAL_TAG
from .store import DIGEST_TAG, open_registry, registry_uri, require_store

_MODEL_TAG = "fewsweep.model_digest"
_SWEEP_NAME_TAG = "fewsweep.sweep_name"
_TEST_TAG = "fewsweep.test_score"
_EARLIER_TAG = "fewsweep.earlier_champions"


@dataclass(frozen=True)
class Version:
    """A registered version, as its tags describe it. Only those that we registered have tags."""

    model: str
    number: int
    tags: dict[str, str]

    @property
    def sweep(self) -> str | None:
        return self.tags.get(_SWEEP_NAME_TAG)

    @property
    def trial(self) -> int | None:
        return int(self.tags[TRIAL_TAG]) if TRIAL_TAG in self.tags else None

    @property
    def pack_digest(self) -> str | None:
        return self.tags.get(DIGEST_TAG)

    @property
    def pretrained(self) -> str | None:
        return self.tags.get(PRETRAINED_TAG)

    @property
    def test(self) -> Score | None:
        return Score.model_validate_json(self.tags[_TEST_TAG]) if _TEST_TAG in self.tags else None

    @property
    def earlier(self) -> list[int]:
        """The champions before it, oldest first."""
        return json.loads(self.tags.get(_EARLIER_TAG, "[]"))


class Versions:
    """The versions of one registered model."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace, self.name = workspace, check_name(name)
        self._client = open_registry(workspace)

    def champion(self) -> Version | None:
        with _unless_absent():
            if number := self._client.get_registered_model(self.name).aliases.get(CHAMPION):
                return self._get(int(number))
        return None

    def load(self, version: Version, device: torch.device = CPU) -> Model:
        with downloaded_model(self._workspace, f"models:/{self.name}/{version.number}") as folder:
            return load_model(folder, device)

    def find(self, card: Card) -> Version | None:
        """Find the version that is this very model, if it was registered before and still loads."""
        query = f"name = '{self.name}' and tags.`{_MODEL_TAG}` = '{card.digest}'"
        for version in map(_version, self._client.search_model_versions(query)):
            with suppress(InputError):
                self.load(version)
                return version
        return None

    def register(self, stored: StoredModel, card: Card, record: PromotionRecord) -> Version:
        client = self._client
        if not self._exists():
            client.create_registered_model(self.name)
        tags = {
            **stored.tags,
            _MODEL_TAG: card.digest,
            DIGEST_TAG: record.pack_digest,
            _SWEEP_NAME_TAG: record.sweep,
            TRIAL_TAG: str(record.trial),
            "fewsweep.picked_from": str(record.picked_from),
            "fewsweep.settings": json.dumps(record.settings),
            # MLflow's pages cut a tag short, where the two in JSON look the same.
            "val": record.validation.brief,
            "test": record.test.brief,
            "fewsweep.val_score": record.validation.model_dump_json(),
            _TEST_TAG: record.test.model_dump_json(),
            **({PRETRAINED_TAG: pretrained} if (pretrained := pretrained_of(card)) else {}),
        }
        made = client.create_model_version(
            self.name, stored.source, stored.run_id, tags, description=model_card(card, record)
        )
        self.load(version := _version(made))
        return version

    def set_champion(self, version: Version, instead_of: Version | None) -> None:
        earlier = [*instead_of.earlier, instead_of.number] if instead_of else []
        self._move(version, earlier, instead_of)

    def roll_back(self) -> tuple[Version, Version]:
        """Restore the previous champion, skipping deleted versions. Return the old and the new."""
        if (champion := self.champion()) is None:
            names = [model.name for model in self._client.search_registered_models()]
            is_unknown = names and self.name not in names
            remedy = suggest(self.name, names) if is_unknown else "Run `fewsweep promote` first."
            raise InputError(f"The model {self.name!r} has no champion. {remedy}")
        earlier = champion.earlier
        while earlier:
            version = self._get(earlier.pop())
            if version and version.number != champion.number:
                self.load(version)
                self._move(version, earlier, champion)
                return champion, version
        raise InputError(
            f"Version {champion.number} of {self.name!r} has no champion before it to return to."
        )

    def tag(self, version: Version, key: str, value: str) -> None:
        self._client.set_model_version_tag(self.name, str(version.number), key, value)

    def _move(self, version: Version, earlier: list[int], instead_of: Version | None) -> None:
        # The lock is the workspace's, and another machine may share the server.
        now = self.champion()
        if (now and now.number) != (instead_of and instead_of.number):
            raise FewsweepError(
                f"The champion of {self.name!r} changed meanwhile. Run the same command again."
            )
        self.tag(version, _EARLIER_TAG, json.dumps(earlier[-500:]))
        self._client.set_registered_model_alias(self.name, CHAMPION, str(version.number))

    def _get(self, number: int) -> Version | None:
        with _unless_absent():
            return _version(self._client.get_model_version(self.name, str(number)))
        return None

    def _exists(self) -> bool:
        with _unless_absent():
            return bool(self._client.get_registered_model(self.name))
        return False


@contextmanager
def locked_registry(workspace: Workspace, name: str) -> Iterator[Versions]:
    try:
        versions = Versions(workspace, name)
        with FileLock(workspace.root / "registry.lock"):
            yield versions
    except MlflowException as error:
        raise FewsweepError(f"MLflow failed: {error.message}") from error


def rollback(workspace: Workspace, name: str) -> tuple[Version, Version]:
    check_name(name)
    require_store(workspace, registry_uri(workspace))
    with locked_registry(workspace, name) as versions:
        return versions.roll_back()


def _version(found: ModelVersion) -> Version:
    return Version(found.name, int(found.version), dict(found.tags))


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
