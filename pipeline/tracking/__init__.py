"""MLflow: the mirror of a sweep, the registry and the UI."""

import warnings

from ..environment import library_settings

# MLflow decides on import whether to send telemetry, so it is imported here first.
with library_settings(), warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # tqdm's, in a plain notebook
    import mlflow  # noqa: F401
