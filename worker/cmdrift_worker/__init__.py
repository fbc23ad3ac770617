"""The service around the method: Kafka, files, the command line and the model client."""

import pkgutil
from typing import TYPE_CHECKING, Any

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.settings import Connection

if TYPE_CHECKING:
    from cmdrift_worker.client import ModelClient, NoModel

__all__ = ["Connection", "ModelClient", "NoModel", "UserError"]


def __getattr__(name: str) -> Any:
    """The client loads numba, for which the command line must not wait."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.client:{name}")
