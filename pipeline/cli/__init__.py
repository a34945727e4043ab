"""The commands. Heavy imports are made inside them, so that --help is instant."""

import sys

from ..platforms import ON_WINDOWS

if sys.platform == "win32":  # before the imports that would fail there
    sys.exit(f"Error: {ON_WINDOWS}")
