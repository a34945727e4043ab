"""Speed and memory, each beside its baseline. docs/results.md has the figures."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path

ROOT = Path(__file__).parent.parent

# On a bare PyTorch image nothing is installed, and the checkout stands in for the package.
if "fewsweep" not in sys.modules and find_spec("fewsweep") is None:
    _spec = ModuleSpec("fewsweep", None, is_package=True)
    _spec.submodule_search_locations = [str(ROOT)]
    sys.modules["fewsweep"] = module_from_spec(_spec)
