"""The log of the worker and of `notify`: JSON for machines, text on a terminal."""

import logging
import sys
from typing import Any

import structlog
from structlog.typing import EventDict

from cmdrift_worker.settings.worker import ServiceSettings
from cmdrift_worker.text import printable


def configure_logs(settings: ServiceSettings) -> None:
    on_terminal = sys.stderr.isatty()
    if settings.log_format == "json" or (settings.log_format == "auto" and not on_terminal):
        render: list[Any] = [structlog.processors.JSONRenderer()]
    else:
        console = structlog.dev.ConsoleRenderer(
            colors=on_terminal, sort_keys=False, exception_formatter=structlog.dev.plain_traceback
        )
        render = [_escape_controls, console]
    stamp: list[Any] = [structlog.stdlib.add_log_level, structlog.processors.TimeStamper("iso")]
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler()
    handler.setFormatter(
        formatter(
            foreign_pre_chain=[*stamp, structlog.stdlib.add_logger_name],
            processors=[
                formatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                *render,
            ],
        )
    )
    structlog.configure(
        processors=[*stamp, formatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("cmdrift"),
    )
    # The libraries log each retry as an error, and at DEBUG aiokafka logs passwords.
    libraries = logging.INFO if settings.log_level == "debug" else logging.CRITICAL
    logging.basicConfig(handlers=[handler], level=libraries, force=True)
    logging.captureWarnings(True)
    logging.getLogger("cmdrift").setLevel(settings.log_level.upper())


def _escape_controls(_logger: object, _level: str, entry: EventDict) -> EventDict:
    for name, value in entry.items():
        if isinstance(value, str):
            lines = value.split("\n") if name == "exception" else [value]
            entry[name] = "\n".join(map(printable, lines))
    return entry
