"""Choosing the next trial's settings."""

import time
import warnings
from functools import cached_property

import numpy as np
import optuna
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler, TPESampler

from ....models.settings import Value
from ....search_spaces.points import Point, distinct_points, known_points, trial_config
from ....search_spaces.space import nearest
from .defaults import with_defaults
from .distributions import stored_value, suggest
from .optuna_study import Study
from .own_trials import draw_point, next_method
from .records import TrialRecord
from .sharing import must_wait, searches_tuning, taken_from_best

_RANDOM_STARTUP_TRIALS = 8


class TrialSampler:
    """Each method's defaults, then the listed points, then the grid or the sampler's draws."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._space = with_defaults(study.record.space, study.record.defaults)

    def propose(self) -> TrialRecord:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            return self._study.ask(self._sampler(len(self._study.trials)), self._draw)

    @cached_property
    def known_points(self) -> list[tuple[str, Point]]:
        return known_points(self._space)

    @cached_property
    def _planned(self) -> list[tuple[str, Point]]:
        """The trials that are not drawn."""
        space = self._space
        gridded = space.methods if space.sampler == "grid" else {}
        return distinct_points(self.known_points + [(m, p) for m in gridded for p in space.grid(m)])

    def must_wait(self) -> bool:
        """Whether the next trial is better drawn once a running one has ended."""
        trials = self._study.trials.values()
        return (
            len(trials) >= len(self._planned)
            and searches_tuning(self._space)
            and must_wait(trials, self._study.record.target)
        )

    def _sampler(self, number: int) -> BaseSampler:
        # Seeded for each trial: with one seed, a reopened study repeats its start-up points.
        entropy = [int(str(self._space.settings.get("seed", 0))), number]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        space, trials = self._space, self._study.trials.values()
        if number < len(self._planned):
            method, point = self._planned[number]
        elif searches_tuning(space):
            # The tuning matters most, and is the same for all methods, so all trials model it.
            tpe = TPESampler(
                seed=seed, n_startup_trials=_RANDOM_STARTUP_TRIALS, multivariate=True, group=True
            )
            drawn, target = number - len(self._planned), self._study.record.target
            taken = taken_from_best(space, trials, drawn, target, seed)
            return PartialFixedSampler(self._as_stored(taken), tpe)
        elif space.sampler == "random" or number < _RANDOM_STARTUP_TRIALS:
            return RandomSampler(seed)
        else:
            method = next_method(space, trials)
            point = draw_point(space, method, trials, seed)
        return PartialFixedSampler(self._as_stored({"method": method} | point), RandomSampler(seed))

    def _as_stored(self, settings: dict[str, Value]) -> dict[str, Value]:
        """Those that are searched, under Optuna's names, for their method or else for any."""
        methods = [str(settings["method"])] if "method" in settings else self._space.methods
        fixed = {key: settings[key] for key in settings.keys() & {"method"}}
        for method in methods:
            for key, domain in self._space.searched(method).items():
                if key in settings:
                    value = nearest(domain, settings[key])
                    fixed[self._parameter(method, key)] = stored_value(domain, value)
        return fixed

    def _draw(self, trial: optuna.Trial) -> TrialRecord:
        space = self._space
        method = trial.suggest_categorical("method", list(space.methods))
        drawn = {
            key: suggest(trial, self._parameter(method, key), domain)
            for key, domain in space.searched(method).items()
        }
        return TrialRecord(
            number=trial.number,
            params=trial_config(space, method, drawn).flat(),
            is_default=trial.number < len(space.methods),
            started=time.time(),
        )

    def _parameter(self, method: str, key: str) -> str:
        """Optuna's name for a key."""
        return f"{method}.{key}" if key in self._space.methods[method] else key
