"""How a pretrained encoder is named. Importing this loads no PyTorch."""

from pathlib import Path

CONFIG = "config.json"
PRETRAINED_SIZE = 224  # of the images that most were trained on
CAVEAT = "Pretraining may have seen these classes, so such scores do not compare with the papers'."

_PREFIXES = ("timm:", "hf:")


def is_pretrained(encoder: object) -> bool:
    return str(encoder).lower().startswith(_PREFIXES)


def pretrained_name(text: str) -> str | None:
    """Spell an encoder as `timm:NAME` or `hf:NAME`, or return None if it is not pretrained.

    A folder is made absolute, because trials run in other directories.
    """
    library, _, name = text.partition(":") if is_pretrained(text) else ("hf", "", text)
    name = name.strip()
    if name and (Path(name).expanduser() / CONFIG).is_file():
        return f"{library.lower()}:{Path(name).expanduser().resolve()}"
    return f"{library.lower()}:{name}" if name and is_pretrained(text) else None
