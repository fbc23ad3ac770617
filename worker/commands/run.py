"""`cmdrift run`."""

import click

from worker.kafka.settings import Connection, Topics, WorkerSettings
from worker.options import with_settings
from worker.settings import Settings


@click.command("run")
@with_settings(topics=Topics, connection=Connection, worker=WorkerSettings, settings=Settings)
def command(
    topics: Topics, connection: Connection, worker: WorkerSettings, settings: Settings
) -> None:
    """Run the worker on a Kafka topic.

    It writes drift events, regions, model updates and dead letters to topics named after the
    source, and serves /metrics, /healthz and /readyz. Start more workers to share the partitions.
    """
    from worker.lifecycle import run_worker

    run_worker(connection, topics, worker, settings)
