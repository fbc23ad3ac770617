"""Real `cmdrift run` processes for tests and benchmarks.

with Worker(kafka.address, topic, "--window", "100") as worker:
    worker.wait_ready()
"""

import json
import multiprocessing
import os
import signal
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.kafka.apache import wait_for

# Forking from a process that has loaded the kernels saves each worker several seconds.
_WARM = multiprocessing.get_context("forkserver")
_WARM.set_forkserver_preload(["tests.kafka.preload"])


class Worker:
    """`prepare` is a picklable callable that runs in the worker first, to plant a fault."""

    command = ("run", "--http-port", 0)

    def __init__(self, brokers, topic, *flags, env=None, prepare=None, cold=False):
        descriptor, path = tempfile.mkstemp(prefix="cmdrift-worker-", suffix=".log")
        os.close(descriptor)
        self.log_file = Path(path)
        arguments = [*self.command, "--brokers", brokers, "--topic", topic, *flags]
        context = multiprocessing.get_context("spawn") if cold else _WARM
        self.process = context.Process(
            target=_run, args=(list(map(str, arguments)), env or {}, path, prepare), daemon=True
        )
        self.process.start()
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(self.text()[-6000:])
        self.log_file.unlink()

    def text(self):
        return self.log_file.read_text()

    def logged(self, start=""):
        """Log entries whose message begins so."""
        lines = self.text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if entry["event"].startswith(start)]

    def wait(self, condition, what, timeout=180):
        """Like `wait_for`, but fail at once if the worker exits."""

        def holds():
            alive = self.process.is_alive()
            value = condition()
            assert value or alive, f"The worker exited before {what}:\n{self.text()[-4000:]}"
            return value

        return wait_for(holds, lambda: f"{what}\n{self.text()[-4000:]}", timeout)

    @property
    def port(self):
        return self.wait(lambda: self.logged("Starting"), "its start")[0]["http_port"]

    def get(self, path):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as http:
            http.request("GET", path)
            response = http.getresponse()
            return response.status, response.read().decode()

    def is_ready(self):
        try:
            return self.get("/readyz")[0] == 200
        except OSError:
            return False

    def wait_ready(self):
        self.wait(self.is_ready, "readiness", timeout=400)
        return self

    def samples(self, name=None, **labels):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [
            sample
            for family in families
            for sample in family.samples
            if name in (None, sample.name) and labels.items() <= sample.labels.items()
        ]

    def metric(self, name, **labels):
        """The sum of the matching series of `cmdrift_NAME`."""
        return sum(sample.value for sample in self.samples(f"cmdrift_{name}", **labels))

    def partitions(self):
        return {int(sample.labels["partition"]) for sample in self.samples("cmdrift_streams")}

    def send_signal(self, number):
        if self.process.is_alive():
            os.kill(self.pid, number)

    def exit_code(self, timeout=120):
        self.process.join(timeout)
        assert not self.process.is_alive(), f"The worker did not exit:\n{self.text()[-4000:]}"
        return self.process.exitcode

    def failure(self):
        """The last words of a worker that must fail."""
        assert self.exit_code() == 1, self.text()
        last = self.logged()[-1]
        assert last["level"] == "error"
        return last["event"]

    def stop(self):
        self.send_signal(signal.SIGTERM)
        assert self.exit_code() == 0, self.text()

    def kill(self):
        self.send_signal(signal.SIGKILL)
        self.process.join()


def _run(arguments, env, log_file, prepare):
    from cmdrift_worker.cli.main import main

    with open(log_file, "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ.update(env)
    if prepare:
        prepare()
    main(arguments)
