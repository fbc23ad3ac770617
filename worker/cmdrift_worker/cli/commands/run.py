"""`cmdrift run`."""

import click

from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.options import with_settings
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.settings.worker import WorkerSettings


@click.command("run")
@with_settings(topics=Topics, connection=Connection, worker=WorkerSettings, settings=Settings)
def command(
    topics: Topics, connection: Connection, worker: WorkerSettings, settings: Settings
) -> None:
    """Run the worker on a Kafka topic.

    It writes drift events, regions, model updates and dead letters to topics named after the
    source, and serves /metrics, /healthz and /readyz. Start more workers to share the partitions.
    """
    from cmdrift_worker.live.lifecycle import run_worker

    run_worker(connection, topics, worker, settings)
