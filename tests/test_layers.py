"""Imports run one way, and the lower layers run without Ray, Optuna or MLflow."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    "pipeline.cli",
    "pipeline.api",
    "pipeline.commands",
    "pipeline.model_lookup",
    "pipeline.reporting",
    "pipeline.tracking",
    "pipeline.comparison",
    "pipeline.deployment",
    "pipeline.inspection",
    "pipeline.search",
    "pipeline.workspace",
    "search_spaces",
    "pipeline.training",
    "pipeline.data",
    "pipeline.environment",
    "models",
]
SOURCES = [
    path.relative_to(ROOT)
    for part in ("models", "pipeline", "search_spaces")
    for path in sorted((ROOT / part).rglob("*.py"))
    if path != ROOT / "pipeline" / "__init__.py"
]
MLFLOW_FORMAT = [Path("pipeline/deployment", name) for name in ("export.py", "served.py")]


def depth(module):
    return next(i for i, name in enumerate(LAYERS) if f"{module}.".startswith(f"fewsweep.{name}."))


def imports(path):
    package = ".".join(["fewsweep", *path.parent.parts])
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_run_down_the_layers():
    assert len(SOURCES) > 40
    for path in SOURCES:
        own = depth(".".join(["fewsweep", *path.with_suffix("").parts]))
        for module in imports(path):
            top = module.split(".")[0]
            if module == "fewsweep":
                assert own == 0, f"{path} imports the public names"
            elif top == "fewsweep":
                assert depth(module) >= own, f"{path} imports {module}"
            elif top == "mlflow" and path in MLFLOW_FORMAT:
                continue
            elif own > LAYERS.index("pipeline.search") or "deployment" in path.parts:
                assert top not in ("ray", "optuna", "mlflow"), f"{path} imports {module}"


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("cli.app", {"torch", "ray", "optuna", "mlflow", "numpy", "pydantic"}),
        ("commands.status", {"torch", "ray", "mlflow", "optuna", "sqlalchemy", "numpy"}),
        ("commands.sweep", {"torch", "ray", "mlflow", "optuna"}),
        ("commands.compare", {"torch", "ray", "mlflow", "optuna"}),
        ("commands.pack", {"torch"}),
        ("api", {"ray", "optuna", "mlflow"}),
    ],
)
def test_quick_commands_load_nothing_heavy(module, absent):
    code = f"import sys, fewsweep.pipeline.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not absent.intersection(loaded)
