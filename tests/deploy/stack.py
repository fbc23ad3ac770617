"""The Compose file as Compose reads it, and a real Prometheus with its configuration."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import yaml

from tests.deploy.tools import ROOT, get, lacking, program, run
from tests.kafka.apache import free_ports, wait_for

COMPOSE = ROOT / "deploy/compose.yaml"


def compose_services():
    for command in (["docker-compose"], ["docker", "compose"]):
        found = shutil.which(command[0])
        if found and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            command += ["-f", COMPOSE, "--profile=notify", "config", "--format=json"]
            return json.loads(run(*command))["services"]
    return lacking("Docker Compose is not on PATH")


def mounts(service):
    """The files of the repository that a service sees, by their path in its container."""
    volumes = yaml.safe_load(COMPOSE.read_text())["services"][service]["volumes"]
    pairs = [volume.split(":")[:2] for volume in volumes if volume.startswith(".")]
    return {target: (COMPOSE.parent / source).resolve() for source, target in pairs}


class Prometheus:
    def __init__(self, port):
        self.port = port

    def ask(self, endpoint, **parameters):
        answer = json.loads(get(self.port, f"/api/v1/{endpoint}?{urlencode(parameters)}")[1])
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def numbers(self, query):
        """The values of a query that a panel could draw."""
        values = [float(row["value"][1]) for row in self.ask("query", query=query)["result"]]
        return [value for value in values if abs(value) < float("inf")]

    def firing(self):
        return [alert for alert in self.ask("alerts")["alerts"] if alert["state"] == "firing"]


@contextmanager
def prometheus(folder, worker_port):
    """Compose's Prometheus, but quicker, and scraping a local worker."""
    for target, source in mounts("prometheus").items():
        shutil.copy(source, folder / target.removeprefix("/etc/prometheus/"))
    path = folder / "prometheus.yml"
    run(program("promtool"), "check", "config", path)
    config = yaml.safe_load(path.read_text())
    config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{worker_port}"]}]
    path.write_text(yaml.safe_dump(config))
    [port] = free_ports(1)
    flags = [f"--config.file={path}", f"--web.listen-address=127.0.0.1:{port}", "--log.level=warn"]
    flags.append(f"--storage.tsdb.path={folder / 'data'}")
    with subprocess.Popen([program("prometheus"), *flags]) as process:
        try:
            wait_for(lambda: get(port, "/-/ready")[0] == 200, "Prometheus to start")
            yield Prometheus(port)
        finally:
            process.kill()
