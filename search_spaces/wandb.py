"""A sweep file of Weights & Biases, as a space."""

import logging
from typing import Any

from ..models.errors import InputError, suggest
from .documents import as_mapping, as_scalar
from .spellings import in_our_spelling

log = logging.getLogger(__name__)

_SAMPLERS = {"bayes": "tpe", "random": "random", "grid": "grid"}
# These say how W&B starts a program and files its runs, which fewsweep does itself.
_IDLE = ("program", "command", "name", "description", "project", "entity", "controller")
SECTIONS = ("method", "metric", "parameters", "early_terminate", "run_cap", *_IDLE)


def from_wandb(sections: dict[str, Any]) -> dict[str, Any]:
    for name in sections.keys() - {*SECTIONS}:
        raise InputError(f"Unknown section {name!r}, for W&B. {suggest(name, SECTIONS)}")
    method = str(as_scalar("method", sections.get("method", "bayes"))).strip().lower()
    if method not in _SAMPLERS:
        raise InputError(f"W&B's method is {method!r}. {suggest(method, _SAMPLERS)}")
    metric = str(as_mapping(sections.get("metric"), "metric").get("name", "accuracy")).lower()
    if "acc" not in metric or "test" in metric or "train" in metric:
        log.warning("A sweep maximises the validation accuracy, whatever its `metric` says.")
    parameters = as_mapping(sections["parameters"], "parameters")
    stopping = as_mapping(sections.get("early_terminate"), "early_terminate")
    return {
        "sampler": _SAMPLERS[method],
        "pruning": "asha" if stopping else "none",
        "settings": {key: in_our_spelling(key, given, True) for key, given in parameters.items()},
    }
