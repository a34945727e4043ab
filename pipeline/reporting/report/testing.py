"""Each method's best trial, scored on the test classes."""

from dataclasses import dataclass
from pathlib import Path

from ....models.checkpoint import Model
from ...data.pack import Pack
from ...search.records import Sweep, TrialRecord
from ...training.config import TrialConfig
from ...training.evaluation import evaluate
from ...training.protocols import PROTOCOLS
from ...training.results import Score


@dataclass(frozen=True)
class Result:
    sweep: Sweep
    pack: Pack
    trial: TrialRecord
    config: TrialConfig
    test: Score

    @property
    def rivals(self) -> list[TrialRecord]:
        """The trials that it was picked from, itself included."""
        ours = (self.trial.method, self.trial.pretrained)
        return [trial for trial in self.sweep.trials if (trial.method, trial.pretrained) == ours]


def tested(sweep: Sweep, pack: Pack, trial: TrialRecord, model: Model, cache: Path) -> Result:
    """As its paper tests, if it has a protocol; otherwise on the episodes that `promote` uses."""
    config = TrialConfig.parse(trial.params, model.card.code)
    recipe = config.recipe
    shape, testing = recipe.scoring_shape, PROTOCOLS[recipe.protocol](recipe.shot).testing
    score = evaluate(
        model,
        pack,
        "test",
        shape if recipe.protocol == "none" else shape._replace(queries=testing.queries),
        episodes=testing.episodes,
        repeats=testing.repeats,
        seed=recipe.eval_seed,
        cache=cache,
    )
    return Result(sweep, pack, trial, config, score)
