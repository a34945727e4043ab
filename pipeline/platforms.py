"""The commands need POSIX's signals and locks. Importing this needs neither."""

import sys

from ..models.errors import FewsweepError

ON_WINDOWS = (
    "fewsweep needs Linux or macOS. On Windows, install it inside WSL (`wsl --install`), "
    "where NVIDIA's GPUs work too."
)


def require_posix() -> None:
    if sys.platform == "win32":
        raise FewsweepError(ON_WINDOWS)
