"""One Apache Kafka node on loopback, run from its Maven jars, for tests and benchmarks.

with ApacheKafka() as kafka:
    topic = kafka.create_topic(partitions=3)
    ...  # kafka.address
"""

import hashlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import trustme
from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)
from cryptography.hazmat.primitives import serialization as forms

POM = Path(__file__).with_name("pom.xml")
USER, PASSWORD = "alice", "correct-horse-battery"
LISTENERS = {
    "PLAINTEXT": "PLAINTEXT",
    "TLS": "SSL",
    "MTLS": "SSL",
    "SASL": "SASL_SSL",
    "ASTRAY": "PLAINTEXT",  # advertises a port where nothing listens
    "CONTROLLER": "PLAINTEXT",
}
# Each process has a range of its own, as several run tests at once.
_PORTS = itertools.count(12_000 + os.getpid() % 200 * 100)
# Only so that tests wait less.
QUICK = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 3000,
    "log.cleaner.backoff.ms": 500,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
}
JAVA = ["java", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dlog4j2.level=WARN"]


def unavailable():
    """Why Apache Kafka can't start here, or None."""
    missing = [tool for tool in ("java", "mvn") if not shutil.which(tool)]
    if missing:
        return f"Apache Kafka needs Java 17 and Maven; not found: {', '.join(missing)}"
    return None


def wait_for(condition, what, timeout=120.0):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:.0f} s for {what() if callable(what) else what}")
        time.sleep(0.1)
    return value


def free_ports(count):
    """From below the ephemeral range, or a client's connection might take one before its server."""
    ports = []
    while len(ports) < count:
        with suppress(OSError), socket.create_server(("127.0.0.1", next(_PORTS))) as probe:
            ports.append(probe.getsockname()[1])
    return ports


def jars():
    """The folder of Kafka's jars, fetched once into the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "cmdrift"
    folder = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as staging:
            shutil.copy(POM, staging)
            fetch = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
            subprocess.run(fetch, cwd=staging, check=True)
            if not folder.exists():
                Path(staging, "jars").rename(folder)
    return folder


class ApacheKafka:
    """A KRaft node with plain, TLS, mutual TLS and SASL listeners, and an authorizer.

    All else is Kafka's default wherever one node allows, unless `settings` says otherwise.
    `plugins` are Java source files to put on its class path.
    """

    def __init__(self, settings=None, plugins=()):
        self._settings, self._plugins = settings or {}, plugins
        self.folder = Path(tempfile.mkdtemp(prefix="cmdrift-kafka-"))
        self.nowhere, *served = (f"127.0.0.1:{port}" for port in free_ports(len(LISTENERS) + 1))
        self.addresses = dict(zip(LISTENERS, served, strict=True))
        self.address = self.addresses["PLAINTEXT"]
        self.ca, self.client_cert, self.client_key = (
            self.folder / name for name in ("ca.pem", "client.pem", "client.key")
        )
        self._properties = self.folder / "server.properties"

    def __enter__(self):
        self._write_certificates()
        if self._plugins:
            compiler = ["javac", "-proc:none", "-cp", f"{jars()}/*", "-d", self.folder]
            subprocess.run([*compiler, *self._plugins], check=True)
        config = self._config() | self._settings
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in config.items()))
        users = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)
        ]
        cluster = ["--cluster-id", "cmdriftTestClusterIdAA", "--config", self._properties]
        self.tool("kafka.tools.StorageTool", "format", *cluster, *users)
        self.start()
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print((self.folder / "broker.log").read_text()[-3000:])
        shutil.rmtree(self.folder)

    def start(self):
        log = self.folder / "broker.log"
        with log.open("a") as output:
            command = self.command("kafka.Kafka", self._properties)
            self.process = subprocess.Popen(command, stdout=output, stderr=output)
        self.admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})

        def answers():
            assert self.process.poll() is None, f"Kafka exited:\n{log.read_text()[-4000:]}"
            try:
                return self.admin.list_topics(timeout=1).brokers
            except KafkaException:
                return False

        try:
            wait_for(answers, "Kafka to start", timeout=300)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()

    def create_topic(self, name=None, partitions=1, **config):
        """Create a topic and return its name. In `config`, `_` stands for `.`."""
        name = name or f"test-{uuid.uuid4().hex[:8]}"
        self.admin.create_topics([NewTopic(name, partitions, config=_dotted(config))])[
            name
        ].result()
        wait_for(lambda: name in self.admin.list_topics(timeout=30).topics, f"topic {name}")
        return name

    def delete_topics(self, *names):
        for deleted in self.admin.delete_topics(list(names)).values():
            deleted.result()
        wait_for(lambda: not self.admin.list_topics(timeout=30).topics.keys() & names, "deletion")

    def configure(self, topic, **config):
        """Change a topic's settings, and wait until the broker has applied them."""
        wanted = _dotted(config)
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in wanted.items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result()
        wait_for(lambda: wanted.items() <= self.config_of(topic).items(), f"settings of {topic}")

    def config_of(self, topic):
        resource = ConfigResource("topic", topic)
        found = self.admin.describe_configs([resource])[resource].result()
        return {name: entry.value for name, entry in found.items()}

    def command(self, main_class, *arguments):
        return [*JAVA, "-cp", f"{jars()}/*:{self.folder}", main_class, *map(str, arguments)]

    def tool(self, main_class, *arguments):
        """Run one of Kafka's own tools, and return what it printed."""
        done = subprocess.run(self.command(main_class, *arguments), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _write_certificates(self):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        client = authority.issue_cert("worker.test", common_name="worker")
        client.cert_chain_pems[0].write_to_path(self.client_cert)
        client.private_key_pem.write_to_path(self.client_key)
        server = authority.issue_cert("127.0.0.1")
        pkcs8 = _pkcs8(server.private_key_pem.bytes())
        (self.folder / "server.pem").write_bytes(pkcs8 + server.cert_chain_pems[0].bytes())

    def _config(self):
        login = "org.apache.kafka.common.security.{}LoginModule required {};"
        advertised = self.addresses | {"ASTRAY": self.nowhere}
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(f"{name}://{at}" for name, at in self.addresses.items()),
            "advertised.listeners": ",".join(f"{name}://{at}" for name, at in advertised.items()),
            "listener.security.protocol.map": ",".join(f"{n}:{p}" for n, p in LISTENERS.items()),
            "log.dirs": self.folder / "data",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca,
            "listener.name.mtls.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl.plain.sasl.jaas.config": login.format(
                "plain.Plain", f'user_{USER}="{PASSWORD}"'
            ),
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": login.format("scram.Scram", ""),
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": login.format("scram.Scram", ""),
            "listener.name.sasl.oauthbearer.sasl.jaas.config": login.format(
                "oauthbearer.OAuthBearer", 'unsecuredLoginStringClaim_sub="broker"'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        }


def _dotted(config):
    return {name.replace("_", "."): str(value) for name, value in config.items()}


def _pkcs8(pem):
    """The key in the one PEM form that Kafka reads."""
    key = forms.load_pem_private_key(pem, None)
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
