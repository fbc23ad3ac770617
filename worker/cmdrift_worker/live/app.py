"""The Faust app: its tables, the agent that feeds them, and the chores around it."""

import asyncio

import faust
import structlog
from confluent_kafka import KafkaException

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.aiokafka_login import aiokafka_config
from cmdrift_worker.kafka.output_writer import OutputWriter
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.live.metrics import Metrics
from cmdrift_worker.live.probes import Health
from cmdrift_worker.live.publisher import Publisher
from cmdrift_worker.live.service import Service
from cmdrift_worker.live.source import SourceTopic
from cmdrift_worker.live.tables import Tables
from cmdrift_worker.live.transport import App, Fetched
from cmdrift_worker.settings.worker import WorkerSettings

log = structlog.get_logger()

_LOOK_SECONDS = 1.0
_LOOKS_TO_BE_SURE = 3


def build(
    source: SourceTopic,
    worker: WorkerSettings,
    metrics: Metrics,
    health: Health,
) -> Service:
    """Wire the app and its service together. Call it on the event loop that will run them."""
    connection, topics = source.connection, source.topics
    app = App(
        topics.group_id,
        set(source.names.values()),
        aiokafka_config(connection),
        broker_session_timeout=worker.session_timeout,
        store="memory://",
        table_standby_replicas=0,
        stream_recovery_delay=0,
        stream_wait_empty=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
        loop=asyncio.get_running_loop(),
    )
    tables = Tables(app, topics, on_recovery=health.beat)
    writer = OutputWriter(Sender(connection), source.targets, source.settings.records.stream_by)
    publisher = Publisher(writer, topics, metrics)
    service = Service(app, tables, source, publisher, metrics, health)
    app.listener = service

    @app.agent(app.source_topic(), name="cmdrift.learn")
    async def learn(stream: faust.StreamT[Fetched]) -> None:
        try:
            async for fetched in app.batches(stream):
                await service.consume(fetched)
        except Exception as error:  # Faust would restart the agent past the batch.
            service.fail(error)

    return service


async def keep_checkpointing(service: Service, interval: float) -> None:
    while True:
        await asyncio.sleep(interval)
        if service.health.recovered:
            await service.checkpoint()


async def keep_monitoring(service: Service) -> None:
    """Keep lag and the probes current, and stop if the source or the group is gone."""
    health, source = service.health, service.source
    refusals = 0
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        try:
            await asyncio.to_thread(source.refresh, service.watched())
        except KafkaException as failure:
            if health.broker_answers:
                log.warning("No broker answers; waiting", cause=failure.args[0].str())
            health.broker_answers = False
            health.beat()  # A restart would not help.
            continue
        except UserError:
            refusals += 1  # A broker that has just started may not know every topic.
            if refusals == _LOOKS_TO_BE_SURE:
                raise
            continue
        if not health.broker_answers:
            log.info("A broker answers again")
        health.broker_answers, refusals = True, 0
        await service.app.check_membership()
        lags = {
            p: source.bounds[p].end - at
            for p, at in service.positions().items()
            if p in source.bounds
        }
        if health.recovered:
            await asyncio.to_thread(service.send_heartbeats, [p for p in lags if lags[p] <= 0])
            if max(lags.values(), default=0) <= 0:
                health.beat()
        service.measure_lags()
