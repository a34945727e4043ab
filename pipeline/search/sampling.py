"""Choosing the next trial's settings."""

import time
import warnings
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler, TPESampler

from ...models.settings import Value
from ...search_spaces.space import Range, Space, is_ordered, nearest
from ..training.config import TrialConfig
from .records import TrialRecord
from .study import Study

_RANDOM_STARTUP_TRIALS = 8

Point = tuple[str, dict[str, Value]]  # a method, and a value for each of its searched keys


def trial_config(space: Space, method: str, point: Mapping[str, Value]) -> TrialConfig:
    values = {"method": method, **space.fixed(method), **point}
    return TrialConfig.parse(values, space.code.get(method))


def default_point(space: Space, method: str) -> dict[str, Value]:
    """The method's defaults, or what is nearest to them in the space."""
    defaults = trial_config(space, method, {}).flat()
    return {key: nearest(domain, defaults[key]) for key, domain in space.searched(method).items()}


class Proposer:
    """Each method's defaults come first; then the grid, or the sampler's draws."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._space = study.record.space

    def propose(self) -> TrialRecord:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            return self._study.ask(self._sampler(len(self._study.trials)), self._draw)

    @cached_property
    def _planned(self) -> list[Point]:
        space = self._space
        defaults = [(method, default_point(space, method)) for method in space.methods]
        if space.sampler != "grid":
            return defaults
        grid = [(method, point) for method in space.methods for point in space.grid(method)]
        return defaults + [point for point in grid if point not in defaults]

    def _sampler(self, number: int) -> BaseSampler:
        # Seeded for each trial: with one seed, a reopened study repeats its start-up points.
        entropy = [int(str(self._space.settings.get("seed", 0))), number]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        if number < len(self._planned):
            method, point = self._planned[number]
            fixed: dict[str, Value] = {"method": method}
            for key, domain in self._space.searched(method).items():
                fixed[self._parameter(method, key)] = stored_value(domain, point[key])
            return PartialFixedSampler(fixed, RandomSampler(seed))
        if self._space.sampler == "random":
            return RandomSampler(seed)
        return TPESampler(
            seed=seed, n_startup_trials=_RANDOM_STARTUP_TRIALS, multivariate=True, group=True
        )

    def _draw(self, trial: optuna.Trial) -> TrialRecord:
        space = self._space
        method = trial.suggest_categorical("method", list(space.methods))
        drawn = {
            key: _suggest(trial, self._parameter(method, key), domain)
            for key, domain in space.searched(method).items()
        }
        return TrialRecord(
            number=trial.number,
            params=trial_config(space, method, drawn).flat(),
            is_default=trial.number < len(space.methods),
            started=time.time(),
        )

    def _parameter(self, method: str, key: str) -> str:
        """Optuna's name for a key. A key that methods share is learned from all their trials."""
        return f"{method}.{key}" if key in self._space.methods[method] else key


def distribution(domain: list[Value] | Range) -> BaseDistribution:
    if isinstance(domain, Range):
        if isinstance(domain.low, int) and isinstance(domain.high, int):
            return IntDistribution(domain.low, domain.high, domain.log)
        return FloatDistribution(domain.low, domain.high, domain.log)
    if is_ordered(domain):
        # By rank, so that the sampler knows 256 lies between 128 and 512.
        return IntDistribution(0, len(domain) - 1)
    return CategoricalDistribution(domain)


def stored_value(domain: list[Value] | Range, value: Value) -> Value:
    """As Optuna holds it."""
    return domain.index(value) if isinstance(domain, list) and is_ordered(domain) else value


def _suggest(trial: optuna.Trial, name: str, domain: list[Value] | Range) -> Value:
    kind = distribution(domain)
    if isinstance(kind, FloatDistribution):
        return trial.suggest_float(name, kind.low, kind.high, log=kind.log)
    if isinstance(kind, IntDistribution):
        number = trial.suggest_int(name, kind.low, kind.high, log=kind.log)
        return domain[number] if isinstance(domain, list) else number
    assert isinstance(domain, list)
    return domain[domain.index(trial.suggest_categorical(name, domain))]  # type: ignore[arg-type]
