"""Does for a rendered pod what a kubelet would, and checks the worker that it runs."""

import json
import os
from itertools import islice

from tests.deploy.chart import files_of, one, render
from tests.deploy.sandbox import IS_ROOT, shared_folder, started
from tests.deploy.tools import get, run
from tests.kafka.apache import PASSWORD, USER, free_ports, wait_for
from tests.kafka.traffic import Pipe, flipping
from tests.notify.receiver import SECRET, Receiver, encoded, event
from tests.replay.history import send

ROWS = 2000


class Pod:
    """`secrets` holds the data of the Secrets that exist, by name."""

    def __init__(self, image, manifests, kind, secrets, folder):
        self.spec = one(manifests, kind)["spec"]["template"]["spec"]
        [self.container] = self.spec["containers"]
        self.image, self.secrets, self.config = image, secrets, files_of(manifests)
        self.folders = {
            volume["name"]: self._fill(volume, shared_folder(folder / volume["name"]))
            for volume in self.spec["volumes"]
        }

    def command(self, *arguments):
        """The container's own command, or another inside the same container."""
        identity, mounts = self.spec["securityContext"], self.container["volumeMounts"]
        writable, read_only = (
            {m["mountPath"]: self.folders[m["name"]] for m in mounts if m.get("readOnly") is flag}
            for flag in (None, True)
        )
        return self.image.command(
            arguments or self.container["command"] + self.container["args"],
            env={entry["name"]: self._value(entry) for entry in self.container["env"]},
            user=f"{identity['runAsUser']}:{identity['runAsGroup']}",
            read_only=self.container["securityContext"]["readOnlyRootFilesystem"],
            volumes=writable,
            files=read_only,
        )

    def probe(self, name):
        request = self.container[name]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        return get(ports[request["port"]], request["path"])[0] == 200

    def _value(self, entry):
        match entry:
            case {"value": value}:
                return value
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                return "127.0.0.1"
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return self.secrets[name][key]
        raise ValueError(entry)

    def _fill(self, volume, folder):
        for source in volume.get("projected", {}).get("sources", []):
            files = self.config
            if secret := source.get("secret"):
                files = {i["path"]: self.secrets[secret["name"]][i["key"]] for i in secret["items"]}
            for name, text in files.items():
                (folder / name).write_text(text)
                (folder / name).chmod(volume["projected"]["defaultMode"])
                if IS_ROOT:
                    os.chown(folder / name, 0, self.spec["securityContext"]["fsGroup"])
        return folder


def secrets_of(kafka):
    """The Secrets that the examples name."""
    client = {"tls.crt": kafka.client_cert.read_text(), "tls.key": kafka.client_key.read_text()}
    return {
        "kafka-ca": {"ca.crt": kafka.ca.read_text()},
        "kafka-client": client,
        "kafka-login": {"username": USER, "password": PASSWORD},
        "registry-login": {"username": "reader", "password": "not asked for"},
    }


def drifting_topic(kafka):
    pipe = Pipe(kafka.address, kafka.create_topic())
    pipe.send(islice(flipping(period=ROWS // 2), ROWS))
    return pipe


def assert_the_worker_runs(image, kafka, folder):
    """Start the SCRAM example as rendered, and see it report a drift. Gives the pod."""
    pipe, (port, registry) = drifting_topic(kafka), free_ports(2)
    manifests = render(
        "scram",
        kafka={"brokers": [kafka.addresses["SASL"]], "topic": pipe.topic},
        registry={"url": f"https://127.0.0.1:{registry}"},
        settings={"checkpoint_interval": 0.2},
        port=port,
    )
    pod = Pod(image, manifests, "Deployment", secrets_of(kafka), folder)
    report = "import os, cmdrift; print(os.getuid(), os.access(cmdrift.__path__[0], os.W_OK))"
    uid, can_write = run(*pod.command("python", "-c", report)).split()
    assert uid != "0" and can_write == "False"

    with started(pod.command(), folder / "worker.log") as worker:
        wait_for(lambda: pod.probe("readinessProbe") or worker.process.poll(), "readiness", 400)
        assert pod.probe("startupProbe") and pod.probe("livenessProbe")
        pipe.wait_caught_up()
        worker.stop()
    assert ("change", "confirmed") in {(e["kind"], e["status"]) for e in pipe.outputs("events")}
    log = worker.log.read_text()
    assert {json.loads(line)["level"] for line in log.splitlines()} == {"info"}
    assert PASSWORD not in log
    return pod


def assert_the_replay_job_runs(image, kafka, folder):
    """Run the replay example as rendered, over mutual TLS. Gives the pod."""
    place = {"brokers": [kafka.addresses["MTLS"]], "topic": drifting_topic(kafka).topic}
    manifests = render("replay", kafka=place)
    pod = Pod(image, manifests, "Job", secrets_of(kafka), folder)
    run(*pod.command())
    out = pod.folders["out"] / one(manifests, "Job")["metadata"]["name"]
    assert json.loads((out / "summary.json").read_text())["applied"] == ROWS
    assert (out / "report.html").exists()
    return pod


def assert_notify_runs(image, kafka, folder):
    """Start it as rendered, with the SCRAM example's login, and see it post."""
    topic = kafka.create_topic()
    send(kafka.address, kafka.create_topic(f"{topic}.drift-events"), encoded([event()]))
    place = {"brokers": [kafka.addresses["SASL"]], "topic": topic}
    manifests = render("scram", kafka=place, notify={"enabled": True, "existingSecret": "hook"})
    with Receiver() as receiver:
        secrets = secrets_of(kafka) | {"hook": {"url": receiver.url}}
        command = Pod(image, manifests, "Notify", secrets, folder).command()
        with started(command, folder / "notify.log") as notify:
            wait_for(lambda: receiver.requests or notify.process.poll(), "a post")
            notify.stop()
    assert receiver.episodes() == [1]
    assert SECRET not in f"{command}{notify.log.read_text()}"
