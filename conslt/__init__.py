"""Hyperparameter search for sign language translation with a token-level contrastive loss."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conslt.data.packing import Batch
    from conslt.errors import InputError, RunError
    from conslt.experiments.comparison import compare_systems
    from conslt.experiments.evaluation import evaluate_model, score_translations
    from conslt.experiments.model_loading import load
    from conslt.experiments.search import search
    from conslt.experiments.status import load_study
    from conslt.experiments.training import train_model
    from conslt.losses.contrastive import ContrastiveLoss
    from conslt.models.base import ModelOutput

    __version__: str

__all__ = [
    "Batch",
    "ContrastiveLoss",
    "InputError",
    "ModelOutput",
    "RunError",
    "compare_systems",
    "evaluate_model",
    "load",
    "load_study",
    "score_translations",
    "search",
    "train_model",
]

# Imported on first use, so that `conslt --help` imports neither torch nor Ray.
_MODULE_BY_NAME = {
    "Batch": "conslt.data.packing",
    "ContrastiveLoss": "conslt.losses.contrastive",
    "InputError": "conslt.errors",
    "ModelOutput": "conslt.models.base",
    "RunError": "conslt.errors",
    "_load_pyfunc": "conslt.inference.pyfunc",  # stored MLflow models name this package as their loader
    "compare_systems": "conslt.experiments.comparison",
    "evaluate_model": "conslt.experiments.evaluation",
    "load": "conslt.experiments.model_loading",
    "load_study": "conslt.experiments.status",
    "score_translations": "conslt.experiments.evaluation",
    "search": "conslt.experiments.search",
    "train_model": "conslt.experiments.training",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'conslt' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
