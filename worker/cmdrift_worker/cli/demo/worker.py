"""A real worker in a child process, watched through its probes and metrics."""

import multiprocessing
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from multiprocessing.process import BaseProcess

from prometheus_client.parser import text_string_to_metric_families

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.live.lifecycle import STOP_SECONDS, run_worker
from cmdrift_worker.processes import exit_with_parent
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.settings.worker import WorkerSettings


class WorkerProcess:
    def __init__(self, process: BaseProcess, port: int) -> None:
        self._process, self._port = process, port

    def check(self) -> None:
        if not self._process.is_alive():
            raise UserError("The worker stopped; its log above says why.")

    def is_ready(self) -> bool:
        try:
            return self._get("/readyz") == "ok\n"
        except OSError:
            return False

    def metrics(self) -> Counter[str]:
        """Each metric, summed over its labels; an outcome stands for its records."""
        totals: Counter[str] = Counter()
        for family in text_string_to_metric_families(self._get("/metrics")):
            for sample in family.samples:
                name = sample.labels.get("outcome", sample.name.removeprefix("cmdrift_"))
                totals.update({name: sample.value})
        return totals

    def _get(self, path: str) -> str:
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=30)) as http:
            http.request("GET", path)
            return http.getresponse().read().decode()


@contextmanager
def running_worker(
    connection: Connection, topics: Topics, settings: Settings
) -> Iterator[WorkerProcess]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    options = WorkerSettings(
        checkpoint_interval=0.1, session_timeout=60, http_port=port, log_level="warning"
    )
    process = multiprocessing.get_context("spawn").Process(
        target=_work, args=(connection, topics, options, settings)
    )
    process.start()
    worker = WorkerProcess(process, port)
    try:
        while not worker.is_ready():
            worker.check()
            time.sleep(0.1)
        yield worker
    finally:
        process.terminate()
        process.join(STOP_SECONDS)
        process.kill()


def _work(
    connection: Connection, topics: Topics, options: WorkerSettings, settings: Settings
) -> None:
    exit_with_parent()
    run_worker(connection, topics, options, settings)
