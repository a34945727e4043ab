"""The table of methods, and the rows of the two papers' tables."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import create_model

from .errors import InputError, suggest
from .method_code import MethodCode
from .method_files import load_method, names_a_file, read_method
from .methods.base import Method
from .settings import Value

# Each method's class, by its name, which is also that of its file in `methods/`.
_CLASSES = {
    "lrpabn": "LRPABN",
    "pabn": "PABN",
    "ndpnet": "NDPNet",
    "matchingnet": "MatchingNet",
    "protonet": "ProtoNet",
    "relationnet": "RelationNet",
    "gnn": "GNN",
    "covamnet": "CovaMNet",
    "dn4": "DN4",
    "pcm": "PCM",
    "atlnet": "ATLNet",
    "frn": "FRN",
    "bifrn": "BiFRN",
    "prototypes": "Prototypes",
    "hybrid": "Hybrid",
}


class PaperRow(NamedTuple):
    label: str  # as the paper prints it
    method: str
    settings: dict[str, Value]


def _aligned(label: str, method: str, transform: str, loss: str, **more: Value) -> PaperRow:
    return PaperRow(label, method, {"transform": transform, "alignment_loss": loss, **more})


_UNPROJECTED: dict[str, Value] = {"projection": False, "standardise": "none"}

ROWS: dict[str, PaperRow] = {
    "pabn_wo": _aligned("PABN w/o", "pabn", "none", "none"),
    "pabn_niv": _aligned("PABN niv", "pabn", "none", "niv"),
    "pabn_cpt": _aligned("PABN cpt", "pabn", "none", "cpt"),
    "pabn+_niv": _aligned("PABN+ niv", "pabn", "shared", "niv"),
    "pabn+_cpt": _aligned("PABN+ cpt", "pabn", "shared", "cpt"),
    "pabn+_cos": _aligned("PABN+ cos", "pabn", "shared", "cos"),
    "pabn_new": _aligned("PABN new", "pabn", "shared", "cpt", pooling="full_rank"),
    "lrpabn_wo": _aligned("LRPABN (Table V)", "lrpabn", "none", "none"),
    "lrpabn_only_cpt": _aligned("LRPABN only_cpt", "lrpabn", "none", "cpt"),
    "lrpabn_niv": _aligned("LRPABN niv", "lrpabn", "shared", "niv"),
    "lrpabn_cpt": _aligned("LRPABN cpt", "lrpabn", "shared", "cpt"),
    "lrpabn_cpt_alexnet": _aligned(
        "LRPABN cpt:AlexNet", "lrpabn", "shared", "cpt", encoder="alexnet"
    ),
    "pcm_alexnet": PaperRow("PCM:AlexNet", "pcm", {"encoder": "alexnet"}),
    "conv64f_ndpsm": PaperRow("Conv-64F + NDP-SM", "ndpnet", {"encoder": "conv64f"}),
    "fraenet": PaperRow("FRaENet", "ndpnet", _UNPROJECTED),
    "ndpnet_cos": PaperRow("NDPNet_Cos", "ndpnet", {"similarity": "cosine"}),
    "gk_fraenet": PaperRow("GK_FRaENet", "ndpnet", {**_UNPROJECTED, "similarity": "gaussian"}),
}


class _Methods(Mapping[str, type[Method]]):
    """A method is imported when it is looked up, so that an export need not carry the others."""

    def __getitem__(self, name: str) -> type[Method]:
        class_name = _CLASSES[name]
        return getattr(import_module(f".methods.{name}", __package__), class_name)

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASSES)

    def __len__(self) -> int:
        return len(_CLASSES)


METHODS = _Methods()

# Other labels that the papers print, as `_letters` reduces them.
_ALIASES = {
    "pnet": "protonet",
    "dn4conv4": "dn4",
    "lrpabncptconv4": "lrpabncpt",
    "conv64f+ndpsm": "conv64fndpsm",
}


def find_method(name: str, folder: Path = Path()) -> type[Method]:
    """Find a method, a paper's row, or a user's file, which is looked for from `folder`."""
    name = name.strip()
    if names_a_file(name):
        return read_method(name, folder)
    known = [*METHODS, *ROWS]
    wanted = _ALIASES.get(_letters(name), _letters(name))
    for key in known:
        if _letters(key) == wanted:
            return METHODS[key] if key in METHODS else _row_method(key)
    if (folder / f"{name}.py").is_file():
        raise InputError(f"Unknown method {name!r}. For your own file, write {name}.py.")
    raise InputError(f"Unknown method {name!r}. {suggest(name.lower(), known)}")


def stored_method(name: str, code: MethodCode | None) -> type[Method]:
    """Find the method of a sweep or a model, which carries any user's code with it."""
    return load_method(code) if code else find_method(name)


def _letters(name: str) -> str:
    """Simplify a name, so that `ATL-Net` and `PABN_w/o` can be typed as the papers print them."""
    return re.sub(r"[\s_:/-]", "", name.lower())


@cache
def _row_method(name: str) -> type[Method]:
    row = ROWS[name]
    base = METHODS[row.method]
    fields: dict[str, Any] = {
        key: (base.model_fields[key].rebuild_annotation(), value)
        for key, value in row.settings.items()
    }
    kind = create_model(name, __base__=base, __doc__=row.label, **fields)
    kind.name = name
    return kind
