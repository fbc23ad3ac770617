"""Detect concept drift, find where it happened, and repair the model."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cmdrift.config.method import Config
    from cmdrift.detectors.statistics.competence import competence_test
    from cmdrift.estimators import AADDClassifier, CMDriftClassifier
    from cmdrift.model import Model
    from cmdrift.pipeline import DriftPipeline
    from cmdrift.region.locate import locate_drift
    from cmdrift.region_filter import RegionFilter
    from cmdrift.results import InputWarning
    from cmdrift.selection.frames import select, training_set

__all__ = [
    "AADDClassifier",
    "CMDriftClassifier",
    "Config",
    "DriftPipeline",
    "InputWarning",
    "Model",
    "RegionFilter",
    "competence_test",
    "locate_drift",
    "select",
    "training_set",
]

# Loaded on first use: numba and scikit-learn take seconds to import.
_MODULES = {
    "AADDClassifier": "estimators",
    "CMDriftClassifier": "estimators",
    "Config": "config.method",
    "DriftPipeline": "pipeline",
    "InputWarning": "results",
    "Model": "model",
    "RegionFilter": "region_filter",
    "competence_test": "detectors.statistics.competence",
    "locate_drift": "region.locate",
    "select": "selection.frames",
    "training_set": "selection.frames",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cmdrift' has no attribute {name!r}")
    return getattr(importlib.import_module(f"cmdrift.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
