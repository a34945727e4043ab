"""Reading YAML as people type it, and ranges and sweep files as W&B, Optuna and Ray write them."""

import ast
import logging
import math
import re
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import IO, Any

import yaml

from ..models.errors import InputError, listing, suggest
from ..models.method_files import names_a_file
from ..models.settings import Value

log = logging.getLogger(__name__)

MAX_BYTES = 100_000
_MERGE = "<<"
MAX_STEPS = 1000
_LOG_STEPS = 32  # points of a logarithmic range, before they are rounded to its step
_FIELDS = {
    **dict.fromkeys(("low", "min", "lower"), "low"),
    **dict.fromkeys(("high", "max", "upper"), "high"),
    **dict.fromkeys(("values", "choices", "categories", "choice", "grid_search"), "values"),
    **dict.fromkeys(("distribution", "type", "name"), "kind"),
    **{field: field for field in ("value", "log", "step", "q")},
}
# A distribution's name, without its library's prefix, suffix and underscores.
_LINEAR = {"uniform", "float", "int", "intuniform", "quniform", "discreteuniform", "qrandint"}
_LOGARITHMIC = {"loguniform", "qloguniform", "intloguniform", "qlograndint"}
_LOGARITHMIC |= {"loguniformvalues", "qloguniformvalues"}
_BELOW_HIGH = {"randint": False, "lograndint": True}  # Ray's, to whether it is logarithmic
_CHOICES = {"categorical", "choice", "gridsearch", "constant"}
_CALL = re.compile(r"[\w.]+\(.*\)", re.DOTALL)
_SAMPLERS = {"bayes": "tpe", "random": "random", "grid": "grid"}
# These say how W&B starts a program and files its runs, which fewsweep does itself.
_IDLE = ("program", "command", "name", "description", "project", "entity", "controller")
WANDB_SECTIONS = ("method", "metric", "parameters", "early_terminate", "run_cap", *_IDLE)


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for its setting to read, so `1e-4` and `no` keep their meaning."""

    def __init__(self, stream: bytes | IO[bytes]) -> None:
        super().__init__(stream)
        self.aliased: list[yaml.Node] = []

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias and node:
            self.aliased.append(node)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = plain_key(str(self.construct_scalar(key_node)))
            line = key_node.start_mark.line + 1
            value = self.construct_object(value_node, deep)
            if key == _MERGE:
                for each in value if isinstance(value, list) else [value]:
                    merged = as_mapping(each, f"what {_MERGE} takes on line {line}") | merged
            elif key in mapping:
                raise InputError(f"{key!r} is given a second time on line {line}. Keep one.")
            else:
                mapping[key] = value
        return merged | mapping


def load_document(stream: bytes | IO[bytes], sections: Collection[str] = ()) -> Any:
    """Parse YAML, leaving out any section that is only an anchor and is not among `sections`."""
    loader = _TextLoader(stream)
    if (root := loader.get_single_node()) is None:
        return None
    if isinstance(root, yaml.MappingNode):
        root.value = [
            (key, value)
            for key, value in root.value
            if value not in loader.aliased or plain_key(str(key.value)) in (*sections, _MERGE)
        ]
    return loader.construct_document(root)


def plain_key(key: str) -> str:
    """Put a key in lower case with underscores, unless it names a file."""
    key = key.strip()
    return key if names_a_file(key) else re.sub(r"[\s-]+", "_", key.lower())


def as_mapping(given: Any, where: str) -> dict[str, Any]:
    """Return a section as a mapping. An empty one, or `none`, has no keys."""
    if given is None or (isinstance(given, str) and given.lower() in ("", "~", "null", "none")):
        return {}
    if not isinstance(given, dict):
        raise InputError(f"{where} must hold lines of `key: value`.")
    return given


def as_scalar(key: str, given: Any) -> Value:
    """Return a single value, and refuse a list or a mapping."""
    if isinstance(given, list | dict):
        raise InputError(f"{key} has a list or a mapping where a single value belongs.")
    return given


def in_our_spelling(key: str, given: Any, is_wandb: bool = False) -> Any:
    """Turn another library's domain into a value, a list, or `low`, `high` and `log`."""
    if isinstance(given, str) and _CALL.fullmatch(given.strip()):
        given = _call(key, given.strip())
    if not isinstance(given, dict):
        return given
    if isinstance(attributes := given.get("attributes"), dict):  # Optuna's distribution_to_json
        given = {"name": given.get("name", "")} | attributes
    given = {
        k: v for k, v in given.items() if k != "step" or str(v).lower() not in ("null", "none")
    }
    if given.get("name") == key:  # as Ax and others repeat it
        del given["name"]
    fields = {_FIELDS.get(name, name): value for name, value in given.items()}
    kind = _kind(str(fields.pop("kind", "")))
    if len(fields) == 1 and fields.keys() <= {"value", "values"} and kind in ("", *_CHOICES):
        (values,) = fields.values()
        return as_scalar(key, values) if "value" in fields else values
    if kind not in ("", *_LINEAR, *_LOGARITHMIC, *_BELOW_HIGH, *_CHOICES):
        raise InputError(
            f"{key} has the distribution {kind!r}. Give a uniform or a log-uniform one."
        )
    is_once = len(fields) + bool(kind) == len(given)
    if not is_once or not {"low", "high"} <= fields.keys() <= {"low", "high", "log", "step", "q"}:
        raise InputError(
            f"the range of {key} takes low, high and, optionally, log or step. A choice takes "
            f"values alone. This has {listing(given)}."
        )
    if kind in ("loguniform", "qloguniform") and (is_wandb or {"distribution", "min"} <= {*given}):
        fields |= _exponents(key, fields)
    if kind in _BELOW_HIGH:
        fields["high"] = str(_number(key, fields["high"]) - 1)
    if kind in _LOGARITHMIC or _BELOW_HIGH.get(kind):
        fields["log"] = "true"
    if kind.startswith("q") and not fields.keys() & {"step", "q"}:
        if _number(key, fields["high"]) - _number(key, fields["low"]) < 1:
            raise InputError(f"the range of {key} is narrower than its step of 1. Give it a `q`.")
        fields["q"] = "1"
    return _stepped(key, fields) if fields.keys() & {"step", "q"} else fields


def _kind(name: str) -> str:
    plain = re.sub(r"[\W_]", "", name.lower().rpartition(".")[2])
    return plain.removeprefix("suggest").removesuffix("distribution")


def _call(key: str, text: str) -> Any:
    """Parse a call such as `tune.loguniform(1e-4, 1e-2)`, without running it."""
    try:
        call = ast.parse(text, mode="eval").body
        assert isinstance(call, ast.Call)
        arguments = list(map(_literal, call.args))
        keywords = {str(each.arg): _literal(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, TypeError, AssertionError):
        raise InputError(f"{key}: {text} is not a distribution with plain values.") from None
    name = ast.unparse(call.func)
    if "suggest" in name and keywords.pop("name", None) is None:
        arguments = arguments[1:]  # the key again
    if (kind := _kind(name)) in _CHOICES and arguments:
        return {"values": arguments[0] if isinstance(arguments[0], list) else arguments}
    step = "q" if kind.startswith("q") else "step"
    if len(arguments) > 3 or (len(arguments) == 3 and "log" in kind and step == "step"):
        raise InputError(
            f"{key}: {text} has too many values. Give low, high and, optionally, step."
        )
    return {"type": kind} | dict(zip(("low", "high", step), arguments, strict=False)) | keywords


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_literal, node.elts))
    return node.id if isinstance(node, ast.Name) else str(ast.literal_eval(node))


def _number(key: str, given: Any) -> Decimal:
    with suppress(InvalidOperation):
        number = Decimal(str(as_scalar(key, given)))
        if number.is_finite() and abs(number.adjusted()) < 99:
            return number
    raise InputError(f"the range of {key} has {given!r} where a number belongs.")


def _exponents(key: str, fields: dict[str, Any]) -> dict[str, str]:
    """Return the ends of W&B's `log_uniform`, which is given their natural logarithms."""
    low, high = (float(_number(key, fields[end])) for end in ("low", "high"))
    if 0 < low < 1 or high > 20:
        raise InputError(
            f"to W&B, the log_uniform of {key} runs from e^{low:g} to e^{high:g}. If those are the "
            "values themselves, write log_uniform_values."
        )
    return {"low": f"{math.exp(low):.6g}", "high": f"{math.exp(high):.6g}"}


def _stepped(key: str, fields: dict[str, Any]) -> Any:
    """List a range's values. Optuna's `step` counts from the low end, and `q` gives multiples."""
    low, high = _number(key, fields["low"]), _number(key, fields["high"])
    step = _number(key, fields.get("step", fields.get("q")))
    is_log = str(fields.get("log")).lower() in ("true", "yes", "on", "1")
    first = low if "step" in fields else math.ceil(low / step) * step if step > 0 else low
    if step <= 0 or first > high or (is_log and low <= 0):
        raise InputError(
            f"the range of {key} has no values from {low} to {high} in steps of {step}."
        )
    count = int((high - first) / step) + 1
    if count > MAX_STEPS and step == 1 and first % 1 == 0:
        return {"low": str(first), "high": str(high), "log": str(is_log)}
    if is_log:
        points = (low * (high / low) ** (Decimal(n) / _LOG_STEPS) for n in range(_LOG_STEPS + 1))
        places = sorted({min(max(round((p - first) / step), 0), count - 1) for p in points})
    elif count > MAX_STEPS:
        raise InputError(f"the range of {key} has over {MAX_STEPS:,} steps. Leave the step out.")
    else:
        places = list(range(count))
    return [f"{(first + place * step).normalize():f}" for place in places]


def from_wandb(sections: dict[str, Any]) -> dict[str, Any]:
    """Turn the sections of a Weights & Biases sweep file into those of a space."""
    if name := next((name for name in sections if name not in WANDB_SECTIONS), None):
        raise InputError(f"W&B's files have no section {name!r}. {suggest(name, WANDB_SECTIONS)}")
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
