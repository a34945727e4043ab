"""Hyperparameter search for few-shot fine-grained image classification.

Each command is a function of the same name:

    fewsweep.pack("photos", "photos.pack", size=84)
    fewsweep.sweep("joint", pack="photos.pack", name="birds", trials=20).to_pandas()
    fewsweep.promote("birds")
    fewsweep.Gallery.build("models:/birds@champion", "examples", "birds.gallery")
    fewsweep.predict("birds.gallery", "unknown.jpg")
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

# A name's module is imported when the name is first used, so that `import fewsweep` is instant.
_MODULES = {
    ".models.errors": ["FewsweepError", "InputError"],
    ".pipeline.api": ["Classifier", "FewShotModel", "Gallery", "Prediction", "load_model"],
    ".pipeline.commands.ablate": ["ablate"],
    ".pipeline.commands.compare": ["compare"],
    ".pipeline.commands.evaluate": ["evaluate"],
    ".pipeline.commands.export": ["export"],
    ".pipeline.commands.inspect": ["inspect"],
    ".pipeline.commands.methods": ["methods"],
    ".pipeline.commands.pack": ["pack"],
    ".pipeline.commands.predict": ["predict"],
    ".pipeline.commands.promote": ["promote", "rollback"],
    ".pipeline.commands.refit": ["refit"],
    ".pipeline.commands.report": ["report"],
    ".pipeline.commands.run": ["demo", "run"],
    ".pipeline.commands.status": ["status"],
    ".pipeline.commands.sweep": ["sweep"],
    ".pipeline.commands.train": ["train"],
    ".pipeline.commands.ui": ["ui"],
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}

if TYPE_CHECKING:
    from .models import VERSION as __version__
    from .models.errors import FewsweepError, InputError
    from .pipeline.api import Classifier, FewShotModel, Gallery, Prediction, load_model
    from .pipeline.commands.ablate import ablate
    from .pipeline.commands.compare import compare
    from .pipeline.commands.evaluate import evaluate
    from .pipeline.commands.export import export
    from .pipeline.commands.inspect import inspect
    from .pipeline.commands.methods import methods
    from .pipeline.commands.pack import pack
    from .pipeline.commands.predict import predict
    from .pipeline.commands.promote import promote, rollback
    from .pipeline.commands.refit import refit
    from .pipeline.commands.report import report
    from .pipeline.commands.run import demo, run
    from .pipeline.commands.status import status
    from .pipeline.commands.sweep import sweep
    from .pipeline.commands.train import train
    from .pipeline.commands.ui import ui
else:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return _import_module(".models", __name__).VERSION
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if ".commands." in _MODULE_OF[name]:
            _import_module(".pipeline.environment", __name__).require_posix()
        return getattr(_import_module(_MODULE_OF[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
