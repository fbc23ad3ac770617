"""A worker process, from its first check to its exit."""

import asyncio
import faulthandler
import gc
import os
import signal
import sys
import threading
from typing import NoReturn

import structlog

from cmdrift_worker.errors import ProcessingError, UserError
from cmdrift_worker.kafka.cluster import connect, kafka_errors
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.logs import configure_logs
from cmdrift_worker.processes import collect_rarely
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.settings.worker import WorkerSettings

log = structlog.get_logger()

STOP_SECONDS = 8.0
_LEAVE_SECONDS = 2.0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def run_worker(
    connection: Connection, topics: Topics, worker: WorkerSettings, settings: Settings
) -> NoReturn:
    """Run until a signal (exit 0) or a failure (exit 1)."""
    configure_logs(worker)
    faulthandler.enable()
    for name in [name for name in os.environ if name.startswith(("FAUST_", "F_"))]:
        del os.environ[name]  # Faust reads these on import, and they are meant for another app.
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: _exit(0))  # So far there is nothing to save.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        with kafka_errors():
            loop.run_until_complete(_serve(connection, topics, worker, settings))
    except Exception as error:
        _report(error)
        _exit(1)
    log.info("Stopped")
    _exit(0)


async def _serve(
    connection: Connection, topics: Topics, worker: WorkerSettings, settings: Settings
) -> None:
    from cmdrift_worker.live.metrics import Metrics
    from cmdrift_worker.live.probes import Health, serve
    from cmdrift_worker.live.source import SourceTopic

    health = Health(worker.stall_timeout)
    metrics = Metrics(topics.topic, settings.method.detectors, worker.metric_streams, health)
    metrics.label_wait.set((settings.join.wait or 0) / 1000)
    port = serve(worker.http_host, worker.http_port, health, metrics.registry)
    log.info("Starting", topic=topics.topic, group=topics.group_id, http_port=port)
    source = SourceTopic(connection, connect(connection), topics, worker, settings)

    # Slow imports come after the checks, so that a wrong setting is refused at once.
    from cmdrift.precompile import compile_kernels, is_cached
    from cmdrift_worker.kafka.aiokafka_login import keep_checking_logins
    from cmdrift_worker.live.app import build, keep_checkpointing, keep_monitoring

    if not is_cached():
        log.info("Compiling the kernels, once for this installation")
    compile_kernels()
    service = build(source, worker, metrics, health)
    gc.freeze()
    collect_rarely()
    health.beat()

    stop: asyncio.Future[None] = asyncio.Future()
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, _begin_stop, stop)
    chores = [
        service.spawn(service.app.start()),
        service.spawn(keep_checkpointing(service, worker.checkpoint_interval)),
        service.spawn(keep_checking_logins(connection)),
        service.spawn(keep_monitoring(service)),
    ]
    await asyncio.wait([stop, service.failure], return_when=asyncio.FIRST_COMPLETED)
    if not service.failure.done():
        patience = asyncio.create_task(asyncio.sleep(STOP_SECONDS - _LEAVE_SECONDS))
        await service.on_revoked()  # This is quick, and makes all safe. Snapshots may be slow.
        snapshots = service.spawn(service.drop_journals())
        await asyncio.wait([snapshots, patience], return_when=asyncio.FIRST_COMPLETED)
        if not snapshots.done():
            log.warning("No time for a last snapshot; the next owner will apply the journal")
    failure = service.failure.exception() if service.failure.done() else None
    chores[-1].cancel()
    # Leaving spares the others a wait and no more, so it may fail.
    await asyncio.wait([service.spawn(service.app.leave_group())], timeout=_LEAVE_SECONDS)
    if failure:
        raise failure


def _begin_stop(stop: "asyncio.Future[None]") -> None:
    def give_up() -> None:
        log.warning(
            "Stopped before a last checkpoint; the next owner will read those records again"
        )
        _exit(0)

    if not stop.done():
        stop.set_result(None)
        threading.Timer(STOP_SECONDS, give_up).start()


def _report(error: BaseException) -> None:
    from aiokafka.errors import (
        GroupAuthorizationFailedError,
        InvalidSessionTimeoutError,
        KafkaError,
        TopicAuthorizationFailedError,
    )

    if isinstance(error, ProcessingError):
        log.error(str(error), exc_info=error.__cause__)
    elif isinstance(error, UserError):
        log.error(str(error))
    elif isinstance(error, GroupAuthorizationFailedError | TopicAuthorizationFailedError):
        log.error(f"This user is not authorized to use {error.args[0]}. Check its ACLs.")
    elif isinstance(error, InvalidSessionTimeoutError):
        log.error(
            "Kafka refuses this --session-timeout. It must be within the brokers' "
            "group.min.session.timeout.ms (6 s by default) and group.max.session.timeout.ms."
        )
    elif isinstance(error, KafkaError):
        log.error(
            f"A request to Kafka failed: {error}. {getattr(error, 'description', '')}".strip()
        )
    else:
        log.error(f"The worker failed: {error!r}", exc_info=error)


def _exit(code: int) -> NoReturn:
    """End at once: Faust's threads, and a write that is stuck, would hold up an ordinary exit."""
    sys.stderr.flush()
    os._exit(code)
