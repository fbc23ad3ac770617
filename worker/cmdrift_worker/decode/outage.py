"""Waits for Schema Registry to come back."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

import structlog

from cmdrift_worker.errors import RegistryUnavailable, UserError

Result = TypeVar("Result")
log = structlog.get_logger()
_LONGEST_PAUSE = 30.0


def wait_for_registry(job: Callable[[], Result], patience: float = math.inf) -> Result:
    """Run a job until the registry answers it. After `patience` seconds, raises UserError."""
    deadline, pause = time.monotonic() + patience, 0.5
    while True:
        try:
            return job()
        except RegistryUnavailable as error:
            if (left := deadline - time.monotonic()) <= 0:
                raise UserError(f"{error}.") from error
            if math.isinf(patience):  # A command that will give up says why when it does.
                log.warning("Waiting for Schema Registry", cause=str(error))
            time.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE)
