"""Each method's best trial, scored on the test classes."""

from dataclasses import dataclass
from pathlib import Path

from ....models.checkpoint import Model
from ...data.pack import Pack
from ...search.study.records import Sweep, TrialRecord
from ...training.config import TrialConfig
from ...training.evaluation import evaluate
from ...training.protocols import PROTOCOLS
from ...training.scores import Score


@dataclass(frozen=True)
class ScoredTrial:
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
    """Score as the trial's protocol tests. With none, use the episodes that `promote` uses."""
    config = TrialConfig.from_stored(trial.params, model.card.code)
    task, recipe = config.task, config.recipe
    shape, testing = task.shape(pack, "test"), PROTOCOLS[recipe.protocol](task.shot).testing
    score = evaluate(
        model,
        pack,
        "test",
        shape if recipe.protocol == "none" else shape._replace(queries=testing.queries),
        episodes=testing.episodes,
        repeats=testing.repeats,
        seed=task.eval_seed,
        cache=cache,
    )
    return ScoredTrial(sweep, pack, trial, config, score)
