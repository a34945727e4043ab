"""The command line."""

import sys

from ..environment import ON_WINDOWS

if sys.platform == "win32":  # before the imports that would fail there
    sys.exit(f"Error: {ON_WINDOWS}")
