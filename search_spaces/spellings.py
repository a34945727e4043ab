"""Ranges and choices as W&B, Optuna and Ray write them, turned into ours."""

import ast
import math
import re
from decimal import Decimal, InvalidOperation
from typing import Any

from ..models.errors import InputError, listing
from .documents import as_scalar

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


def in_our_spelling(key: str, given: Any, is_wandb: bool = False) -> Any:
    """A value, a list, or a mapping of `low`, `high` and `log`."""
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
    """Such as `tune.loguniform(1e-4, 1e-2)`. It is parsed, and never run."""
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
    try:
        if (number := Decimal(str(as_scalar(key, given)))).is_finite() and abs(
            number.adjusted()
        ) < 99:
            return number
    except InvalidOperation:
        pass
    raise InputError(f"the range of {key} has {given!r} where a number belongs.")


def _exponents(key: str, fields: dict[str, Any]) -> dict[str, str]:
    """W&B's `log_uniform` takes the natural logarithms of its ends."""
    low, high = (float(_number(key, fields[end])) for end in ("low", "high"))
    if 0 < low < 1 or high > 20:
        raise InputError(
            f"to W&B, the log_uniform of {key} runs from e^{low:g} to e^{high:g}. If those are the "
            "values themselves, write log_uniform_values."
        )
    return {"low": f"{math.exp(low):.6g}", "high": f"{math.exp(high):.6g}"}


def _stepped(key: str, fields: dict[str, Any]) -> Any:
    """Optuna's `step` counts from the low end. W&B's and Ray's `q` gives its multiples."""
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
