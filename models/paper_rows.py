"""The rows of the two papers' tables, by name. Each is a method with other defaults."""

from typing import NamedTuple

from .settings import Value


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
