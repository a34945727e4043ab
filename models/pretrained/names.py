"""How a pretrained encoder is named. Importing this loads no PyTorch."""

import re
from pathlib import Path

CONFIG = "config.json"
PRETRAINED_SIZE = 224  # of the images that most were trained on
CAVEAT = "Pretraining may have seen these classes, so such scores do not compare with the papers'."

_PREFIXES = ("timm:", "hf:", "hf-hub:", "hf_hub:", "local-dir:")
# How timm itself names a repository or a folder.
_TIMMS_SOURCE = re.compile(r"^(timm:\s*)?(hf[-_]hub|local-dir):", re.IGNORECASE)


def is_pretrained(encoder: object) -> bool:
    return str(encoder).lower().startswith(_PREFIXES)


def pretrained_name(text: str) -> str | None:
    """Spell an encoder as `timm:NAME` or `hf:NAME`, or return None if it is not pretrained.

    A folder is made absolute, because trials run in other directories.
    """
    text = _TIMMS_SOURCE.sub("timm:", text)
    library, _, name = text.partition(":") if is_pretrained(text) else ("hf", "", text)
    name = name.strip()
    if name and (Path(name).expanduser() / CONFIG).is_file():
        return f"{library.lower()}:{Path(name).expanduser().resolve()}"
    return f"{library.lower()}:{name}" if name and is_pretrained(text) else None
