"""The table of methods."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import create_model

from .errors import InputError, suggest
from .method_code import MethodCode
from .method_files import load_method, names_a_file, read_method
from .methods.atlnet import ATLNet
from .methods.base import Method
from .methods.bifrn import BiFRN
from .methods.covamnet import CovaMNet
from .methods.dn4 import DN4
from .methods.frn import FRN
from .methods.gnn import GNN
from .methods.hybrid import Hybrid
from .methods.lrpabn import LRPABN
from .methods.matchingnet import MatchingNet
from .methods.ndpnet import NDPNet
from .methods.pabn import PABN
from .methods.pcm import PCM
from .methods.protonet import ProtoNet
from .methods.prototypes import Prototypes
from .methods.relationnet import RelationNet
from .paper_rows import ROWS

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (
        *(LRPABN, PABN, NDPNet),
        *(MatchingNet, ProtoNet, RelationNet, GNN, CovaMNet, DN4, PCM, ATLNet),
        *(FRN, BiFRN, Prototypes, Hybrid),
    )
}

# Other labels that the papers print, as `_letters` reduces them.
_ALIASES = {
    "pnet": "protonet",
    "dn4conv4": "dn4",
    "lrpabncptconv4": "lrpabncpt",
    "conv64f+ndpsm": "conv64fndpsm",
}


def find_method(name: str, folder: Path = Path()) -> type[Method]:
    """A method, a paper's row, or a user's file, which is looked for from `folder`."""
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
    """The method of a sweep or a model, which carries a user's code with it."""
    return load_method(code) if code else find_method(name)


def _letters(name: str) -> str:
    """So that `ATL-Net` and `PABN_w/o` can be typed as the papers print them."""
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
