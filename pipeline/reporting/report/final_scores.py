"""Each method's best trial, scored on the test classes."""

from dataclasses import dataclass
from pathlib import Path

from ....models.checkpoint import Model
from ...data.pack import Pack
from ...search.records import Sweep, TrialRecord
from ...training.config import TrialConfig
from ...training.evaluation import read_test_classes
from ...training.scores import Score


@dataclass(frozen=True)
class ScoredTrial:
    """A method's best trial in a sweep, with its score on the test classes."""

    sweep: Sweep
    pack: Pack
    trial: TrialRecord
    config: TrialConfig
    test: Score

    @property
    def competing_trials(self) -> list[TrialRecord]:
        """The trials that it was picked from, itself included."""
        ours = (self.trial.method, self.trial.pretrained)
        return [trial for trial in self.sweep.trials if (trial.method, trial.pretrained) == ours]


def score_on_test(
    sweep: Sweep, pack: Pack, trial: TrialRecord, model: Model, cache: Path
) -> ScoredTrial:
    config = TrialConfig.from_stored(trial.params, model.card.code)
    return ScoredTrial(sweep, pack, trial, config, read_test_classes(model, pack, cache).score)
