"""A space's domains, as Optuna holds and draws them."""

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from ....models.settings import Value
from ....search_spaces.space import Range, is_ordered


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


def suggest(trial: optuna.Trial, name: str, domain: list[Value] | Range) -> Value:
    kind = distribution(domain)
    if isinstance(kind, FloatDistribution):
        return trial.suggest_float(name, kind.low, kind.high, log=kind.log)
    if isinstance(kind, IntDistribution):
        number = trial.suggest_int(name, kind.low, kind.high, log=kind.log)
        return domain[number] if isinstance(domain, list) else number
    assert isinstance(domain, list)
    return domain[domain.index(trial.suggest_categorical(name, domain))]  # type: ignore[arg-type]
