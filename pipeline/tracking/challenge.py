"""What a new sweep must know of the champion before it trains, so that the two can be compared."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from ...models.checkpoint import Card, load_model
from ...models.devices import CPU
from ...models.errors import InputError
from ..data.pack import Pack
from ..data.splits import EarlierSplit
from ..deployment.export import stored_record
from ..search.lookup import find_sweep
from ..search.records import SweepRequest
from ..search.retrieval import sweep_pack
from ..training.settings import Task
from ..workspace import Workspace
from .artifacts import champion_uri, downloaded_model
from .promotion import why_incomparable
from .store import is_workspaces, registry_uri
from .versions import locked_registry


@dataclass(frozen=True)
class Champion:
    uri: str
    card: Card
    split: EarlierSplit | None  # None if fewsweep did not promote it

    @classmethod
    def find(cls, workspace: Workspace, name: str, force: bool) -> Self | None:
        """Load a model's champion, if it has one. Without `force`, it must load."""
        if is_workspaces(workspace, registry_uri(workspace)) and not workspace.mlflow_db.is_file():
            return None
        with locked_registry(workspace, name) as versions:
            if versions.champion() is None:
                return None
        uri = champion_uri(name)
        try:
            with downloaded_model(workspace, uri) as folder:
                card, record = load_model(folder, CPU).card, stored_record(folder)
        except InputError as error:
            if force:
                return None
            raise _refusal(uri, f"the champion does not load ({str(error).rstrip('.')})") from None
        return cls(uri, card, EarlierSplit(record.pack_digest, record.classes) if record else None)

    def require_comparable(self, task: Task, pack: Pack) -> None:
        if obstacle := why_incomparable(task, self.card, pack):
            raise _refusal(self.uri, obstacle)


def _refusal(uri: str, obstacle: str) -> InputError:
    return InputError(
        f"This sweep could not be compared with {uri}, since {obstacle}. Change that, or give "
        "another --model to keep both, or --force to replace the champion unmeasured."
    )


def split_to_keep(
    workspace: Workspace, request: SweepRequest, champion: Champion | None
) -> EarlierSplit | None:
    """Choose the champion's split, or else that of the sweep to start from.

    A sweep that has begun keeps its own, so that it resumes whatever has become of those two.
    """
    if champion is None and request.start_from is None:
        return None
    return (
        _split_of(workspace, request.name, request.storage)
        or (champion.split if champion else None)
        or _split_of(workspace, request.start_from, request.storage)
    )


def _split_of(workspace: Workspace, name: str | None, storage: str | None) -> EarlierSplit | None:
    if name is None:
        return None
    sweep = find_sweep(workspace, name, None if workspace.study(name).is_file() else storage)
    if sweep and sweep.trials:
        with suppress(InputError):  # its pack has been deleted
            return EarlierSplit.of(sweep_pack(workspace, sweep)[1].manifest)
    return None
